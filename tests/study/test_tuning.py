"""Adaptive tuning through the real command."""

import io
import json
import re
import shlex

import pytest
from rich.console import Console
from support import finish, numbers, start, table, write_recipe

from optbench import load_recipe
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.backends.options import Options
from optbench.cli.progress import Bars
from optbench.recipe.setting_kinds import is_second_rate
from optbench.study.plan import Plan
from optbench.study.search import rounds
from optbench.study.study import Study

MINE = """
import optax
import optbench

@optbench.sensitive("inertia")
def make(learning_rate, inertia=0.9, scale=1e-4, mode="fast"):
    assert mode in ("fast", "auto")
    return optax.sgd(lambda step: scale * learning_rate(step), inertia)
"""
SHARED = ["learning_rate", "outer_rate_scale", "weight_decay"]
NARROW = {"adamw": {"learning_rate": {"log_uniform": [1e-5, 1e-3]}}}


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)


def rows(outcome):
    return {row["optimizer"]: row for row in outcome.json["workloads"][0]["rows"]}


def trial_ids(folder):
    return set(table(folder, "runs").query("phase == 'tune'").run_id)


def searched(folder, **changes):
    plan = Plan(load_recipe(write_recipe(folder, **changes)))
    return plan.recipe.tune.method, [sorted(entry.space) for entry in plan.entries.values()]


def test_with_takes_a_new_optimizer_to_a_tuned_verdict(cli, tmp_path, mine):
    recipe = write_recipe(tmp_path, optimizers=NARROW, tune={"trials": 11}, seeds=3)
    cli("run", recipe)
    before = trial_ids(tmp_path)
    command = "run", recipe, "--with", "mine.py:make", "--format", "json"
    found = rows(first := cli(*command))
    assert before < trial_ids(tmp_path)
    assert found["adamw"]["hyperparameters"][0]["learning_rate"] > 0.01
    assert found["mine"]["hyperparameters"][0]["learning_rate"] > 100
    assert 11 < found["adamw"]["trials"] <= 35 and found["mine"]["search_cost"] <= 48
    assert found["adamw"]["converged"] and found["mine"]["search_luck"] is not None
    assert found["mine"]["not_searched"] == ["schedule.warmup", "scale"]
    again = cli(*command)
    assert again.trained == 0 and again.out == first.out
    for format in ("table", "markdown", "latex"):
        text = " ".join(cli("compare", "--format", format).out.split())
        assert "Tuning converged for adamw" in text and "schedule.warmup (all)" in text


def test_a_larger_cap_reuses_every_trial_and_ends_as_a_fresh_search(cli, tmp_path):
    recipe = write_recipe(tmp_path, optimizers={"adamw": {}}, tune={"trials": 27})
    assert "[not_converged]" in cli("run", recipe, "--set", "tune.trials=13").out
    before = trial_ids(tmp_path)
    assert cli("run", recipe).trained == 27 - 13 + 1 and before < trial_ids(tmp_path)
    rounds.advise.cache_clear()
    cli("run", recipe, "--results", "fresh", "--jobs", "1")
    assert numbers(tmp_path).equals(numbers(tmp_path, "fresh"))


@pytest.mark.slow
@pytest.mark.parametrize("trials", [5, 11])
def test_the_printed_remedy_keeps_the_trials_and_mends_the_result(cli, tmp_path, trials):
    recipe = write_recipe(tmp_path, optimizers=NARROW, tune={"trials": trials}, seeds=3)
    narrow = cli("run", recipe, "--format", "json")
    before, (warning,) = trial_ids(tmp_path), narrow.json["workloads"][0]["warnings"]
    mended = cli("run", recipe, "--format", "json", *shlex.split(warning["message"].split("`")[1]))
    assert before < trial_ids(tmp_path) and mended.json["workloads"][0]["warnings"] == []
    assert rows(mended)["adamw"]["mean"] < rows(narrow)["adamw"]["mean"] - 0.5


