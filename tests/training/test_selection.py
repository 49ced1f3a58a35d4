"""`select: best` and `patience`, on a model that overfits."""

import shutil

import numpy as np
import pytest
from support import SHARED, assert_identical, numbers, table, write_recipe

import optbench

BEST = {"steps": 60, "eval_every": 3, "select": "best"}


@pytest.fixture
def noisy(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(332, 12))
    y = (x[:, 0] + rng.normal(size=332) > 0).astype(int)
    splits = {"train": slice(32), "val": slice(32, 232), "test": slice(232, None)}
    arrays = {
        f"{n}_{split}": a[rows] for split, rows in splits.items() for n, a in (("x", x), ("y", y))
    }
    np.savez(tmp_path / "d.npz", **arrays)

    def recipe(train=BEST, **changes):
        usual = {"optimizers": {"adamw": {"learning_rate": 0.03}}, "seeds": 3}
        data = {"type": "arrays", "path": "d.npz"}
        return write_recipe(tmp_path, data=data, train=train, **usual | changes)

    recipe.arrays = arrays
    return recipe


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "flags"),
    [
        ("test_loss", []),
        ("test_accuracy", ["--stack", 3]),
        ("test_loss", ["--devices", 4, "--parallel", "data"]),
        ("test_loss", ["--devices", 4, "--model-shards", 2]),
    ],
)
def test_the_best_weights_are_saved_tested_and_reported(cli, tmp_path, noisy, metric, flags):
    recipe = noisy(metric=metric)
    (found,) = cli("run", recipe, "--format", "json", *flags).json["workloads"]
    rows, runs, scores = table(tmp_path), table(tmp_path, "runs").set_index("seed"), []
    for seed, curve in rows.groupby("seed"):
        best = curve.val_loss.idxmin() if metric == "test_loss" else curve.val_accuracy.idxmax()
        assert runs.selected_step[seed] == curve.step[best] < runs.steps[seed] == 60
        assert list(curve.index[curve.test_loss.notna()]) == [best]
        params = optbench.load_params(tmp_path / "results/study", "adamw", seed=seed)
        for split in ("val", "test"):
            logits = optbench.predict(recipe, params, noisy.arrays[f"x_{split}"])
            chosen = np.take_along_axis(logits, noisy.arrays[f"y_{split}"][:, None], 1)[:, 0]
            loss = (np.logaddexp(*logits.T) - chosen).mean()
            assert curve[f"{split}_loss"][best] == pytest.approx(loss, rel=1e-5)
        scores.append(curve[metric][best])
    assert found["rows"][0]["mean"] == pytest.approx(np.mean(scores))
    assert f"scored at its best {metric.replace('test', 'val')}" in found["summary"]
    assert found["warnings"] == []


def test_selection_never_looks_at_the_test_split(cli, tmp_path, noisy):
    cli("run", noisy(metric="test_accuracy"))
    np.savez(tmp_path / "d.npz", **noisy.arrays | {"y_test": 1 - noisy.arrays["y_test"]})
    cli("run", noisy(metric="test_accuracy"), "--results", "flipped")
    a, b = (table(tmp_path, "runs", results=name) for name in ("results", "flipped"))
    assert list(a.selected_step) == list(b.selected_step)


def test_a_verdict_on_the_split_that_selected_has_a_warning(cli, tmp_path, noisy, drawn, unpainted):
    (found,) = cli("run", noisy(), "--format", "json").json["workloads"]
    lowest = table(tmp_path).groupby("seed").val_loss.min().mean()
    assert found["rows"][0]["mean"] == pytest.approx(lowest)
    ((code, _, message),) = (warning.values() for warning in found["warnings"])
    assert code == "selected_on_split" and "`--metric test_loss`" in message
    page = (tmp_path / "results/study/report/index.html").read_text()
    assert "The test split had no part in selection" in page


def test_a_search_ranks_its_trials_by_their_best(cli, tmp_path, noisy):
    cli("run", noisy(optimizers={"adamw": {"learning_rate": {"grid": [1e-4, 0.03]}}}))
    trials = table(tmp_path).query("phase == 'tune'").groupby("trial").val_loss
    assert (trials.min().idxmin(), trials.last().idxmin()) == (1, 0)
    assert set(table(tmp_path, "runs").query("phase == 'final'").trial) == {1}


