"""Logs that the tools themselves wrote, against the values that they themselves report."""

import json
from pathlib import Path

import pytest
from logs.reading import only

WRITTEN = Path(__file__).parent / "written"
REPORTED = json.loads((WRITTEN / "reported.json").read_text())


@pytest.mark.parametrize("tool", REPORTED)
def test_the_table_has_the_values_that_the_tool_reports(tool):
    workload, runs = only(WRITTEN / tool), REPORTED[tool]["runs"]
    assert workload["metric"].endswith(REPORTED[tool]["metric"])
    assert list(workload["rows"]) == ["adamw", "sgd"]
    for label, row in workload["rows"].items():
        a, b = (run["value"] for run in runs[label].values())
        assert (row["seeds"], row["unfinished"], row["diverged"]) == (2, 0, 0)
        assert (row["mean"], row["sd"]) == pytest.approx(
            ((a + b) / 2, abs(a - b) / 2**0.5), abs=1e-7
        )
    assert workload["rows"]["sgd"]["test"] == "paired"
    assert set(workload["codes"]) <= {"assumed", "few_seeds", "ranking_flip"}


@pytest.mark.parametrize("tool", ["lightning", "lightning_tensorboard"])
def test_a_run_that_was_resumed_in_a_new_folder_is_one_run(tool):
    assert "Read 4 runs" in (said := only(WRITTEN / tool)["said"])
    assert "version_1 + sgd/version_2" in said or "version_3 + version_4" in said


def test_checkpoints_that_are_named_are_the_ones_read():
    rows = only(*sorted(WRITTEN.glob("transformers/*/checkpoint-8")))["rows"].values()
    assert [(row["seeds"], row["steps"]) for row in rows] == [(2, 8), (2, 8)]