@pytest.mark.usefixtures("fake")
def test_a_grid_beside_a_range_is_lengthened_under_a_second_label(cli, tmp_path):
    adamw = {"learning_rate": {"grid": [1e-4, 1e-3, 1e-2]}, "eps": {"log_uniform": [1e-9, 1e-8]}}
    recipe = write_recipe(tmp_path, optimizers={"my adam": {"type": "adamw", **adamw}}, seeds=3)
    warnings = cli("run", recipe, "--format", "json").json["workloads"][0]["warnings"]
    before = trial_ids(tmp_path)
    options = shlex.split(warnings[0]["message"].split("`")[1])
    cli("run", recipe, *options)
    assert before < trial_ids(tmp_path)
    wider = table(tmp_path, "runs").query("optimizer == 'my adam_wider'").hyperparameters
    assert {json.loads(text)["learning_rate"] for text in wider} == {1e-4, 1e-3, 1e-2, 0.1}


@pytest.mark.parametrize(
    ("settings", "method", "keys"),
    [
        ({}, "adaptive", ["b1", "b2", *SHARED]),
        (None, "adaptive", ["b1", "b2", *SHARED]),
        ({"b1": 0.8, "b2": "auto"}, "adaptive", ["b2", *SHARED]),
        ({"learning_rate": "Auto"}, "adaptive", ["learning_rate"]),
        ({"learning_rate": 0.1, "eps": "auto"}, "adaptive", ["eps"]),
        ({"learning_rate": 0.1, "schedule": {"warmup": "auto"}}, "adaptive", ["schedule.warmup"]),
        ({"type": "mine.py:make"}, "adaptive", ["inertia", *SHARED]),
        ({"type": "optax:sgd"}, "adaptive", SHARED),
        ({"type": "mine.py:make", "learning_rate": 1, "mode": "auto"}, None, []),
        ({"learning_rate": {"grid": [0.1, 1]}}, None, ["learning_rate"]),
    ],
)
def test_what_a_recipe_searches(tmp_path, mine, settings, method, keys):
    assert searched(tmp_path, optimizers={"adamw": settings}) == (method, [keys])


@pytest.mark.slow
def test_auto_in_the_workloads_warm_up_is_searched_by_every_optimizer(cli, tmp_path):
    train = {"schedule": {"type": "cosine", "warmup": "auto"}}
    optimizers = {"sgd": {"learning_rate": 3}, "adamw": {"learning_rate": 0.1}}
    recipe = write_recipe(tmp_path, train=train, optimizers=optimizers, tune={"trials": 6})
    for row in rows(cli("run", recipe, "--format", "json")).values():
        assert row["hyperparameters"][0]["schedule.type"] == "cosine"
        assert "schedule.warmup" not in row["not_searched"]
    tried = {json.loads(x)["schedule.warmup"] for x in table(tmp_path, "runs").hyperparameters}
    assert len(tried) > 2 and all(0.05 <= share < 1 for share in tried)


def test_auto_works_on_every_numeric_key_of_the_runner(cli, tmp_path):
    group = {"match": "head", "weight_decay": "auto", "learning_rate_scale": "auto"}
    schedule = {"type": "linear", "end": "auto"}
    sgd = {"l2": "auto", "groups": [group], "schedule": schedule, "clip": {"global_norm": "auto"}}
    recipe = write_recipe(tmp_path, optimizers={"sgd": {"learning_rate": 0.5, **sgd}})
    cli("run", recipe, "--set", "tune.trials=24")
    settings = [json.loads(text) for text in table(tmp_path, "runs").hyperparameters]
    for key in ("l2", "groups.0.weight_decay", "groups.0.learning_rate_scale", "schedule.end"):
        assert len({point[key] for point in settings}) > 5


@pytest.mark.usefixtures("fake")
def test_a_grid_stays_a_list_of_choices(cli, tmp_path):
    optimizers = {"sgd": {"learning_rate": {"grid": [0.01, 0.1]}}}
    optimizers["adamw"] = {"learning_rate": "auto", "b1": {"grid": [0.5, 0.9]}}
    cli("run", write_recipe(tmp_path, optimizers=optimizers, tune={"trials": 24}))
    runs = table(tmp_path, "runs").query("phase == 'tune'").groupby("optimizer").hyperparameters
    sgd, adamw = ([json.loads(x) for x in runs.get_group(label)] for label in optimizers)
    assert [point["learning_rate"] for point in sgd] == [0.01, 0.1]
    assert {point["b1"] for point in adamw} == {0.5, 0.9}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_every_built_in_has_a_standard_search(tmp_path, kind):
    method, (keys,) = searched(tmp_path, optimizers={kind: {}})
    assert method == "adaptive" and {"learning_rate", "weight_decay"} < set(keys)
    assert sum(map(is_second_rate, keys)) == 1 and len(keys) <= 7


