"""`optbench run`, from recipe to table, and what a second command does and does not repeat."""

import io
import json
import subprocess
import sys
import warnings

import pandas as pd
import pytest
from support import numbers, table, write_recipe

import optbench
from optbench.backends.control import StoppedError
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.backends.options import Options

RANGE = {"log_uniform": [1e-3, 1e-1]}
PAIR = {"adamw": {"learning_rate": RANGE, "b2": 0.9}, "sgd": {"learning_rate": RANGE}}


def test_a_study_is_tuned_rerun_stored_and_compared(cli, tmp_path, drawn):
    recipe = write_recipe(tmp_path, optimizers=PAIR, tune={"trials": 3}, seeds=3)
    first = cli("run", recipe, "--format", "json")
    assert first.trained == 12 and "results/study" in first.err.splitlines()[-1]
    runs, metrics = table(tmp_path, "runs"), table(tmp_path)
    assert set(runs.status) == {"finished"} and (runs.step_seconds > 0).all()
    assert set(runs[runs.phase == "tune"].seed).isdisjoint(runs[runs.phase == "final"].seed)
    assert metrics[metrics.phase == "tune"].test_loss.isna().all()
    assert metrics.groupby("seed").val_loss.first().nunique() == 4
    assert (metrics[metrics.step == 0].groupby("seed").val_loss.nunique() == 1).all()
    for row in first.json["workloads"][0]["rows"]:
        last = metrics[(metrics.optimizer == row["optimizer"]) & (metrics.step == 20)]
        trials, finals = last[last.phase == "tune"], last[last.phase == "final"]
        assert set(finals.trial) == {trials.trial[trials.val_loss.idxmin()]}
        assert row["mean"] == pytest.approx(finals.val_loss.mean())
    assert (tmp_path / "results/study/report/index.html").exists()
    assert cli("compare", "--format", "json").json == first.json

    script = "import sys, optbench; optbench.run(sys.argv[1]); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, recipe], check=True)
    pd.testing.assert_frame_equal(table(tmp_path), metrics)


def test_only_what_is_new_is_run(cli, tmp_path):
    recipe = write_recipe(tmp_path, optimizers=PAIR, tune={"trials": 2}, seeds=2)
    assert cli("run", recipe, "--only", "sgd").trained == 4
    assert set(table(tmp_path, "runs").optimizer) == {"sgd"}
    assert cli("run", recipe).trained == 4
    assert cli("run", recipe, "--set", "seeds=3").trained == 2
    assert "Tuning: 2 runs, 4 stored" in cli("run", recipe, "--set", "tune.trials=3").err
    assert cli("run", recipe, "--set", "optimizers.lion.learning_rate=0.01").trained == 2
    same = {"b": {"learning_rate": RANGE, "type": "sgd", "weight_decay": 0}}
    same["a"] = {"b2": 0.9, "type": "adam", "learning_rate": RANGE}
    reordered = write_recipe(tmp_path, seeds=[1, 0], tune={"trials": 2}, optimizers=same)
    assert cli("run", reordered).trained == 0
    before = numbers(tmp_path)
    assert cli("run", reordered, "--rerun", "--only", "a").trained == 4
    pd.testing.assert_frame_equal(numbers(tmp_path), before, check_exact=True)


def test_a_sweep_stopped_after_3_of_8_trials_does_5_more(cli, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, optimizers={"sgd": PAIR["sgd"]})
    with monkeypatch.context() as patch:
        from optbench.backends.jax.training import loop

        real, calls = loop.train, []

        def three_only(*args):
            calls.append(1)
            if len(calls) > 3:
                raise StoppedError
            return real(*args)

        patch.setattr(loop, "train", three_only)
        cli("run", recipe, "--jobs", 1, status=130)
    warnings = cli("compare", "--format", "json").json["workloads"][0]["warnings"]
    assert "unfinished" in [warning["code"] for warning in warnings]
    assert "Tuning: 5 runs, 3 stored" in cli("run", recipe).err


