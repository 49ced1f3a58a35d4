"""Every optimizer tunes the same settings, once each, and a lead from one more is withheld."""

import json
import shlex

import numpy as np
import pytest
from support import table, write_recipe

from optbench import load_recipe
from optbench.backends.jax.optim.schedules import make_schedule
from optbench.backends.jax.training.chain_factory import ChainFactory
from optbench.recipe.schema import Schedule
from optbench.study.plan import Plan

PLUG_INS = """
import jax
import optax
import optbench

def bare(learning_rate, inertia=0.9, beta2=0.99, eps=1e-8, gain=1.0, dampening=0.0):
    return optax.adam(learning_rate, inertia, beta2, eps)

@optbench.sensitive("b1")
def half_declared(learning_rate, b1=0.9, b2=0.999):
    return optax.adam(learning_rate, b1, b2)

def scaled(roles, factor, chosen):
    def scale(update, role):
        return factor * update if (role == "linear") == chosen else update
    return optax.stateless(lambda updates, _: jax.tree.map(scale, updates, roles))

@optbench.sensitive(boost=(0.3, 30))
def own_second_rate(learning_rate, roles, boost=1.0):
    return optax.chain(optax.sgd(learning_rate), scaled(roles, boost, False))

@optbench.sensitive("power")
def knob_for_matrices(learning_rate, roles, power=1.0):
    return optax.chain(optax.sgd(learning_rate), scaled(roles, power, True))

def own_schedule(learning_rate, total_steps):
    return optax.sgd(optax.linear_schedule(learning_rate.peak, 0, total_steps))

def own_decay(learning_rate):
    return optax.sgd(learning_rate.without_decay())
"""
BOTH = {"learning_rate", "weight_decay"}
LENGTHS = {"schedule.warmup", "schedule.decay_steps"}
ALL = BOTH | LENGTHS | {"outer_rate_scale"}
ADAM = {"b1", "b2"}


def searched(folder, optimizer, schedule="auto", **changes):
    (folder / "p.py").write_text(PLUG_INS)
    recipe = write_recipe(
        folder, optimizers={"it": optimizer}, train={"schedule": schedule}, **changes
    )
    (entry,) = Plan(load_recipe(recipe)).entries.values()
    return set(entry.space)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("adamw", ALL | ADAM),
        ("sgd", ALL | {"momentum"}),
        ("muon", BOTH | LENGTHS | {"beta", "adam_learning_rate", "adam_b1", "adam_b2"}),
        ("scion", BOTH | LENGTHS | {"beta", "sign_rate_ratio"}),
        ("schedule_free_adamw", ALL - {"schedule.decay_steps"} | ADAM),
        ("optax:adamw", ALL | ADAM),
        # A scale from outside would corrupt its average.
        ("optax.contrib:schedule_free_adamw", ALL - {"outer_rate_scale"} | ADAM),
        ("p.py:bare", ALL | {"inertia", "beta2"}),
        ("p.py:half_declared", ALL | ADAM),
        ("p.py:own_second_rate", BOTH | LENGTHS | {"boost"}),
        ("p.py:knob_for_matrices", ALL | {"power"}),
        ("p.py:own_schedule", ALL - LENGTHS),
        ("p.py:own_decay", ALL - {"schedule.decay_steps"}),
    ],
)
def test_the_standard_search_has_each_freedom_once(tmp_path, kind, keys):
    assert searched(tmp_path, {"type": kind}) == keys


@pytest.mark.slow
def test_a_pytorch_class_has_the_same_freedom(tmp_path):
    pytest.importorskip("torch")
    assert searched(tmp_path, {"type": "torch.optim:AdamW"}) == ALL | {"betas.0", "betas.1"}


@pytest.mark.parametrize(
    ("schedule", "own", "fixed"),
    [
        ("cosine", {}, LENGTHS),
        ({"type": "auto", "warmup": "5%"}, {}, {"schedule.warmup"}),
        ({"type": "auto", "warmup": 0}, {}, {"schedule.warmup"}),
        ("auto", {"schedule": {"decay_steps": 0.3}}, {"schedule.decay_steps"}),
        ("auto", {"schedule": "cosine"}, LENGTHS),
        ("cosine", {"schedule": "auto"}, set()),
        ("auto", {"outer_rate_scale": 1, "b2": 0.95}, {"outer_rate_scale", "b2"}),
        ("auto", {"groups": [{"match": "head", "learning_rate_scale": 3}]}, {"outer_rate_scale"}),
    ],
)
def test_what_a_recipe_fixes_stays_fixed(tmp_path, schedule, own, fixed):
    assert searched(tmp_path, {"type": "adamw", **own}, schedule) == (ALL | ADAM) - fixed


def test_a_model_with_no_hidden_matrix_has_one_rate(tmp_path):
    keys = searched(tmp_path, {"type": "adamw"}, model={"type": "mlp", "hidden": []})
    assert keys == ALL - {"outer_rate_scale"} | ADAM


