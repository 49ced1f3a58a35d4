"""A plug-in that computes something else is trained again, however it came to know of it."""

import hashlib
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import SHARED, last_losses, table, write_files, write_recipe

from optbench.store.atomic import read_sealed, write_sealed

HEAD = """
import os
from pathlib import Path
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np, optax
from safetensors.numpy import load_file

def variable(name="gain"):
    return float(os.environ[f"MINE_{name.upper()}"])

def stored(version="v1"):
    return float(load_file(Path(__file__).parent / f"gain_{version}.safetensors")["gain"][0])
"""
SCALED = "def make(learning_rate): return optax.chain(optax.scale({}), optax.sgd(learning_rate))\n"
LATE = "optax.scale_by_schedule(lambda n: jnp.where(n < 15, 1, variable()))"
CALLBACK = """
def make(learning_rate):
    def rate(count):
        gain = jax.pure_callback(lambda: np.float32(variable()), jnp.zeros(()))
        return gain * learning_rate(count)
    return optax.sgd(rate)
"""
CLASS = """
import torch
class make(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {{"lr": lr}})
        self.gain = {}

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for x in group["params"]:
                count = self.state[x]["count"] = self.state[x].get("count", 0) + 1
                x -= group["lr"] * (self.gain if count > {} else 1) * x.grad
"""
NET = """
class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(10)(x.reshape(len(x), -1) * {})
"""
BACKWARD = """
@jax.custom_vjp
def same(x): return x
same.defvjp(lambda x: (x, None), lambda _, g: (variable() * g,))
def loss(outputs, targets):
    return optax.softmax_cross_entropy_with_integer_labels(same(outputs), targets)
"""
DATA = """
def data():
    x = np.random.default_rng(0).normal(size=(80, 4)).astype("f")
    y = (x[:, 0] > 0).astype(int)
    return {"x_train": variable() * x[:60], "y_train": y[:60], "x_val": x[60:], "y_val": y[60:]}
"""
MINE = {"optimizers": {"mine": {"type": "mine.py:make", "learning_rate": 0.1}}}
WAYS = {
    "a native reader": (SCALED.format("stored()"), MINE),
    "a variable": (SCALED.format("variable()"), MINE),
    "late steps": (SCALED.replace("optax.scale({})", LATE), MINE),
    "a callback": (CALLBACK, MINE),
    "a PyTorch class": (CLASS.format("stored()", 0), MINE),
    "a PyTorch class's late steps": (CLASS.format("variable()", 15), MINE),
    "a model in training": (NET.format("(stored() if train else 1)"), {"model": "mine.py:Net"}),
    "a loss's gradient": (BACKWARD, {"loss": "mine.py:loss"}),
    "a metric": (
        "def size(outputs, targets): return stored() * jnp.abs(outputs).mean(1)",
        {"metrics": {"size": "mine.py:size"}},
    ),
    "data": (DATA, {"data": "mine.py:data"}),
}


@pytest.fixture
def set_gain(tmp_path, monkeypatch):
    def set_to(gain):
        monkeypatch.setenv("MINE_GAIN", str(gain))
        save_file({"gain": np.array([gain], "f")}, tmp_path / "gain_v1.safetensors")

    set_to(2)
    return set_to


def recipe_with(folder, source, changes=MINE, **more):
    if "torch" in source:
        pytest.importorskip("torch")
    write_files(folder, {"mine.py": HEAD + source})
    return write_recipe(folder, **changes, **more)


def doubts(outcome):
    return [x["message"] for x in outcome.json["workloads"][0]["warnings"] if x["code"] == "stale"]


def change_records(folder, change):
    for path in folder.glob("results/study/runs/*/record.json"):
        write_sealed(path, change(read_sealed(path)))


def slow_with_pytorch(way):
    return pytest.param(way, marks=pytest.mark.slow) if "PyTorch" in way else way


@pytest.mark.parametrize("way", [slow_with_pytorch(way) for way in WAYS])
def test_a_change_retrains_and_undoing_it_does_not(cli, tmp_path, set_gain, way):
    recipe, curves = recipe_with(tmp_path, *WAYS[way]), []
    for gain, trained in ((2, 1), (2, 0), (0.5, 1), (2, 0)):
        set_gain(gain)
        outcome = cli("run", recipe, "--format", "json")
        assert (outcome.trained, doubts(outcome)) == (trained, [])
        curves.append(table(tmp_path).filter(like="val_").to_json())
    assert curves[0] == curves[3] != curves[2]


def test_the_verdict_follows_the_change(cli, tmp_path, set_gain):
    optimizers = {"sgd": {"learning_rate": 0.05}, **MINE["optimizers"]}
    recipe = recipe_with(tmp_path, SCALED.format("stored()"), {"optimizers": optimizers}, seeds=3)
    for gain, verdict in ((2, "better"), (0, "worse")):
        set_gain(gain)
        outcome = cli("run", recipe, "--format", "json")
        rows = {row["optimizer"]: row for row in outcome.json["workloads"][0]["rows"]}
        assert rows["mine"]["verdict"] == verdict
    assert "since what the optimizer computes changed: 3 stored runs of mine" in outcome.err


def test_the_shared_files_are_enough_to_see_a_small_change(cli, tmp_path, set_gain):
    cli("run", recipe := recipe_with(tmp_path, SCALED.format("variable()")))
    (tmp_path / "sent").mkdir()
    for name in SHARED:
        shutil.copy(tmp_path / "results/study" / name, tmp_path / "sent")
    assert cli("run", recipe, "--results", "same", "--reuse", "sent").trained == 0
    set_gain(2.0001)
    assert cli("run", recipe, "--results", "other", "--reuse", "sent").trained == 1


