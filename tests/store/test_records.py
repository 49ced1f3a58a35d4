"""The typed files: they keep each release's format, and a wrong shape counts as damage."""

import json

import numpy as np
import pytest
from promises.surface import HERE

from optbench.store.arrays import load_arrays, save_arrays
from optbench.store.atomic import DamagedFileError, read_sealed, write_sealed
from optbench.store.description import Index, StudyDescription
from optbench.store.records import Record, StepCost, Version


@pytest.mark.parametrize("study", ["format_1", "interrupted_1", "format_2", "interrupted_2"])
def test_each_releases_files_lose_nothing_through_their_types(study):
    folder = HERE / study
    files = [(Record, path) for path in folder.glob("runs/*/record.json")]
    for model, path in [*files, (Index, folder / "runs/index.json")]:
        assert model.read(path).dump() == read_sealed(path)
    stored = read_sealed(folder / "study.json")
    del stored["tables"]
    assert json.dumps(StudyDescription.read(folder / "study.json").dump()) == json.dumps(stored)
    for cost in (read_sealed(folder / "runs/costs.json") or {}).values():
        assert StepCost(**cost).dump() == cost


def test_a_resumed_runs_versions_and_devices_are_lists():
    lines = {"device": "A CPU, 2 cores then H100", "versions": "jax 0.10.2, flax 0.1, jax 0.12.1"}
    record = Record(status="finished", steps=1, metrics=[], **lines)
    assert record.device == ["A CPU, 2 cores", "H100"]
    assert record.versions[::2] == [Version("jax", "0.10.2"), Version("jax", "0.12.1")]
    assert record.dump(include=set(lines)) == lines


def test_a_sealed_file_of_the_wrong_shape_is_damaged(tmp_path):
    index = read_sealed(HERE / "format_1/runs/index.json")
    index["plan"][0]["run_id"] = "../elsewhere"
    for model, content in ((Record, {"status": "done"}), (Index, index)):
        write_sealed(tmp_path / "file.json", content)
        with pytest.raises(DamagedFileError):
            model.read(tmp_path / "file.json")


def test_no_flipped_bit_changes_an_archive_unnoticed(tmp_path):
    path, weights = tmp_path / "state.npz", np.arange(6, dtype="f")
    save_arrays(path, {"w": weights}, {"step": 3})
    whole, noticed = path.read_bytes(), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            arrays, note = load_arrays(path)
        except DamagedFileError:
            noticed += 1
        else:
            assert arrays["w"].tobytes() == weights.tobytes() and note == {"step": 3}
    assert noticed > len(whole) / 2
