import os
import shutil

import numpy as np
import pytest

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError
from optbench.data.batches import Batches
from optbench.data.dataset import Dataset, TokenSplit
from optbench.data.text import token_files
from optbench.data.text.token_files import tokens


@pytest.fixture
def files(tmp_path):
    np.arange(1000, dtype="<u2").tofile(tmp_path / "train.bin")
    np.arange(50_000, 50_097, dtype="<u2").tofile(tmp_path / "val.bin")
    return {"train": tmp_path / "train.bin", "val": tmp_path / "val.bin", "vocab_size": 50_304}


def test_windows_are_adjacent_with_next_token_targets(files):
    data = tokens(**files, context=8)
    assert (len(data.train), len(data.val), data.num_classes) == (124, 12, 50_304)
    x, y = data.val.take(np.arange(12))
    expected = np.arange(50_000, 50_096, dtype=np.int32).reshape(12, 8)
    np.testing.assert_array_equal(x, expected, strict=True)
    np.testing.assert_array_equal(y, expected + 1, strict=True)


def test_the_fingerprint_follows_content_and_not_the_path(files, tmp_path):
    before = tokens(**files).fingerprint
    copy = shutil.copy(files["train"], tmp_path / "copy.bin")
    assert tokens(**files | {"train": copy}).fingerprint == before
    np.arange(1, 1001, dtype="<u2").tofile(copy)
    os.utime(copy, (1, 1))
    assert tokens(**files | {"train": copy}).fingerprint != before


def test_an_unchanged_file_is_not_scanned_again(files, monkeypatch):
    before = tokens(**files).fingerprint
    monkeypatch.delattr(token_files, "_scan")
    assert tokens(**files).fingerprint == before
    with pytest.raises(InputError, match="out of range"):
        tokens(**files | {"vocab_size": 1000})


def test_a_damaged_digest_is_named_and_rebuilt(files, caplog):
    before = tokens(**files).fingerprint
    entry = min(cache_folder("digests").iterdir())
    intact = entry.read_bytes()
    entry.write_bytes(intact[:100])
    assert tokens(**files).fingerprint == before
    assert f"{entry}: this cache entry is damaged" in caplog.text
    caplog.clear()
    assert (tokens(**files).fingerprint, caplog.text) == (before, "")
    for position in range(0, len(intact), 11):
        damaged = bytearray(intact)
        damaged[position] ^= 1
        entry.write_bytes(damaged)
        assert tokens(**files).fingerprint == before


def test_a_cache_that_cannot_be_written_only_costs_time(files, monkeypatch, caplog):
    before = tokens(**files).fingerprint
    # Permissions would not stop root; a folder below a file stops everyone.
    monkeypatch.setenv("OPTBENCH_CACHE", str(files["val"] / "cache"))
    assert tokens(**files).fingerprint == before
    assert "cannot write" in caplog.text and "set OPTBENCH_CACHE" in caplog.text


def test_offsets_beyond_32_bits(tmp_path):
    size = 2**32 + 2**20 + 1
    with open(tmp_path / "sparse.bin", "wb") as file:
        file.seek(size - 5)
        file.write(bytes([1, 2, 3, 4, 5]))
    split = TokenSplit(np.memmap(tmp_path / "sparse.bin", np.uint8, "r"), 4)
    x, y = split.take(np.array([len(split) - 1], np.int32))
    assert (x.tolist(), y.tolist()) == ([[1, 2, 3, 4]], [[2, 3, 4, 5]])
    (tmp_path / "sparse.bin").unlink()


@pytest.mark.parametrize("order", ["shuffle", "shuffle_once", "random"])
def test_batches_reach_all_of_a_huge_file_without_a_table(order):
    class Offsets(TokenSplit):
        def take_at(self, offsets):
            return offsets, offsets

    split = Offsets(np.broadcast_to(np.uint8(0), 2**40), 4)
    data = Dataset(train=split, val=split, test=None, num_classes=2, fingerprint="")
    offsets, _ = Batches(data, batch_size=100, order=order, seed=0).steps(2**33, 40)
    np.testing.assert_allclose(np.bincount(offsets.ravel() // 2**38), [1000] * 4, atol=110)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (b"", {}, "too short"),
        (b"\0" * 64, {}, "too short"),
        (b"\0" * 201, {}, "not a whole number of uint16"),
        (b"\x93NUMPY" + b"\0" * 200, {}, "tofile"),
        (np.full(99, 50_304, "<u2").tobytes(), {}, "to 50,304, out of range"),
        (np.full(99, -1, "<i4").tobytes(), {"dtype": "int32"}, "from -1"),
        (np.arange(99, dtype="<u2").tobytes() * 2, {"dtype": "uint32"}, "dtype: uint32"),
        (np.arange(99, dtype="<u4").tobytes(), {}, "every second token"),
        (b"\0" * 200, {"vocab_size": 1}, "`vocab_size` is 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(files, content, settings, message):
    files["train"].write_bytes(content)
    files["val"].write_bytes(content)
    with pytest.raises(InputError, match=message):
        tokens(**files | settings)
