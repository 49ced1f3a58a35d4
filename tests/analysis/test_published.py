"""The tables that AlgoPerf and DeepOBS published, from their logs, through the command line."""

import io
import os
from pathlib import Path

import pandas as pd
import pytest
from analysis.studies import optbench


def logs(name):
    if not os.environ.get("OPTBENCH_TEST_LOGS"):
        pytest.skip("OPTBENCH_TEST_LOGS does not name the folder of published logs")
    return Path(os.environ["OPTBENCH_TEST_LOGS"]) / name


def table(command, folder, targets, *renames):
    options = [part for rename in renames for part in ("--rename", rename)]
    arguments = [folder / "curves.csv", "--targets", folder / targets, *options]
    status, out, err = optbench(command, *arguments, "--format", "csv")
    assert status == 0, err
    return pd.read_csv(io.StringIO(out))


def test_all_algoperf_scores():
    folder = logs("algoperf_v05_external")
    renames = ("submission=optimizer", "study=seed", "time_s=train_seconds")
    ours = table("score", folder, "workloads.csv", *renames)
    published = pd.read_csv(folder / "expected.csv", dtype=str)
    assert len(published) == 11
    assert list(ours.optimizer) == list(published.submission)
    assert [f"{score:.4f}" for score in ours.score] == list(published.score)


def test_all_deepobs_cells():
    folder = logs("deepobs_p1_p4")
    ours = table("compare", folder, "problems.csv", "problem=workload", "epoch=step")
    ours = ours.set_index(["workload", "optimizer"])
    published = pd.read_csv(folder / "expected.csv", dtype=str)
    assert len(published) == 12
    for cell in published.itertuples():
        row = ours.loc[cell.problem, cell.optimizer]
        final = row["mean"] * (100 if cell.unit == "percent" else 1)
        assert (f"{final:.2f}", f"{row.mean_steps_to_target:.1f}") == (cell.final, cell.speed)