@pytest.mark.parametrize(
    ("tune", "optimizers", "more", "cap"),
    [
        ({"trials": 8}, NARROW, [], 64),
        ({"trials": 8}, NARROW, ["--set", "tune.trials=20"], 20),
        ({"trials": 30}, {"adamw": {}}, [], 30),
        ({"trials": 30, "method": "adaptive"}, NARROW, [], 30),
    ],
)
def test_with_keeps_a_cap_and_drops_a_count_of_halton_trials(
    cli, tmp_path, tune, optimizers, more, cap
):
    recipe = write_recipe(tmp_path, optimizers=optimizers, tune=tune)
    shown = cli("show", recipe, "--with", "lion", "--with", "b=optax:sgd", *more).out
    (tmp_path / "shown.yaml").write_text(shown)
    loaded = load_recipe("shown.yaml").to_dict()
    assert loaded["tune"]["trials"] == cap and list(loaded["optimizers"]) == ["adamw", "lion", "b"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--with adamw", "`adamw` already.*--with new=adamw"),
        ("--with mine.py", "names no function.*mine.py:make"),
        ("--with =lion", "expected TYPE or LABEL=TYPE"),
        ("--with loin", "--with loin.*did you mean `lion`"),
        ("--with gone.py:make", "--with gone.py:make.*gone.py"),
        ("--with lion --set tune.method=halton", "`halton` needs a range.*tune.method: adaptive"),
        ("--with lion --set optimizers.lion.lr=0.1", "did you mean `learning_rate`"),
        ("--with sgd --set optimizers.sgd.nesterov=auto", "`nesterov` should be a valid boolean"),
        ("--with bad.py:make", "`b` is declared sensitive.*choose from b1"),
        ("--set tune.method=bayes", "cannot be `bayes`"),
    ],
)
def test_bad_input_is_refused_before_training(cli, tmp_path, arguments, words):
    (tmp_path / "bad.py").write_text(MINE.replace('"inertia"', '"b"').replace("inertia", "b1"))
    outcome = cli("run", write_recipe(tmp_path), *arguments.split(), status=2)
    assert re.search(words, " ".join(outcome.err.split())) and not (tmp_path / "results").exists()


@pytest.mark.slow
def test_a_plug_in_that_starts_jax_when_imported_leaves_the_devices_to_the_flags(tmp_path):
    (tmp_path / "mine.py").write_text(f"import jax.numpy\nONE = jax.numpy.ones(1)\n{MINE}")
    options = "--with", "mine.py:make", "--set", "tune.trials=2", "--devices", "2"
    outcome = finish(start(tmp_path, "run", write_recipe(tmp_path), *options, "--format", "json"))
    assert "2 simulated devices" in outcome.err and rows(outcome)["mine"]["trials"] == 2


def test_the_methods_paragraph_has_the_steps_that_were_taken(cli, tmp_path, drawn, unpainted):
    cli("run", write_recipe(tmp_path, optimizers=NARROW, tune={"trials": 9, "method": "adaptive"}))
    page = (tmp_path / "results/study/report/index.html").read_text()
    assert "9 adaptive trials (not converged) over learning_rate (at first log-uniform" in page
    assert "We did not search weight_decay, schedule.warmup" in page
    assert "until a worse one lay within a decade" in page and "a searched decay" not in page


@pytest.mark.usefixtures("fake")
def test_a_grid_is_lengthened_in_its_own_workload_alone(cli, tmp_path):
    grids = {"a": [0.003, 0.03, 3.0], "b.1": [1e-4, 1e-3, 1e-2]}
    workloads = {
        name: {"optimizers": {"adamw": {"learning_rate": {"grid": grid}}}}
        for name, grid in grids.items()
    }
    recipe = write_recipe(tmp_path, workloads=workloads)
    warnings = cli("run", recipe, "--format", "json").json["workloads"][1]["warnings"]
    before = trial_ids(tmp_path)
    cli("run", recipe, *shlex.split(warnings[0]["message"].split("`")[1]))
    assert before < trial_ids(tmp_path) and len(trial_ids(tmp_path) - before) == 1