@pytest.mark.parametrize("flags", [[], ["--stack", 3]])
def test_patience_ends_a_run_that_many_evaluations_after_its_best(cli, tmp_path, noisy, flags):
    cli("run", noisy(metric="test_loss"), "--results", "whole")
    recipe = noisy(BEST | {"patience": 4}, metric="test_loss", target=0)
    (found,) = cli("run", recipe, "--format", "json", *flags).json["workloads"]
    runs, whole = table(tmp_path, "runs"), table(tmp_path, "runs", results="whole")
    assert list(runs.steps) == list(whole.selected_step + 4 * 3) and runs.steps.max() < 60
    assert "Patience ended 3 of 3 runs early" in found["summary"]
    assert set(runs.status) == {"finished"} and found["warnings"] == []
    tested = [
        table(tmp_path, results=x).test_loss.dropna().to_numpy() for x in ("results", "whole")
    ]
    np.testing.assert_allclose(*tested, rtol=1e-4)
    (timed,) = cli("compare", "--metric=val_loss", "--target=0", "--format=json").json["workloads"]
    assert timed["rows"][0]["mean_steps_to_target"] == 63  # stopping does not shorten a miss


def test_a_best_that_came_before_training_is_named(cli, noisy):
    wild = noisy(optimizers={"adamw": {"learning_rate": 40}}, metric="test_loss")
    (found,) = cli("run", wild, "--format", "json").json["workloads"]
    ((code, _, message),) = (warning.values() for warning in found["warnings"])
    assert code == "untrained" and "in 3 of 3 seeds" in message


def test_a_joined_log_is_scored_by_the_same_rule_or_said_not_to_be(cli, tmp_path, noisy):
    cli("run", noisy())
    curve = ((0, 0.9, 0.5), (30, 0.1, 0.9), (60, 0.5, 0.6))
    rows = [f"study,theirs,{n},{step},{x},{y}" for n in range(3) for step, x, y in curve]
    header = "workload,optimizer,seed,step,val_loss,val_accuracy"
    (tmp_path / "log.csv").write_text("\n".join([header, *rows]))
    for metric, mean, said in (("val_loss", 0.1, False), ("val_accuracy", 0.6, True)):
        outcome = cli("compare", "results/study", "log.csv", f"--metric={metric}", "--format=json")
        (found,) = outcome.json["workloads"]
        assert found["rows"][1]["mean"] == pytest.approx(mean)
        assert ("but theirs at the end of its log" in found["summary"]) == said


def test_runs_that_stopped_early_give_no_speed_up(cli, tmp_path):
    budgets = {f"b{n}": {"train": {"steps": n}} for n in (20, 40, 80)}
    optimizers = {"adamw": {"learning_rate": 0.01}, "sgd": {"learning_rate": 2.5}}
    train = {"eval_every": 2, "select": "best", "patience": 4}
    recipe = write_recipe(tmp_path, workloads=budgets, optimizers=optimizers, train=train)
    longest = cli("run", recipe, "--format", "json").json["workloads"][-1]
    assert longest["speedup_fit"] and longest["rows"][1]["steps"] < 80
    assert longest["rows"][1]["speedup"] is None


def test_patience_alone_scores_the_last_weights(cli, tmp_path, noisy):
    cli("run", noisy({"steps": 60, "eval_every": 3, "patience": 2}, seeds=1))
    rows = table(tmp_path)
    assert (
        rows.val_loss.idxmin() == len(rows) - 3
        and rows.test_loss.last_valid_index() == len(rows) - 1
    )
    assert table(tmp_path, "runs").selected_step.isna().all()


def test_the_best_weights_survive_an_interruption(cli, tmp_path, interrupted):
    climbing = {"sgd": {"learning_rate": 4, "schedule": {"warmup": 100}, "l2": 1.0}}
    recipe = interrupted(optimizers=climbing, select="best", patience=3, steps=100)
    cli("run", recipe)
    assert_identical(tmp_path, "results", "unbroken")
    ((selected, steps),) = table(tmp_path, "runs")[["selected_step", "steps"]].values
    assert selected <= 10 < steps < 100


def test_the_rule_is_in_the_id_and_the_shared_files_keep_the_choice(cli, tmp_path, noisy):
    cli("run", noisy(metric="test_loss"))
    (tmp_path / "theirs").mkdir()
    for name in SHARED:
        shutil.copy(tmp_path / "results/study" / name, tmp_path / "theirs")
    assert cli("run", noisy(), "--results", "ours", "--reuse", "theirs").trained == 0
    assert numbers(tmp_path, "ours").equals(numbers(tmp_path)[list(numbers(tmp_path, "ours"))])
    assert table(tmp_path, "runs", results="ours").selected_step.notna().all()
    assert cli("run", noisy(metric="val_accuracy")).trained == 3
