"""Token files in several shards, with or without llm.c's header."""

import os

import numpy as np
import psutil
import pytest
from support import write_recipe

from optbench.common.errors import InputError
from optbench.data.batches import ORDERS, Batches
from optbench.data.text import token_files
from optbench.data.text.token_files import tokens

IDS = np.random.default_rng(0).integers(1, 50_000, 3000)


def stored(ids, dtype="uint16", header=True):
    """A file as llm.c's `write_datafile` lays it out."""
    head = np.zeros(256 * header, "<i4")
    if header:
        head[:3] = *{"uint16": (20240520, 1), "uint32": (20240801, 7)}[dtype], len(ids)
    return head.tobytes() + np.array(ids, dtype).tobytes()


@pytest.fixture
def load(tmp_path):
    def load(shards, val=None, name="train", **settings):
        for number, content in enumerate(shards):
            (tmp_path / f"{name}_{number:04}.bin").write_bytes(content)
        (tmp_path / "val.bin").write_bytes(val or stored(IDS[:99]))
        paths = {"train": tmp_path / f"{name}_*.bin", "val": tmp_path / "val.bin"}
        return tokens(**paths | {"vocab_size": 50_000, "context": 8} | settings)

    return load


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_shards_are_their_concatenation(load, dtype, header):
    whole = load([stored(IDS, dtype, False)], stored(IDS[:99], dtype, False), "one", dtype=dtype)
    parts = np.split(IDS, [5, 6, 9, 1000, 1008, 2999] + [2999] * header)
    data = load(
        [stored(part, dtype, header) for part in parts],
        stored(IDS[:99], dtype, header),
        **{} if header else {"dtype": dtype},
    )
    assert data.fingerprint == whole.fingerprint
    np.testing.assert_array_equal(np.asarray(data.train.tokens), IDS.astype(dtype), strict=True)
    assert data.train.tokens.nbytes == whole.train.tokens.nbytes
    x, y = data.train.take_at(offsets := np.arange(len(IDS) - 8))
    np.testing.assert_array_equal(x, IDS[offsets[:, None] + np.arange(8)])
    np.testing.assert_array_equal(y, IDS[offsets[:, None] + np.arange(1, 9)])
    for order in ORDERS:
        both = (Batches(d, batch_size=7, order=order, seed=1).steps(3, 60) for d in (data, whole))
        np.testing.assert_array_equal(*both, strict=True)


@pytest.mark.skipif(os.name != "posix", reason="counts file descriptors")
def test_a_thousand_shards_need_few_file_handles(load):
    before = psutil.Process().num_fds()
    data = load([stored(part) for part in np.split(IDS, 1000)])
    x, _ = data.train.take(np.arange(len(data.train)))
    assert x.ravel().tolist() == IDS[: x.size].tolist()
    assert psutil.Process().num_fds() < before + 100


def test_a_shard_that_changes_during_a_run_is_noticed(load, tmp_path):
    data = load([stored(IDS[:500]), stored(IDS[500:])])
    (tmp_path / "train_0001.bin").write_bytes(stored(IDS))
    with pytest.raises(InputError, match="changed while it was in use"):
        data.train.take(np.array([200]))


def test_a_test_split_counts_in_the_id(load, tmp_path):
    (tmp_path / "test.bin").write_bytes(stored(IDS[100:200]))
    data = load([stored(IDS)], test=tmp_path / "test.bin")
    assert data.test.tokens.tolist() == IDS[100:200].tolist()
    assert data.fingerprint != load([]).fingerprint


def test_a_pattern_that_takes_in_the_validation_file_is_refused(cli, tmp_path):
    (tmp_path / "a.bin").write_bytes(stored(IDS))
    (tmp_path / "val.bin").write_bytes(stored(IDS[:99]))
    data = {"type": "tokens", "train": "*.bin", "val": "val.bin", "vocab_size": 60000}
    error = cli("run", write_recipe(tmp_path, data=data, model="gpt"), status=2).err
    assert "val.bin: is in both `train` and `val`" in error


def test_a_validation_shard_among_the_training_shards_gets_a_caution(load, caplog):
    load([stored(IDS[99:]), stored([])])
    assert caplog.text == ""
    load([stored(IDS[99:]), stored(IDS[:99], header=False)])
    assert "train_0001.bin, so it is not held out" in caplog.text


@pytest.mark.parametrize(
    ("val", "settings", "message"),
    [
        (stored(IDS)[:-2], {}, "val.bin: is truncated: its header promises 3,000 uint16 tokens"),
        (stored(IDS)[:1024], {}, "is truncated"),
        (stored(IDS)[:6], {}, "ends within llm.c's header"),
        (stored(IDS) * 2, {}, "is too long"),
        (stored(IDS, header=False)[:-1], {}, "truncated or of another type"),
        (stored(IDS).replace(b"\1\0\0\0", b"\2\0\0\0", 1), {}, "version 2"),
        (stored(IDS, "uint32"), {}, "says uint32, but the header of .*train_0000.bin says uint16"),
        (stored(IDS), {"dtype": "uint32"}, "says uint16, but `dtype` is uint32"),
        (stored(IDS[:8]), {}, "validation split has 8 tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_last_file_is_refused_before_any_is_scanned(
    load, monkeypatch, val, settings, message
):
    monkeypatch.delattr(token_files, "_scan")
    with pytest.raises(InputError, match=message):
        load([stored(IDS), stored(IDS)], val, **settings)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "is empty"), (stored([50_000]), "has tokens from 50,000")]
)
def test_the_bad_shard_is_named(load, content, message):
    with pytest.raises(InputError, match=f"train_0001.bin: {message}"):
        load([stored(IDS), content, stored(IDS)])


def test_the_command_tells_a_stated_dtype_from_the_default(cli, tmp_path):
    (tmp_path / "a.bin").write_bytes(stored(IDS % 50, "uint32"))
    data = {"type": "tokens", "train": "a.bin", "val": "a.bin", "vocab_size": 50}
    recipe = write_recipe(tmp_path, data=data, model={"type": "gpt", "layers": 1, "width": 8})
    cli("run", recipe, "--dry-run")
    assert "`dtype` is uint16" in cli("run", recipe, "--set", "data.dtype=uint16", status=2).err
    assert "dtype: uint16" in cli("list").out
