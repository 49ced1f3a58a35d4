"""Each figure's CSV, held against the stored tables and the logs by other means."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from analysis import made_up
from analysis.studies import NOISE, OptimizerInfo, bowl, optbench, sound, study
from report.shared import SCRIPT
from scipy import stats


def data(folder, name):
    return pd.read_csv(folder / f"report/{name}.data.csv")


def stored(folder, phase):
    runs = pd.read_parquet(folder / "runs.parquet").query("phase == @phase")
    metrics = pd.read_parquet(folder / "metrics.parquet")
    return metrics.merge(runs[["run_id", "status", "hyperparameters"]], on="run_id")


@pytest.mark.parametrize(("name", "metric"), [("curves", "val_loss"), ("diagnostics", "grad_norm")])
def test_curves(folder, name, metric):
    table, finals = data(folder, name).query("metric == @metric"), stored(folder, "final")
    finals = finals.dropna(subset=metric)
    steps = finals.query("status == 'finished'").groupby(["optimizer", "step"])
    expected = steps[metric].agg(["mean", "min", "max"]).join(steps.train_seconds.mean())
    means = table.query("mark == 'mean'").set_index(["optimizer", "step"]).sort_index()
    assert list(means.index) == list(expected.index)
    drawn = means[["value", "low", "high", "train_seconds"]].to_numpy()
    assert drawn == pytest.approx(expected.to_numpy(float), rel=1e-12)
    lost = finals.query("status == 'diverged'")[["optimizer", "seed", "step", metric]]
    drawn = table.query("mark == 'diverged'")[["optimizer", "seed", "step", "value"]]
    assert len(lost) and drawn.to_numpy().tolist() == lost.to_numpy().tolist()
    worst = finals.query("optimizer == 'adamw' and step == 100").val_loss.max()
    assert list(table.query("mark == 'target'").value) == pytest.approx(
        [worst] * (name == "curves")
    )


def test_differences(folder):
    last = stored(folder, "final").query("step == 100").groupby("optimizer").val_loss
    muon, adamw = (last.get_group(label).to_numpy(float) for label in ("muon", "adamw"))
    table = data(folder, "differences").set_index("optimizer")
    expected = (muon - adamw).mean(), *stats.ttest_rel(muon, adamw).confidence_interval()
    assert list(table.index) == ["muon", SCRIPT]
    assert list(table.loc["muon"]) == [*map(pytest.approx, expected), "better"]


def test_tuning_and_the_expected_best(folder):
    trials = stored(folder, "tune").drop_duplicates("run_id", keep="last")
    table = data(folder, "tuning")
    assert list(zip(table.optimizer, table.trial, strict=True)) == list(
        zip(trials.optimizer, trials.trial, strict=True)
    )
    assert list(table.setting) == pytest.approx(
        [json.loads(x)["learning_rate"] for x in trials.hyperparameters]
    )
    np.testing.assert_allclose(table.value, trials.val_loss.to_numpy(float))
    assert list(table.diverged) == list(trials.status == "diverged")
    assert set(table.index[table.selected]) == set(table.groupby("optimizer").value.idxmin())
    values = trials.query("optimizer == 'muon'").val_loss
    best = data(folder, "expected_best").query("optimizer == 'muon'").set_index("trials")
    for n in (1, 3, 8):
        expected = np.mean([min(own) for own in itertools.combinations(values, n)])
        assert best.expected_best[n] == pytest.approx(expected)


def test_the_figures_across_workloads(cli, drawn, unpainted, tmp_path):
    random = np.random.default_rng(0)
    ladder = made_up.ladder({"new": [1.3, 1.1]}, random, 3, 1e-5, (10**7, 10**8), (5, 10, 20, 40))
    sweeps = made_up.sweeps({"adamw": 1, "new": 0}, widths=(32, 512))
    batches = made_up.batches({"adamw": 30, "new": 60}, random, 3, 1e-3, sizes=(8, 32, 128))
    for log in (ladder, sweeps, batches):
        log.to_csv("log.csv", index=False)
        cli("compare", "log.csv", "--out", "report", "--format", "json")
        if log is ladder:
            overall, sizes = data(tmp_path, "overall"), data(tmp_path, "sizes")
            budgets = data(tmp_path, "1_1e_07x5_budgets").query("mark == 'mean'")
        elif log is sweeps:
            transfer = data(tmp_path, "transfer")

    means = ladder.groupby(["workload", "optimizer"]).val_loss.mean()
    ranks = overall.dropna().set_index(["workload", "optimizer"])["rank"]
    assert dict(ranks) == dict(means.groupby("workload").rank())
    assert list(overall[overall.workload.isna()]["rank"]) == [1, 2]
    assert list(sizes.query("mark == 'speedup'").speedup) == pytest.approx([1.3, 1.1], rel=0.01)
    small = ladder.query("parameters == 1e7").groupby(["optimizer", "step"]).val_loss
    expected = small.agg(["mean", "std"]).reset_index(1).to_numpy()
    assert budgets[["steps", "value", "sd"]].to_numpy() == pytest.approx(expected)

    tried = transfer.query("mark == 'trial'").sort_values(
        ["parameters", "optimizer"], kind="stable"
    )
    np.testing.assert_allclose(tried[["learning_rate", "value"]], sweeps[["lr", "val_loss"]])

    critical = data(tmp_path, "critical_batch")
    seeds = critical.query("mark == 'seed'")[["optimizer", "batch_size", "steps"]]
    logged = batches[["optimizer", "batch_size", "step"]]
    assert sorted(seeds.to_numpy().tolist()) == sorted(logged.to_numpy().tolist())
    assert list(critical.query("mark == 'critical'").batch_size) == pytest.approx(
        [30, 60], rel=0.02
    )


def test_a_log_beside_its_report_is_kept_and_stays_the_only_log(cli, drawn, unpainted, tmp_path):
    log = "optimizer,seed,step,val_loss\na,0,1,3\na,0,2,2\n"
    (tmp_path / "curves.csv").write_text(log)
    first = cli("compare", tmp_path, "--out", tmp_path, "--format", "json").out
    assert (tmp_path / "curves.data.csv").exists()
    assert (tmp_path / "curves.csv").read_text() == log
    assert cli("compare", tmp_path, "--format", "json").out == first


@pytest.mark.parametrize("baseline", ["adamw", "muon"])
def test_a_pytorch_class_is_drawn_on_the_built_in_clock(tmp_path, unpainted, baseline):
    muon = OptimizerInfo(1.8 + NOISE, run={"step_seconds": 0.02}, described={"type": "muon"})
    costs = {"step_seconds": 0.06, "bridge_step_seconds": 0.04}
    theirs = OptimizerInfo(1.9 + NOISE, run=costs, described={"type": "torch.optim:Adamax"})
    study(sound(muon=muon, theirs=theirs), tmp_path)
    text = optbench("compare", tmp_path, "--baseline", baseline)[1]
    ends = data(tmp_path, "curves").groupby("optimizer").train_seconds.max()
    # Its step is 1.5 times that of PyTorch's AdamW, and 100 steps of ours take a second.
    assert ends.to_dict() == pytest.approx({"adamw": 1, "muon": 2, "theirs": 1.5})
    assert "60 (PyTorch)" in text


def test_a_setting_that_a_short_search_never_varied_has_no_panel(tmp_path, unpainted):
    trials = [(settings | {"b1": 0.9}, loss) for settings, loss in bowl()]
    space = {"learning_rate": {"auto": [1e-3]}, "b1": {"auto": [0.9]}}
    short = OptimizerInfo(2 + NOISE, trials, space, described={"method": "adaptive"})
    study({"adamw": short}, tmp_path)
    optbench("compare", tmp_path)
    assert set(data(tmp_path, "tuning").hyperparameter) == {"learning_rate"}
