"""What users' programs and stored results rely on."""

import os

import pytest
from promises import run_ids, surface
from promises.surface import pinned

from optbench.store.ids import NUMERICS_VERSION

CHANGED = "a built-in's numbers changed, so its stored runs would be pooled with unlike ones"


def test_no_public_name_is_lost():
    today = surface.public_names()
    for group, names in pinned("surface").items():
        assert set(names) <= set(today[group]), f"a promise is broken in `{group}`"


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