@pytest.mark.parametrize("shape", ["auto", "cosine", "linear_from_zero"])
def test_traced_shares_of_a_run_give_the_schedule_of_whole_steps(shape):
    in_steps = make_schedule(Schedule(type=shape, warmup=30, decay_steps=80), 2.0, 200)
    shares = {"warmup": np.float32(0.15), "decay_steps": np.float32(0.4)}
    traced = make_schedule(Schedule(type=shape).model_copy(update=shares), 2.0, 200)
    steps = np.arange(200)
    np.testing.assert_allclose(traced(steps), in_steps(steps), atol=1e-6)
    if shape == "auto":
        np.testing.assert_allclose(
            traced(steps), np.interp(steps, [0, 30, 120, 200], [0, 2, 2, 0]), atol=1e-6
        )


def test_the_outer_rate_is_a_group_of_all_but_the_hidden_matrices(cli, tmp_path):
    adamw = {"type": "adamw", "learning_rate": 0.01, "weight_decay": 0.1}
    group = {"match": ["head", "bias"], "learning_rate_scale": 3.0}
    optimizers = {
        "a": adamw | {"outer_rate_scale": 3},
        "b": adamw | {"groups": [group]},
        "c": adamw,
    }
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    losses = table(tmp_path).groupby("optimizer").val_loss.last()
    assert losses["a"] == pytest.approx(losses["b"], rel=1e-6) and losses["a"] < losses["c"] - 0.01


def test_one_compilation_serves_a_whole_search(cli, tmp_path, monkeypatch):
    built = []
    build = ChainFactory.__init__
    monkeypatch.setattr(ChainFactory, "__init__", lambda *args: built.append(build(*args)))
    recipe = write_recipe(
        tmp_path, optimizers={"adamw": {}}, train={"schedule": "auto"}, tune={"trials": 14}
    )
    (row,) = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"]
    runs = table(tmp_path, "runs").query("phase == 'tune'")
    tried = [json.loads(text) for text in runs.hyperparameters]
    assert all(len({point[key] for point in tried}) > 3 for key in ALL | ADAM)
    assert len(built) == 1 and row["exceptions"] == []
    assert row["search_cost"] == pytest.approx(runs.steps.sum() / 20)


@pytest.mark.usefixtures("fake")
@pytest.mark.parametrize(
    ("freedom", "words", "remedy"),
    [
        ({"weight_decay": {"grid": [0.1, 0.2]}}, "weight decay", "weight_decay=auto"),
        ({"outer_rate_scale": {"grid": [1, 3]}}, "second rate", "outer_rate_scale=auto"),
        ({"schedule": {"warmup": {"grid": [1, 3]}}}, "warm-up", "schedule.warmup=auto"),
        ({"schedule": {"type": "wsd", "decay_steps": {"grid": [1, 3]}}}, "decay", "schedule=auto"),
    ],
)
def test_a_lead_is_withheld_until_the_baseline_has_the_same_freedom(
    cli, tmp_path, freedom, words, remedy
):
    optimizers = {
        "adamw": {"learning_rate": {"grid": [1e-6, 2e-6]}},
        "rival": {"type": "sgd", "learning_rate": 0.01, **freedom},
    }
    command = "run", write_recipe(tmp_path, optimizers=optimizers, seeds=5), "--format", "json"
    _, rival = cli(*command).json["workloads"][0]["rows"]
    assert rival["verdict"] == "inconclusive" and rival["delta_ci"][1] < 0
    assert words in rival["withheld"] and f"optimizers.adamw.{remedy}" in rival["withheld"]
    mended = cli(*command, *shlex.split(rival["withheld"].split("`")[1]))
    assert mended.json["workloads"][0]["rows"][1]["withheld"] is None


def test_a_factor_that_the_baseline_states_is_its_owners_choice(cli, tmp_path):
    optimizers = {
        "adamw": {"learning_rate": {"grid": [1e-5, 2e-5]}},
        "rival": {"type": "adamw", "learning_rate": 0.03, "b2": {"grid": [0.9, 0.95]}},
    }
    command = "run", write_recipe(tmp_path, optimizers=optimizers, seeds=4), "--format", "json"
    _, rival = cli(*command).json["workloads"][0]["rows"]
    assert rival["verdict"] == "inconclusive" and "optimizers.adamw.b2=auto" in rival["withheld"]
    _, rival = cli(*command, "--set", "optimizers.adamw.b2=0.95").json["workloads"][0]["rows"]
    assert rival["verdict"] == "better"


def test_a_workload_takes_the_keys_of_the_one_that_is_tuned_for_it(tmp_path):
    workloads = {"flat": {"model": {"hidden": []}}, "deep": {"model": {"hidden": [8, 8]}}}
    keys = {"workloads": workloads, "optimizers": {"sgd": {}}, "tune": {"workload": "flat"}}
    entries = Plan(load_recipe(write_recipe(tmp_path, **keys))).entries.values()
    assert [set(entry.space) for entry in entries] == [BOTH | {"momentum"}] * 2
