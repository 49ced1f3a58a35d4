"""CIFAR's files, and the downloads behind every named data set."""

import hashlib
import io
import shutil
import socket
import sys
import tarfile
from dataclasses import replace

import numpy as np
import pytest

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, StorageError
from optbench.data.images import cifar
from optbench.data.text import tiny_shakespeare as shakespeare

FOLDER = "cifar-10-batches-bin"


def records(seed, labels):
    pixels = np.random.default_rng(seed).integers(0, 256, (len(labels), 3072))
    return np.column_stack([labels, pixels]).astype(np.uint8).tobytes()


FILES = {name: records(seed, np.arange(10)) for seed, name in enumerate(cifar.CIFAR10.files)}
MEMBERS = {f"{FOLDER}/{name}": content for name, content in FILES.items()}


def pack(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def served(download, url, content):
    return replace(download, url=url, size=len(content), sha256=hashlib.sha256(content).hexdigest())


@pytest.fixture(autouse=True)
def publish(server, monkeypatch):
    """Points CIFAR-10 at the loopback server, and only then allows downloads."""

    def publish(content, url=server.url):
        server.files["/cifar.tar.gz"] = content
        download = served(cifar.CIFAR10.download, f"{url}/cifar.tar.gz", content)
        monkeypatch.setattr(cifar, "CIFAR10", replace(cifar.CIFAR10, download=download))

    publish(pack(MEMBERS))
    elsewhere = replace(cifar.CIFAR100.download, url=f"{server.url}/missing")
    monkeypatch.setattr(cifar, "CIFAR100", replace(cifar.CIFAR100, download=elsewhere))
    monkeypatch.delenv("OPTBENCH_OFFLINE")
    return publish


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / FOLDER).mkdir()
    for name, content in FILES.items():
        (tmp_path / FOLDER / name).write_bytes(content)
    monkeypatch.setenv("OPTBENCH_DATA", str(tmp_path))
    return tmp_path / FOLDER


def test_the_real_files(real_data, monkeypatch, caplog):
    monkeypatch.setenv("OPTBENCH_DATA", str(real_data))
    data = cifar.cifar10()
    assert [len(split) for split in (data.train, data.val, data.test)] == [18_000, 2_000, 5_000]
    np.testing.assert_allclose(data.mean / 255, [0.4916, 0.4817, 0.4455], atol=1e-3)
    np.testing.assert_allclose(data.std / 255, [0.2471, 0.2436, 0.2616], atol=1e-3)
    assert np.bincount(data.val.y).min() > 150
    assert "not the official" in caplog.text


def test_pixels_are_in_place_and_validation_comes_from_the_training_files(folder, server):
    data = cifar.cifar10(val_examples=10)
    assert (len(data.train), server.requests) == (40, [])
    files = {
        data.train: "data_batch_1.bin",
        data.val: "data_batch_5.bin",
        data.test: "test_batch.bin",
    }
    for split, name in files.items():
        (image,), (label,) = split.take(np.array([3]))
        record = FILES[name][3 * 3073 : 4 * 3073]
        assert label == record[0]
        for row, column, channel in [(0, 1, 0), (1, 0, 1), (30, 7, 2)]:
            assert image[row, column, channel] == record[1 + 1024 * channel + 32 * row + column]


def test_cifar100_uses_the_fine_labels(tmp_path, monkeypatch):
    (tmp_path / "cifar-100-binary").mkdir()
    labels = np.column_stack([np.full(20, 7), np.arange(60, 80)])
    for seed, name in enumerate(["train.bin", "test.bin"]):
        (tmp_path / "cifar-100-binary" / name).write_bytes(records(seed, labels))
    monkeypatch.setenv("OPTBENCH_DATA", str(tmp_path))
    data = cifar.cifar100()
    assert (data.num_classes, data.val.y.tolist()) == (100, [78, 79])
    assert data.test.x[0, 0, :, 0].tobytes() == records(1, labels)[2:34]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no file data_batch_2.bin"),
        (b"", "whole records"),
        (b"\0" * 4000, "whole records"),
        (records(0, [10]), "label 10"),
    ],
    ids=["missing", "empty", "cut", "label"],
)
def test_a_bad_folder_is_refused(folder, content, message):
    (folder / "data_batch_2.bin").unlink()
    if content is not None:
        (folder / "data_batch_2.bin").write_bytes(content)
    with pytest.raises(InputError, match=message):
        cifar.cifar10()


