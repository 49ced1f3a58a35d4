"""A finished search keeps its trials and its winner, whatever today's search would choose."""

import shutil
import threading
from time import sleep

import pandas as pd
import pytest
from fake_backend import FACTS, FakeWorker
from support import ROOT, SHARED, table, write_recipe

import optbench
from optbench.backends.faults import SuspectedRefusal
from optbench.common.errors import OptbenchError
from optbench.store.atomic import read_sealed
from optbench.store.other_study import OtherStudy
from optbench.store.records import Record
from optbench.store.results import read_results
from optbench.study.plan import Plan
from optbench.study.search import adaptive, halton
from optbench.study.winners import finished_searches

RELEASED = ROOT / "tests/promises/format_2"
RECIPE = RELEASED.with_suffix(".yaml")
SHIPPED = ROOT / "recipes/baselines/suite"


@pytest.fixture
def change_the_search(monkeypatch):
    """Afterwards `adaptive` tries only its starting values, and `halton` goes backwards."""
    in_order = halton.search

    def only_the_start(axes, starts, cap, seed, loss, earlier=(), guide=None):
        return in_order([{axis.key: 0.987 * axis.start for axis in axes}], loss)

    def change():
        monkeypatch.setattr(adaptive, "search", only_the_start)
        monkeypatch.setattr(halton, "search", lambda points, loss: in_order(points[::-1], loss))

    return change


def records_of(study):
    return {run_id: study.trainings(run_id)[-1][0] for run_id in study.result_hashes}


def kept_labels(overrides=(), anew=(), change_records=None):
    study = OtherStudy(read_results(RELEASED))
    records = records_of(study)
    if change_records:
        change_records(records)
    plan = Plan(optbench.load_recipe(RECIPE, overrides))
    return {label for (_, label), _ in finished_searches(plan, [study], records.get, anew)}


def test_a_released_study_and_its_rewrite_read_the_same(cli, tmp_path, change_the_search):
    folder = shutil.copytree(RELEASED, tmp_path / "results/format_2")
    before = optbench.load_results(folder).runs
    printed = cli("run", RECIPE, "--results", "today", "--reuse", RELEASED).out
    change_the_search()
    for _ in range(2):  # first by migration, and then from the winners that this has stored
        again = cli("run", RECIPE)
        assert again.trained == 0 and again.out == printed
        pd.testing.assert_frame_equal(optbench.load_results(folder).runs[before.columns], before)
    stored = read_sealed(folder / "study.json")["workloads"]["format_2"]["optimizers"]
    assert stored["mine"]["winners"] == [
        {"repeat": 0, "trial": 0, "converged": None, "protocol": 1}
    ]
    assert [winner["converged"] for winner in stored["sgd"]["winners"]] == [False]

    (folder / "runs.parquet").unlink()  # the index has the winners too
    assert cli("run", RECIPE).out == printed


def test_three_shared_files_pass_on_their_winners(cli, tmp_path, change_the_search):
    (tmp_path / "sent").mkdir()
    for name in SHARED:
        shutil.copy(RELEASED / name, tmp_path / "sent")
    change_the_search()
    assert cli("run", RECIPE, "--set", "name=mine", "--reuse", "sent").trained == 0
    ours, theirs = (optbench.load_results(path).runs for path in ("results/mine", "sent"))
    assert list(ours.run_id) == list(theirs.run_id)


def test_more_trials_search_afresh_and_delete_none_that_was_stored(cli, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "results/format_2")
    stored = set((folder / "runs").iterdir())
    assert cli("run", RECIPE, "--set", "tune.trials=17").trained > 1
    assert stored < set((folder / "runs").iterdir())
    assert cli("run", RECIPE).trained <= 17


@pytest.mark.parametrize(
    ("override", "kept"),
    [
        ("seeds=3", {"sgd", "mine"}),
        ("tune.repeats=2", {"sgd", "mine"}),
        ("tune.trials=17", set()),
        ("tune.start_trials=3", set()),
        ("tune.seed=1", set()),
        ("metric=val_accuracy", set()),
        ("train.steps=11", set()),
        ("optimizers.sgd.momentum=0.5", {"mine"}),
        ("optimizers.sgd.weight_decay=auto", {"mine"}),
        ("optimizers.mine.learning_rate={grid: [0.1, 1.0e+38, 1.0]}", {"sgd"}),
    ],
)
def test_only_the_same_search_is_kept(override, kept):
    assert kept_labels([override]) == kept


@pytest.mark.parametrize(
    "record",
    [None, Record.failure("crashed"), Record(status="diverged", steps=1, metrics=[])],
    ids=["out of date", "failed", "trained again"],
)
def test_a_search_is_kept_only_while_each_trial_counts(record):
    last_trial = read_results(RELEASED).runs.query("trial == 15 and phase == 'tune'").run_id.item()
    assert kept_labels(change_records=lambda found: found.update({last_trial: record})) == {"mine"}