def test_a_sweep_compiles_once_per_optimizer(cli, tmp_path, monkeypatch):
    from optbench.backends.jax.training import step

    traces, real = [], step.train_step
    monkeypatch.setattr(step, "train_step", lambda *args: traces.append(1) or real(*args))
    searched = {"b1": {"uniform": [0.5, 0.9]}, "groups": [{"match": "head", "weight_decay": RANGE}]}
    optimizers = {"adamw": {**PAIR["adamw"], **searched}, "sgd": PAIR["sgd"]}
    cli("run", write_recipe(tmp_path, optimizers=optimizers, train={"steps": 25}, seeds=2))
    assert len(traces) == 2


def test_a_sweep_over_an_integer_and_a_float(cli, tmp_path):
    sophia = {"learning_rate": RANGE, "update_interval": {"uniform": [2, 3]}}
    cli("run", write_recipe(tmp_path, optimizers={"sophia_h": sophia}, tune={"trials": 4}))
    runs = table(tmp_path, "runs")
    intervals = [json.loads(text)["update_interval"] for text in runs.hyperparameters]
    assert set(intervals) == {2, 3}
    assert list(runs.gradient_evaluations) == [{2: 40, 3: 34}[k] for k in intervals]
    assert table(tmp_path).unclipped_share.dropna().between(0, 1).all()


@pytest.mark.usefixtures("fake")
def test_repeats_search_independently_and_share_the_seeds(cli, tmp_path):
    cli("run", write_recipe(tmp_path, optimizers=PAIR, tune={"trials": 2, "repeats": 2}, seeds=4))
    runs = table(tmp_path, "runs").query("optimizer == 'sgd'")
    trials, finals = runs[runs.phase == "tune"], runs[runs.phase == "final"]
    assert trials.hyperparameters.nunique() == 4 and trials.seed.nunique() == 2
    assert list(finals.repeat) == [0, 1, 0, 1] and finals.hyperparameters.nunique() == 2


def test_workloads_and_folders_merge_by_content(cli, tmp_path):
    workloads = {
        "small": {"train": {"epochs": 0.5}},
        "large": {"train": {"examples": 640, "batch_size": 64}},
    }
    cli("run", write_recipe(tmp_path, workloads=workloads, seeds=2))
    assert table(tmp_path, "runs").groupby("workload").steps.max().to_dict() == {
        "large": 10,
        "small": 37,
    }
    other = write_recipe(
        tmp_path, "other", train={"steps": 37}, seeds=3, optimizers={"sgd": {"learning_rate": 0.1}}
    )
    cli("run", other)
    merged = cli("compare", "results/study", "results/other", "--format", "json").json["workloads"]
    assert [[row["optimizer"] for row in w["rows"]] for w in merged] == [
        ["adamw", "sgd"],
        ["adamw"],
    ]