def test_a_baseline_with_a_narrower_search_is_named_and_given_a_full_one(cli, tmp_path):
    sgd = {"learning_rate": "auto", "weight_decay": 0.01}
    recipe = write_recipe(tmp_path, optimizers={"sgd": sgd}, tune={"trials": 2})
    command = "run", recipe, "--with", "same=sgd", "--format", "json"
    warning = cli(*command).json["workloads"][0]["warnings"][0]
    assert (
        warning["code"] == "narrower_search"
        and "(sgd's momentum and outer_rate_scale)" in warning["message"]
    )
    mended = cli(*command, *shlex.split(warning["message"].split("`")[1]))
    assert rows(mended)["sgd_standard"]["not_searched"] == ["weight_decay", "schedule.warmup"]
    assert "narrower_search" not in mended.out


@pytest.mark.parametrize(
    ("signature", "declared", "settings", "scale"),
    [
        ("momentum=None", "", {"momentum": {"uniform": [0.5, 0.99]}}, "factor"),
        ("momentum=None", "momentum=(0.5, 0.99)", {}, "factor"),
        ("**others", "", {"b1": {"uniform": [0.8, 0.99]}}, "factor"),
        ("**others", "", {"decay": {"log_uniform": [1e-4, 1e-2]}}, "log"),
        ("beta=0.0", "'beta'", {}, "factor"),
        ("gain=1.0", "'gain'", {}, "log"),
        ("period=10", "'period'", {}, "whole"),
        ("shift=-1.0", "'shift'", {}, "linear"),
    ],
)
def test_a_plug_ins_argument_gets_a_scale_that_suits_it(
    tmp_path, signature, declared, settings, scale
):
    (tmp_path / "odd.py").write_text(
        f"import functools, optbench\n@optbench.sensitive({declared})\n"
        f"def inner(learning_rate, {signature}): pass\nmake = functools.partial(inner)"
    )
    optimizers = {
        "odd": {"type": "odd.py:make", "weight_decay": 0, "outer_rate_scale": 1, **settings}
    }
    (coverage,) = Plan(load_recipe(write_recipe(tmp_path, optimizers=optimizers))).coverage.values()
    assert [axis.scale for axis in coverage.axes if axis.key != "learning_rate"] == [scale]


def test_auto_that_stays_text_in_place_of_none_is_pointed_out(tmp_path, caplog):
    sgd = {"type": "optax:sgd", "learning_rate": 0.1, "momentum": "auto"}
    assert searched(tmp_path, optimizers={"sgd": sgd}) == (None, [[]])
    assert "`momentum` gets the text `auto`" in caplog.text


@pytest.mark.usefixtures("fake")
def test_a_terminal_shows_each_searchs_trials_and_best_result(tmp_path):
    frames = []
    after_trials = []  # final runs may end between two trials

    class Filmed(Bars):
        def finished(self, run, record):
            super().finished(run, record)
            screen = Console(record=True, file=io.StringIO(), width=80)
            screen.print(self)
            frames.append(screen.export_text())
            if run.phase == "tune":
                after_trials.append(frames[-1])

    optimizers = {"adamw": {"learning_rate": "auto"}, "sgd": {"learning_rate": {"grid": [0.1, 1]}}}
    recipe = load_recipe(write_recipe(tmp_path, optimizers=optimizers, tune={"trials": 6}))
    results = Study(recipe, tmp_path, Options(devices=1), Filmed(False)).complete()
    trials = results.metrics.query("phase == 'tune' and step == 20").groupby("optimizer").val_loss
    for label, count in (("adamw", 6), ("sgd", 2)):
        line = f"{label} .* {count}/{count} trials +best val_loss {trials.min()[label]:.4f}"
        assert re.search(line, after_trials[7])
    assert "/6 trials" in frames[0] and "trials" not in frames[-1]


@pytest.mark.parametrize(("trials", "warned"), [(6, True), (20, False)])
def test_a_dry_run_warns_of_a_cap_that_the_scans_would_use_up(cli, tmp_path, trials, warned):
    recipe = write_recipe(tmp_path, optimizers={"adamw": {}}, tune={"trials": trials})
    assert ("will tune little" in cli("run", recipe, "--dry-run").err) == warned
