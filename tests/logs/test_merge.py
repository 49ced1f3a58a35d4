import json

import pytest
from analysis.studies import NOISE, OptimizerInfo, answer, bowl, optbench, sound, study

from optbench.analysis.comparison import compare
from optbench.common.errors import InputError

ADAMW = OptimizerInfo(2 + NOISE, bowl())


def names(*sources):
    return [workload["name"] for workload in compare(*sources).to_dict()["workloads"]]


def test_a_run_counts_once_and_new_optimizers_join():
    later = study(
        {"adamw": ADAMW, "lion": OptimizerInfo(2.3 - NOISE, bowl(floor=2.3))}, name="later"
    )
    workload = answer(study(sound()), later)
    assert {label: row["seeds"] for label, row in workload["rows"].items()} == {
        "adamw": 5,
        "muon": 5,
        "lion": 5,
    }
    assert workload["rows"]["lion"]["delta"] == pytest.approx(0.3)
    assert workload["warnings"] == []


def test_more_seeds_of_the_same_winner_are_pooled():
    more = OptimizerInfo([2 + NOISE[4], 3.0], bowl(), seeds=[4, 5])
    row = answer(study({"adamw": ADAMW}), study({"adamw": more}))["rows"]["adamw"]
    assert (row["seeds"], row["mean"]) == (6, pytest.approx(13 / 6))


def test_an_ended_run_replaces_its_unfinished_copy():
    early = study({"adamw": OptimizerInfo([2 + NOISE[0], "unfinished"], bowl())})
    row = answer(early, study({"adamw": ADAMW}))["rows"]["adamw"]
    assert (row["seeds"], row["unfinished"]) == (5, 0)


def test_the_winners_of_two_budgets_are_never_pooled():
    larger = OptimizerInfo(1.5 + NOISE[:3], bowl(count=16), seeds=[7, 8, 9])
    workload = answer(study({"adamw": ADAMW}), study({"adamw": larger}))
    assert (workload["rows"]["adamw"]["seeds"], workload["rows"]["adamw"]["trials"]) == (3, 16)
    assert [warning["code"] for warning in workload["warnings"]] == ["mixed_conditions"]


def test_one_label_with_two_meanings_is_refused():
    with pytest.raises(InputError, match="`adamw` is defined differently"):
        compare(study(sound()), study({"adamw": OptimizerInfo(2 + NOISE, id="other")}))


def test_unlike_workloads_of_one_name_stay_apart():
    workloads = compare(study(sound()), study(sound(), id="other data")).to_dict()["workloads"]
    assert len({workload["name"] for workload in workloads}) == 2
    assert [workload["warnings"][0]["code"] for workload in workloads] == ["mixed_conditions"] * 2


def test_labels_and_workloads_that_share_runs_each_keep_them():
    twins = {"a": OptimizerInfo(2 + NOISE, id="x"), "b": OptimizerInfo(2 + NOISE, id="x")}
    results = study(None, budgets={"one": (100, twins), "two": (100, twins)})
    assert list(compare(results).to_frame().seeds) == [5, 5, 5, 5]
    assert names(results, study(None, budgets={"two": (100, twins)})) == ["one", "two"]


def test_no_path_compares_unrelated_studies_side_by_side(tmp_path, monkeypatch):
    study(sound(), tmp_path / "results/first")
    study({"adamw": OptimizerInfo(3 + NOISE, id="other")}, tmp_path / "results/second")
    study(sound(), tmp_path / "results/third", id="other data", name="third")
    monkeypatch.chdir(tmp_path)
    status, out, _ = optbench("compare", "--format", "json")
    workloads = json.loads(out)["workloads"]
    assert (status, [round(w["rows"][0]["mean"]) for w in workloads]) == (0, [2, 3, 2])


def test_the_order_of_stored_rows_does_not_matter():
    results = study(sound())
    shuffled = type(results)(
        results.runs, results.metrics.sample(frac=1, random_state=0), results.study
    )
    assert compare(shuffled).to_dict() == compare(results).to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "no study here"),
        (("missing",), "no such file or folder"),
        (("demo", "--baseline", "adamv"), "did you mean `adamw`?"),
        (("demo", "--metric", "val_los"), "did you mean `val_loss`?"),
        (("demo", "--goal", "up"), "write `min` or `max`"),
        (("demo", "--target", "nan"), "finite"),
        (("demo", "--rename", "epoch"), "THEIRS=OURS"),
    ],
)
def test_bad_usage_names_the_remedy(tmp_path, monkeypatch, arguments, message):
    study(sound(), tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    status, out, err = optbench("compare", *arguments)
    assert (status, out) == (2, "")
    assert message in err
