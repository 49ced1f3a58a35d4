"""What users' programs and stored results rely on."""

import json
import shutil

import pandas as pd
import pytest
from promises import surface
from promises.surface import HERE, pinned

import optbench
from optbench.store.ids import NUMERICS_VERSION

RAISE = "a built-in's numbers changed: raise NUMERICS_VERSION, then run tests/promises/pin.py"


def test_no_public_name_is_lost_or_added_unawares():
    today = surface.public_names()
    for group, names in pinned("surface").items():
        assert set(names) <= set(today[group]), f"a promise is broken in `{group}`"
    added = {g: set(names) - set(pinned("surface").get(g, [])) for g, names in today.items()}
    assert not any(added.values()), "if these are meant to be public, run tests/promises/pin.py"


@pytest.mark.parametrize("name", surface.CASES)
def test_numbers_change_only_with_the_numerics_version(tmp_path, name):
    expected = pinned("numerics")[f"{NUMERICS_VERSION}: {name}"]
    assert surface.measure(tmp_path, name) == pytest.approx(expected, rel=1e-4), RAISE


def test_batches_change_only_with_the_numerics_version():
    assert surface.batch_digests() == pinned("numerics")[f"{NUMERICS_VERSION}: batches"], RAISE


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


def test_its_runs_are_reused_while_the_numerics_version_stands(cli, stored):
    assert cli("run", HERE / "format_1.yaml").trained == (0 if NUMERICS_VERSION == 1 else 8)


def test_a_newer_format_is_refused_and_left_alone(cli, stored):
    (stored / "study.json").write_text(json.dumps({"format_version": 99}))
    for command in (["compare", stored], ["run", HERE / "format_1.yaml"]):
        assert "upgrade optbench" in cli(*command, status=2).err
    assert json.loads((stored / "study.json").read_text()) == {"format_version": 99}
