"""What users' programs and stored results rely on."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from promises import run_ids, surface
from promises.surface import HERE, pinned
from support import numbers, table

import optbench
from optbench.store.ids import NUMERICS_VERSION

CHANGED = "a built-in's numbers changed, so its stored runs would be pooled with unlike ones"


def test_no_public_name_is_lost_or_added_unawares():
    today = surface.public_names()
    for group, names in pinned("surface").items():
        assert set(names) <= set(today[group]), f"a promise is broken in `{group}`"
    added = {g: set(names) - set(pinned("surface").get(g, [])) for g, names in today.items()}
    assert not any(added.values()), "if these are meant to be public, run tests/promises/pin.py"


@pytest.mark.parametrize("name", surface.CASES)
def test_a_built_in_keeps_its_numbers(tmp_path, name):
    expected = pinned("numerics")[f"{NUMERICS_VERSION}: {name}"]
    assert surface.measure(tmp_path, name) == pytest.approx(expected, rel=1e-4), CHANGED


def test_a_seed_keeps_its_batches():
    assert surface.batch_digests() == pinned("numerics")[f"{NUMERICS_VERSION}: batches"], CHANGED


@pytest.mark.parametrize("case", run_ids.CASES)
def test_settings_keep_their_ids(tmp_path, monkeypatch, case):
    if case in run_ids.NEED_DATA:
        if not os.environ.get("OPTBENCH_TEST_DATA"):
            pytest.skip("needs OPTBENCH_TEST_DATA")
        monkeypatch.setenv("OPTBENCH_DATA", os.environ["OPTBENCH_TEST_DATA"])
    assert run_ids.ids(tmp_path, case) == pinned("run_ids")[case], "stored runs would be orphaned"


@pytest.mark.parametrize("name", surface.CHECKPOINTS)
def test_a_checkpoint_keeps_its_layout(tmp_path, name):
    expected = pinned("checkpoints")[name]
    assert surface.checkpoint_layout(tmp_path, name) == expected, "stored runs would start again"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(HERE / "format_1", tmp_path / "results" / "format_1")


def test_a_study_of_format_1_opens_whole_and_compares(cli, stored):
    results = optbench.load_results(stored)
    pd.testing.assert_frame_equal(results.metrics, pd.read_parquet(stored / "metrics.parquet"))
    assert results.runs.status.value_counts().to_dict() == {"finished": 7, "diverged": 1}
    assert optbench.load_params(results, "sgd")["head"]["kernel"].shape == (64, 10)
    outcome = cli("compare", stored, "--format", "json")
    finals = results.metrics.query("phase == 'final' and step == 10").groupby("optimizer").val_loss
    means = {row["optimizer"]: row["mean"] for row in outcome.json["workloads"][0]["rows"]}
    assert means == pytest.approx(finals.mean().to_dict()) and "damaged" not in outcome.err
    (stored / "metrics.parquet").unlink()
    pd.testing.assert_frame_equal(optbench.load_results(stored).metrics, results.metrics)


def test_its_runs_are_reused(cli, stored):
    before = optbench.load_results(stored)
    assert cli("run", HERE / "format_1.yaml").trained == 0
    after = optbench.load_results(stored)
    pd.testing.assert_frame_equal(after.runs[before.runs.columns], before.runs)
    assert after.runs.drop(columns=before.runs.columns).isna().all(axis=None)
    pd.testing.assert_frame_equal(after.metrics, before.metrics)


def test_an_interrupted_study_of_format_1_resumes_to_the_numbers_of_an_unbroken_one(cli, tmp_path):
    study, recipe = "interrupted_1", HERE / "interrupted_1.yaml"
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
    for command in (["compare", stored], ["run", HERE / "format_1.yaml"]):
        assert "upgrade optbench" in cli(*command, status=2).err
    assert json.loads((stored / "study.json").read_text()) == {"format_version": 99}
