"""What any release stored opens whole, is reused, and resumes.

Each folder beside this file was written by a release itself: `*_1` by the first, and `*_2` by the
second (922efa8). Never write one again with later code.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import numbers, table

import optbench

HERE = Path(__file__).parent
STATUSES = {
    "format_1": {"finished": 7, "diverged": 1},
    "format_2": {"finished": 21, "diverged": 1},
}


@pytest.fixture(params=STATUSES)
def stored(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / "results" / request.param)


def test_a_finished_study_opens_whole_and_compares(cli, stored):
    results = optbench.load_results(stored)
    pd.testing.assert_frame_equal(results.metrics, pd.read_parquet(stored / "metrics.parquet"))
    assert results.runs.status.value_counts().to_dict() == STATUSES[stored.name]
    assert optbench.load_params(results, "sgd")["head"]["kernel"].shape == (64, 10)
    outcome = cli("compare", stored, "--format", "json")
    finals = results.metrics.query("phase == 'final' and step == 10").groupby("optimizer").val_loss
    means = {row["optimizer"]: row["mean"] for row in outcome.json["workloads"][0]["rows"]}
    assert means == pytest.approx(finals.mean().to_dict()) and "damaged" not in outcome.err
    (stored / "metrics.parquet").unlink()
    pd.testing.assert_frame_equal(optbench.load_results(stored).metrics, results.metrics)


def test_its_runs_are_reused(cli, stored):
    before = optbench.load_results(stored)
    assert cli("run", HERE / f"{stored.name}.yaml").trained == 0
    after = optbench.load_results(stored)
    pd.testing.assert_frame_equal(after.runs[before.runs.columns], before.runs)
    assert after.runs.drop(columns=before.runs.columns).isna().all(axis=None)
    pd.testing.assert_frame_equal(after.metrics, before.metrics)


@pytest.mark.parametrize("study", ["interrupted_1", "interrupted_2"])
def test_an_interrupted_study_resumes_to_the_numbers_of_an_unbroken_one(cli, tmp_path, study):
    recipe = HERE / f"{study}.yaml"
    before = optbench.load_results(shutil.copytree(HERE / study, tmp_path / "results" / study))
    (stopped,) = before.runs.query("status == 'unfinished' and steps > 0").run_id
    resumed = cli("run", recipe)
    assert resumed.trained == (before.runs.status == "unfinished").sum()
    assert "again" not in resumed.err
    # A run that had started again would have another clock's readings.
    old, new = (m[m.run_id == stopped] for m in (before.metrics, table(tmp_path, study=study)))
    assert list(new.wall_seconds[: len(old)]) == list(old.wall_seconds) and len(new) > len(old) > 1
    cli("run", recipe, "--results", "unbroken")
    ours, unbroken = (numbers(tmp_path, folder, study) for folder in ("results", "unbroken"))
    # The checkpoint was made on another processor, whose rounding may differ from this one's.
    pd.testing.assert_frame_equal(ours, unbroken, rtol=1e-4)
    a, b = (optbench.load_params(tmp_path / f / study, "sophia_h") for f in ("results", "unbroken"))
    np.testing.assert_allclose(a["head"]["kernel"], b["head"]["kernel"], atol=1e-5)


def test_a_newer_format_is_refused_and_left_alone(cli, stored):
    (stored / "study.json").write_text(json.dumps({"format_version": 99}))
    for command in (["compare", stored], ["run", HERE / f"{stored.name}.yaml"]):
        assert "upgrade optbench" in cli(*command, status=2).err
    assert json.loads((stored / "study.json").read_text()) == {"format_version": 99}