@pytest.mark.usefixtures("fake")
def test_a_search_in_which_every_trial_diverges_keeps_its_row(cli, tmp_path):
    optimizers = {
        "adamw": {"learning_rate": 0.01},
        "sgd": {"learning_rate": {"grid": [1e30, 1e31]}},
    }
    result = cli("run", write_recipe(tmp_path, optimizers=optimizers), "--format", "json")
    rows = result.json["workloads"][0]["rows"]
    assert [(row["optimizer"], row["mean"] is None) for row in rows] == [
        ("adamw", False),
        ("sgd", True),
    ]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("optimizers.adamw.beta2=0.9", "did you mean `b2`"),
        ("optimizers.adamx.learning_rate=1", "unknown optimizer type `adamx`"),
        ("optimizers.adamw.groups=[{match: conv, l2: 1}]", "matches nothing"),
        ("model.hiden=[3]", "did you mean `hidden`"),
        ("model.type=gpt", "sequences of tokens"),
        ("data.type=cifar10", "--set data.type=digits"),
        ("metric=val_acuracy", "did you mean `val_accuracy`"),
        ("train.batch_size=5000", "1,197 examples"),
        ("optimizers.adamw={type: nowhere.py:make, learning_rate: 1}", "no file"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_any_training(cli, tmp_path, override, words):
    error = cli("run", write_recipe(tmp_path), "--set", override, status=2).err
    assert f"--set {override}" in error and words in error
    assert not (tmp_path / "results").exists()


def test_a_dry_run_shows_muons_routing_and_writes_nothing(cli, tmp_path):
    vision = write_recipe(tmp_path, model="cnn", optimizers={"muon": {"learning_rate": 0.1}})
    for recipe, to_adamw in (
        (vision, {"head", "bias"}),
        ("sophia_lm", {"head", "bias", "embedding", "norm"}),
    ):
        plan = cli("run", recipe, "--dry-run", "--only", "muon", "--format", "json").json
        tensors = plan["workloads"][0]["optimizers"][0]["tensors"]
        assert {t["role"] for t in tensors if t["rule"] == "adamw"} == to_adamw
        assert {t["role"] for t in tensors if t["rule"] == "muon"} <= {"conv", "linear"}
    assert "3 conv, 1 linear  muon" in cli("run", vision, "--dry-run").out
    assert not (tmp_path / "results").exists()


@pytest.mark.usefixtures("fake")
def test_a_dry_run_honours_every_format_and_names_what_it_ignores(cli, tmp_path):
    recipe = write_recipe(tmp_path, optimizers=PAIR, tune={"trials": 3}, seeds=2)
    outcome = cli("run", recipe, "--dry-run", "--format", "csv", "--rerun")
    assert pd.read_csv(io.StringIO(outcome.out)).to_numpy().tolist() == [
        ["study", label, 3, 2, 0, "learning_rate"] for label in PAIR
    ]
    assert "a dry run ignores --rerun" in outcome.err
    assert "| study | sgd | 3 | 2 | 0 |" in cli("run", recipe, "--dry-run", "--format=markdown").out
    assert "study & sgd & 3 & 2 & 0 &" in cli("run", recipe, "--dry-run", "--format=latex").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "warned"),
    [
        (["--parallel", "runs"], False),
        (["--parallel", "data"], True),
        (["--parallel", "auto"], True),
        (["--model-shards", 2], True),
    ],
)
def test_jobs_that_cannot_overlap_are_pointed_out(cli, tmp_path, flags, warned):
    err = cli("run", write_recipe(tmp_path), "--devices", 2, "--jobs", 3, *flags).err
    assert ("--jobs has no effect" in err) == warned


@pytest.mark.parametrize(
    "options", [{"coordinator": "auto"}, {"executor": "ray", "devices": 2}], ids=["hosts", "ray"]
)
def test_parallel_runs_is_pointed_out_where_a_run_holds_several_devices(caplog, options):
    Options(**options)
    assert not caplog.messages
    Options(parallel="runs", **options)
    assert "--parallel runs" in caplog.text


def test_a_study_stores_which_settings_its_optimizers_declare_as_factors(cli, tmp_path):
    cli("run", write_recipe(tmp_path, optimizers={"muon": {"learning_rate": 0.01}}))
    described = optbench.load_results("results/study").study["workloads"]["study"]
    assert described["optimizers"]["muon"]["averaging_factors"] == ["adam_b1", "adam_b2", "beta"]


def test_a_study_puts_back_pythons_handler_of_warnings(cli, tmp_path):
    handler = warnings.showwarning
    cli("run", write_recipe(tmp_path))
    assert warnings.showwarning is handler


def test_list_and_version(cli):
    listing = cli("list").out
    assert all(name in listing for name in [*OPTIMIZERS, "resnet", "tfds", "papers/mnist1d", "wsd"])
    assert listing.count("standard search: learning_rate") == len(OPTIMIZERS)
    assert cli("--version").out == f"optbench {optbench.__version__}\n"
