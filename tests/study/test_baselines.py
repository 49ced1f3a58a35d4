"""A recipe's `tuned_baselines`: what is trained, checked and timed, and how the ranking reads."""

import json
import re
import shutil

import fake_backend
import pandas as pd
import pytest
from support import SHARED, table, write_recipe

import optbench
from optbench.store.results import load_results, write_results

RECIPE = {
    "optimizers": {
        "adamw": {"learning_rate": 0.004},
        "sgd": {"learning_rate": 1e-4},
        "quick": {"type": "adamw", "learning_rate": 0.015},
    },
    "workloads": {"narrow": {}, "wide": {"model": {"hidden": [16]}}},
    "seeds": 5,
}
WARNINGS = {"stale", "mixed_conditions", "baselines_differ", "unchecked_baselines"}
NEW = ("--set", "optimizers.new={type: rmsprop, learning_rate: 0.03}")


def tune(folder):
    return optbench.run(write_recipe(folder, "lab", **RECIPE), results=folder, devices=1).path


def ship(tuned, folder):
    """A recipe whose baselines are that study's three files."""
    (folder / "shipped").mkdir()
    for name in SHARED:
        shutil.copy(tuned / name, folder / "shipped")
    return write_recipe(folder, tuned_baselines="shipped", **RECIPE)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return tune(tmp_path_factory.mktemp("lab"))


@pytest.fixture
def real_recipe(trained, tmp_path):
    return ship(trained, tmp_path)


@pytest.fixture
def recipe(fake, tmp_path, tmp_path_factory, monkeypatch):
    """With the fake backend, whose noise must not follow the new id of a run that is repeated."""
    evaluation = fake_backend.evaluation

    def repeatable(spec, step):
        same_run = f"{spec.task.id} {spec.optimizer} {spec.seed}"
        return evaluation(spec.model_copy(update={"run_id": same_run}), step)

    monkeypatch.setattr(fake_backend, "evaluation", repeatable)
    return ship(tune(tmp_path_factory.mktemp("lab")), tmp_path)


def reship(folder, change):
    """Store the shipped study again, as another machine or an older optimizer would have."""
    stored = load_results(folder / "shipped")
    change(stored.runs, stored.metrics)
    write_results(stored.path, stored.description, stored.runs, stored.metrics)


def codes(outcome):
    return {w["code"] for x in outcome.json["workloads"] for w in x["warnings"]}


def test_only_the_newcomer_and_a_sample_are_trained_and_only_once(cli, real_recipe, tmp_path):
    outcome = cli("run", real_recipe, *NEW)
    # Five seeds on two workloads; then AdamW on both, and each other baseline on one.
    assert outcome.trained == 10 + 4
    assert "4 baseline runs repeated here, with results within 0.0" in " ".join(outcome.out.split())
    assert len(table(tmp_path, "runs")) == 4 * 10
    assert cli("run", real_recipe, *NEW).trained == 0


def test_the_ranking_leads_and_agrees_with_compare_on_each_baseline(cli, recipe, tmp_path):
    text = cli("run", recipe, *NEW).out
    across = cli("compare", "--format", "json").json["across"]
    means = table(tmp_path).query("step == 20").groupby(["workload", "optimizer"]).val_loss.mean()
    order = list(means.groupby("workload").rank().groupby("optimizer").mean().sort_values().index)
    assert [x["optimizer"] for x in across["ranking"]] == order == ["quick", "new", "adamw", "sgd"]
    (against,) = [x["against"] for x in across["ranking"] if not x["shipped"]]
    for label in RECIPE["optimizers"]:
        overall = cli("compare", "--baseline", label, "--format", "json").json["across"]["overall"]
        assert against[label] == next(x["verdict"] for x in overall if x["optimizer"] == "new")
    assert against["sgd"] == "better" and against["quick"] != "better"
    sentence, ranked = text.split("\n\n")[:2]
    assert " ".join(sentence.split()).startswith(
        "new ranks 2nd of 4 over 2 workloads: it is better"
    )
    assert [line.split()[:2] for line in ranked.splitlines()[2:]] == [
        [str(rank), label] for rank, label in enumerate(order, 1)
    ]
    assert max(map(len, text.splitlines())) <= 80
    for format in ("markdown", "latex"):
        text = cli("compare", "--format", format).out
        assert "new ranks 2nd" in text[:200]
    assert re.search(r"& new & [\d.]+\$\^\{[-+?]\}\$ &", text)


def test_other_baselines_keep_their_shipped_ratio_to_a_step_timed_here(cli, recipe, tmp_path):
    def slow_machine(runs, metrics):
        runs["step_seconds"] = runs.optimizer.map({"adamw": 10.0, "sgd": 5.0, "quick": 10.0})

    reship(tmp_path, slow_machine)
    outcome = cli("run", recipe, *NEW)
    costs = table(tmp_path, "runs").groupby(["optimizer", "workload"])
    seconds, ratios = costs.step_seconds.first(), costs.shipped_cost_ratio.first()
    assert (seconds < 1).all()
    pd.testing.assert_series_equal(seconds["sgd"], seconds["adamw"] / 2)
    assert ratios.dropna().to_dict() == {("sgd", "narrow"): 0.5, ("sgd", "wide"): 0.5}
    starred = [line.split()[1] for line in outcome.out.splitlines() if "×*" in line]
    assert starred == ["sgd"] and "0.5×*" in outcome.out
    assert "(scaled)" in cli("compare", "--format", "markdown").out