@pytest.mark.parametrize("count", [0, -1, 50])
def test_val_examples_must_leave_both_splits(folder, count):
    with pytest.raises(InputError, match="1 to 49"):
        cifar.cifar10(val_examples=count)


def test_a_download_equals_the_folder_and_is_made_once(folder, server, monkeypatch, capsys, caplog):
    caplog.set_level("INFO", "optbench")
    expected = cifar.cifar10().fingerprint
    shutil.rmtree(folder)
    assert cifar.cifar10().fingerprint == expected
    assert capsys.readouterr() == ("", "") and f"Downloading {server.url}" in caplog.text
    monkeypatch.setenv("OPTBENCH_OFFLINE", "1")
    assert cifar.cifar10().fingerprint == expected
    assert server.requests == ["/cifar.tar.gz"]


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    cifar.cifar10()
    assert "100%|" in capsys.readouterr().err


def test_damaged_cache_entries_are_named_and_fetched_again(server, caplog):
    expected = cifar.cifar10().fingerprint
    entries = [*cache_folder("downloads").iterdir(), *cache_folder("decoded").iterdir()]
    assert len(entries) == 2
    for entry in entries:
        damaged = bytearray(entry.read_bytes())
        damaged[50_000] ^= 1
        entry.write_bytes(damaged)
    assert cifar.cifar10().fingerprint == expected
    assert len(server.requests) == 2
    assert all(str(entry) in caplog.text for entry in entries)


def test_offline_names_the_remedies_and_asks_no_server(server, monkeypatch):
    monkeypatch.setenv("OPTBENCH_OFFLINE", "1")
    with pytest.raises(InputError, match="OPTBENCH_OFFLINE") as caught:
        cifar.cifar10()
    assert "--set data.type=digits" in caught.value.hint and "OPTBENCH_DATA" in caught.value.hint
    assert server.requests == []


def test_no_network_names_the_remedies(publish):
    # Bound but not listening: the port is ours, and refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        publish(pack(MEMBERS), f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(InputError, match="download failed") as caught:
            cifar.cifar10()
    assert "--set data.type=digits" in caught.value.hint


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"files": {}}, "404"),
        ({"files": {"/cifar.tar.gz": b"a login page"}}, "wrong checksum"),
        ({"hang_up_after": 1000}, "download failed"),
    ],
)
def test_a_bad_download_is_not_kept(server, state, message):
    vars(server).update(state)
    with pytest.raises(InputError, match=message):
        cifar.cifar10()
    assert list(cache_folder("downloads").iterdir()) == []


def test_a_cache_that_cannot_be_written_is_a_storage_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPTBENCH_CACHE", str(tmp_path / "file"))
    with pytest.raises(StorageError, match="OPTBENCH_CACHE"):
        cifar.cifar10()


@pytest.mark.parametrize(
    ("content", "message"),
    [(pack(MEMBERS)[:5000], "cannot be unpacked"), (pack({"other": b"x"}), "has no file")],
    ids=["cut", "other"],
)
def test_a_bad_archive_is_refused(publish, content, message):
    publish(content)
    with pytest.raises(InputError, match=message):
        cifar.cifar10()


def test_an_archive_leaves_no_file_behind(publish, tmp_path):
    publish(pack(MEMBERS | {"../../stray": b"x", str(tmp_path / "stray"): b"x"}))
    assert len(cifar.cifar10().test) == 10
    assert not [*tmp_path.rglob("stray"), *tmp_path.rglob("*.bin")]


def test_tiny_shakespeare_downloads(real_data, server, monkeypatch):
    server.files["/input.txt"] = (real_data / "tiny_shakespeare" / "input.txt").read_bytes()
    download = replace(shakespeare.DOWNLOAD, url=f"{server.url}/input.txt")
    monkeypatch.setattr(shakespeare, "DOWNLOAD", download)
    assert shakespeare.tiny_shakespeare().num_classes == 65
    assert server.requests == ["/input.txt"]