def test_a_variable_that_changes_no_number_retrains_nothing(cli, tmp_path, set_gain, monkeypatch):
    source = """
def make(learning_rate):
    def rate(count):
        jax.debug.callback(lambda job: None, jnp.asarray(variable("job")))
        return learning_rate(count)
    return optax.sgd(rate)
"""
    recipe = recipe_with(tmp_path, source)
    for job, devices in ((1, 1), (2, 4)):
        monkeypatch.setenv("MINE_JOB", str(job))
        outcome = cli("run", recipe, "--devices", devices, "--format", "json")
        assert (outcome.trained, doubts(outcome)) == (job == 1, [])


@pytest.mark.parametrize(
    ("way", "other"),
    [
        ("a variable", "software"),
        ("a variable", "machine"),
        ("a PyTorch class", "machine"),
        ("a model in training", "software"),
        ("a loss's gradient", "software"),
    ],
)
def test_elsewhere_only_a_real_change_retrains(cli, tmp_path, set_gain, way, other):
    def made_elsewhere(record):
        for fingerprint in record["fingerprints"].values():
            fingerprint |= {other: "another", "program": "another"}
            fingerprint["results"] = [1.0001 * x for x in fingerprint["results"]]
        return record

    cli("run", recipe := recipe_with(tmp_path, *WAYS[way]))
    for gain, trained in ((2, 0), (1.8, 1)):
        change_records(tmp_path, made_elsewhere)
        set_gain(gain)
        outcome = cli("run", recipe, "--format", "json")
        assert (outcome.trained, doubts(outcome)) == (trained, [])


def test_a_run_from_before_fingerprints_counts_until_a_change(cli, tmp_path, set_gain):
    def as_before(record):
        del record["fingerprints"]
        digest = hashlib.sha256(b"2").hexdigest()[:12]
        return record | {"variables": {"the optimizer's variable `MINE_GAIN`": digest}}

    cli("run", recipe := recipe_with(tmp_path, SCALED.format("float(os.environ['MINE_GAIN'])")))
    change_records(tmp_path, as_before)
    assert cli("run", recipe).trained == 0
    set_gain(1)
    assert cli("run", recipe).trained == 1
    set_gain(2)
    assert cli("run", recipe).trained == 0
    change_records(tmp_path, as_before)
    set_gain(0.5)
    assert "variable `MINE_GAIN` changed" in cli("run", recipe).err


def test_its_start_shows_a_change_of_which_it_has_no_record(cli, tmp_path, set_gain):
    def as_before(record):
        return {key: record[key] for key in record.keys() - {"fingerprints"}}

    optimizers = {"mine": {"type": "mine.py:make", "learning_rate": {"grid": [1e30, 0.1]}}}
    cli(
        "run",
        recipe := recipe_with(tmp_path, SCALED.format("stored()"), {"optimizers": optimizers}),
    )
    for gain, set_aside in ((2, 0), (0.5, 3)):
        change_records(tmp_path, as_before)
        set_gain(gain)
        outcome = cli("run", recipe)
        assert len(list(tmp_path.glob("results/study/earlier/*"))) == set_aside
        assert "cannot be checked" not in outcome.err


def test_studies_whose_plug_ins_computed_other_things_are_named(cli, tmp_path, set_gain):
    recipe = recipe_with(tmp_path, *WAYS["a loss's gradient"])
    for results, gain in (("one", 2), ("same", 2), ("other", 0.5)):
        set_gain(gain)
        cli("run", recipe, "--results", results)
    for results, named in (("same", False), ("other", True)):
        outcome = cli("compare", "one/study", f"{results}/study", "--format", "json")
        assert ("different states of what the loss computes" in outcome.out) == named


def test_a_plug_in_that_draws_anew_at_each_call_is_kept_and_named(cli, tmp_path):
    source = "generator = np.random.default_rng(0)\n" + SCALED.format("1 + generator.random()")
    cli("run", recipe := recipe_with(tmp_path, source))
    outcome = cli("run", recipe, "--format", "json")
    assert outcome.trained == 0 and "not the same at every call" in doubts(outcome)[0]


def test_a_refused_trial_is_kept_until_its_value_is_accepted(cli, tmp_path, set_gain):
    source = """
def make(learning_rate):
    if learning_rate.peak > variable():
        raise ValueError("too high")
    return optax.sgd(learning_rate)
"""
    optimizers = {"mine": {"type": "mine.py:make", "learning_rate": {"grid": [3, 0.1]}}}
    cli("run", recipe := recipe_with(tmp_path, source, {"optimizers": optimizers}))
    again = cli("run", recipe, "--format", "json")
    assert (again.trained, doubts(again)) == (0, [])
    assert table(tmp_path, "runs").error.notna().sum() == 1
    set_gain(5)
    assert cli("run", recipe).trained == 1 and table(tmp_path, "runs").error.isna().all()


def test_a_checkpoint_is_not_resumed_by_another_program(cli, tmp_path, set_gain, monkeypatch):
    recipe = recipe_with(tmp_path, SCALED.format("variable()"))
    with monkeypatch.context() as patch:
        patch.setattr("optbench.store.run_folder.RunFolder.finish", lambda *_: 1 / 0)
        cli("run", recipe, "--checkpoint-seconds", 0, status=1)
    set_gain(0.5)
    assert "starts again" in cli("run", recipe).err
    cli("run", recipe, "--results", "fresh")
    assert last_losses(tmp_path).equals(last_losses(tmp_path, "fresh"))