def test_a_rerun_keeps_no_search():
    assert kept_labels(anew={"sgd"}) == {"mine"}


def test_an_interrupted_study_of_an_earlier_release_has_no_winners():
    study = optbench.load_results(ROOT / "tests/promises/interrupted_2").description
    optimizers = study.workloads["interrupted_2"].optimizers
    assert optimizers["adamw"].winners == optimizers["sophia_h"].winners == []


def winning(folder, results="results"):
    finals = table(folder, "runs", results=results).query("phase == 'final'")
    return list(zip(finals.workload, finals.optimizer, finals.hyperparameters, strict=True))


def spoil_trials_at(monkeypatch, rate, record):
    usual = FakeWorker.record

    def spoilt(self, spec, control):
        if spec.phase == "tune" and spec.optimizer.learning_rate == rate:
            return record
        return usual(self, spec, control)

    monkeypatch.setattr(FakeWorker, "record", spoilt)


GRID = {"type": "adamw", "learning_rate": {"grid": [1e-4, 1e-2]}}


@pytest.mark.usefixtures("fake")
def test_no_winner_is_stored_while_a_failed_trial_may_yet_win(cli, tmp_path, monkeypatch):
    def stored():
        study = read_sealed(tmp_path / "results/study/study.json")
        return [x["trial"] for x in study["workloads"]["study"]["optimizers"]["a"]["winners"]]

    recipe = write_recipe(tmp_path, optimizers={"a": GRID})
    with monkeypatch.context() as patch:
        spoil_trials_at(patch, 1e-2, Record.failure("out of memory"))
        cli("run", recipe, status=1)
    assert stored() == []
    cli("run", recipe)
    assert stored() == [1]


@pytest.mark.usefixtures("fake")
def test_a_winner_goes_when_another_label_trains_its_trials_again(cli, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, optimizers={"b": GRID, "a": GRID})
    cli("run", recipe)
    assert all("0.01" in settings for *_, settings in winning(tmp_path))
    rows = [{"step": 0, "examples": 0, "wall_seconds": 0.0, "val_loss": None}]
    spoil_trials_at(monkeypatch, 1e-2, Record(status="diverged", steps=0, metrics=rows, **FACTS))
    cli("run", recipe, "--rerun", "--only", "a")
    cli("run", recipe)
    assert [("0.0001" in settings) for *_, settings in winning(tmp_path)] == [True, True]


@pytest.mark.usefixtures("fake")
def test_a_search_goes_with_the_one_from_whose_winner_it_started(cli, tmp_path):
    def ladder(steps):
        big = {"train": {"steps": 50}, "warm_start": ["small"]}
        return write_recipe(
            tmp_path,
            optimizers={"adamw": {"learning_rate": "auto"}},
            workloads={"small": {"train": {"steps": steps}}, "big": big},
        )

    cli("run", ladder(20))
    before = winning(tmp_path)
    cli("run", ladder(30))
    cli("run", ladder(30), "--results", "fresh")
    assert winning(tmp_path) == winning(tmp_path, "fresh") and winning(tmp_path)[1] != before[1]


@pytest.mark.usefixtures("fake")
def test_another_runs_error_is_shown_although_a_trial_is_being_tried(cli, tmp_path, monkeypatch):
    trying, usual = threading.Event(), FakeWorker.record

    def record(self, spec, control):
        if spec.label == "sgd":
            assert trying.wait(60)
            raise OptbenchError("the real error")
        if spec.optimizer.learning_rate == 1e-2:
            return SuspectedRefusal.failure("refused")
        return usual(self, spec, control)

    def time(self, job, lane, control):
        trying.set()
        while not control.stopping:
            sleep(0.01)

    monkeypatch.setattr(FakeWorker, "record", record)
    monkeypatch.setattr(FakeWorker, "time", time)
    recipe = write_recipe(tmp_path, optimizers={"a": GRID, "sgd": {"learning_rate": 0.1}})
    assert "the real error" in cli("run", recipe, status=1).err


@pytest.mark.slow
def test_the_suite_asks_for_its_shipped_runs_under_another_search(change_the_search):
    change_the_search()
    shipped = read_results(SHIPPED)
    study = OtherStudy(shipped)
    records = records_of(study)
    plan = Plan(optbench.load_recipe("suite"))
    assert not {spec.run_id for spec in plan.runs(records.get)} & records.keys()
    plan.searches.keep_finished(finished_searches(plan, [study], records.get))
    planned = [(x.run_id, x.workload, x.label, x.trial) for x in plan.runs(records.get)]
    columns = shipped.runs[["run_id", "workload", "optimizer", "trial"]]
    assert planned == list(columns.itertuples(index=False, name=None))