def test_another_machine_and_other_libraries_are_no_fault_if_the_runs_repeat(
    cli, real_recipe, tmp_path
):
    def elsewhere(runs, metrics):
        runs["device"], runs["versions"] = "Other CPU, 64 cores", "jax 0.1.0, optax 0.1.0"
        metrics[["train_loss", "val_loss"]] *= 1 + 1e-5

    reship(tmp_path, elsewhere)
    assert not codes(cli("run", real_recipe, *NEW, "--format", "json")) & WARNINGS


@pytest.mark.slow
@pytest.mark.parametrize(("column", "factor"), [("train_loss", 1.05), ("val_loss", 0.5)])
def test_a_baseline_that_does_not_repeat_is_named_everywhere(cli, recipe, tmp_path, column, factor):
    def outdated(runs, metrics):
        metrics.loc[(metrics.optimizer == "sgd") & (metrics.step > 0), column] *= factor

    reship(tmp_path, outdated)
    text = " ".join(cli("run", recipe, *NEW).out.split())
    assert "But 1 baseline run of 4 came out differently" in text
    for format in ("table", "json", "csv", "markdown", "latex"):
        text = " ".join(cli("compare", "--format", format).out.split())
        assert "A shipped run of sgd was trained again" in text
        assert "A shipped run of adamw" not in text
    (tmp_path / "t.csv").write_text("workload,metric,goal,target\nnarrow,val_loss,min,2\n")
    scored = cli("score", "results/study", "--targets", "t.csv").err
    assert "A shipped run of sgd" in scored and "scaled by shipped ratios" in scored


def test_a_failed_check_survives_a_merge_with_a_good_one(cli, recipe, tmp_path):
    cli("run", recipe, "--results", "good")
    reship(tmp_path, lambda _, metrics: metrics.update(metrics[["train_loss"]] * 1.05))
    cli("run", recipe, "--results", "bad")
    assert "baselines_differ" in codes(cli("compare", "good/study", "bad/study", "--format=json"))


def test_a_check_that_crashed_is_a_warning(cli, real_recipe, monkeypatch):
    monkeypatch.setattr("optbench.backends.jax.training.loop._Training", None)
    assert "unchecked_baselines" in codes(cli("run", real_recipe, "--format", "json"))


def test_a_twin_of_a_baseline_is_still_a_newcomer(cli, recipe):
    text = cli("run", recipe, "--set", "optimizers.twin={like: adamw}").out
    assert text.startswith("twin ranks joint 2nd of 4")


def test_a_newcomer_that_diverges_is_told_so(cli, recipe):
    text = cli("run", recipe, "--set", "optimizers.wild={type: sgd, learning_rate: 1e30}").out
    assert "it diverged on narrow and wide" in " ".join(text.split())


def test_baselines_of_another_workload_are_not_used(cli, recipe, tmp_path):
    outcome = cli("run", recipe, "--set", "train.steps=10", "--only", "sgd", "--format", "json")
    assert "can be reused" in outcome.err and outcome.trained == 10
    assert outcome.json["across"]["ranking"] == []


def test_a_rerun_baseline_stays_in_the_ranking_with_runs_of_its_own(cli, real_recipe, tmp_path):
    cli("run", real_recipe)
    ranking = cli("run", real_recipe, "--rerun", "--only", "sgd", "--format", "json").json["across"]
    assert [x["optimizer"] for x in ranking["ranking"] if x["shipped"]] == ["quick", "adamw", "sgd"]
    study = json.loads((tmp_path / "results/study/study.json").read_text())
    entries = study["workloads"]["narrow"]["optimizers"]
    assert (entries["sgd"]["shipped_seeds"], entries["sgd"]["retrained"]) == (0, None)
    assert entries["adamw"]["shipped_seeds"] == 5


@pytest.mark.parametrize(
    ("path", "complaint"),
    [("missing", "there is no study"), ("results/study", "is this study"), (".", "several")],
)
def test_a_wrong_folder_of_baselines_is_refused(cli, recipe, tmp_path, path, complaint):
    shutil.copytree(tmp_path / "shipped", tmp_path / "results/study")
    shutil.copytree(tmp_path / "shipped", tmp_path / "another")
    assert complaint in cli("run", recipe, "--set", f"tuned_baselines={path}", status=2).err


def test_another_study_keeps_its_own_table_beside_the_ranking(cli, recipe, tmp_path):
    cli("run", recipe)
    rivals = {label: RECIPE["optimizers"][label] for label in ("adamw", "sgd")}
    cli("run", write_recipe(tmp_path, "other", optimizers=rivals, train={"steps": 10}, seeds=2))
    text = " ".join(cli("compare").out.split())
    assert text.startswith("These are 3 tuned baselines over 2 workloads, and quick ranks first.")
    assert "other (2 seeds, no tuning) Against adamw" in text and "Over 3 workloads" in text


def test_an_optimizer_that_lacks_a_workload_has_no_rank(cli, recipe):
    wide_only = "workloads.wide.optimizers={new: {type: rmsprop, learning_rate: 0.03}}"
    across = cli("run", recipe, "--set", wide_only, "--format", "json").json["across"]
    ranks = {entry["optimizer"]: entry["rank"] for entry in across["ranking"]}
    assert ranks == {"quick": 1, "adamw": 2, "sgd": 3, "new": None}
    assert across["summary"].startswith("new has no rank")
