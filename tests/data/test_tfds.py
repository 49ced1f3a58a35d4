"""The real TensorFlow Datasets, with its own builders fed from local files."""

import hashlib
import io
import json
import math
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from operator import attrgetter

import numpy as np
import pytest
from PIL import Image

from optbench.common.errors import InputError
from optbench.data import memory
from optbench.data.text.tiny_shakespeare import tiny_shakespeare
from optbench.data.tfds import builder as tfds_builder
from optbench.data.tfds import decode as tfds_decode
from optbench.data.tfds import source
from optbench.data.tfds.builder import import_tfds
from optbench.data.tfds.source import tfds

pytestmark = pytest.mark.skipif(
    find_spec("tensorflow") is None, reason="preparing TFDS data needs the `tfds` extra"
)

RECORD = 3073
PER_FILE = 40


@pytest.fixture(scope="module")
def library():
    return import_tfds()


@pytest.fixture(scope="module")
def prepared(real_data, library, tmp_path_factory):
    """A data folder in which the source has prepared `cifar10` and `tiny_shakespeare`."""
    root = tmp_path_factory.mktemp("tfds")
    manual = root / "manual"
    manual.mkdir()
    shutil.copy(real_data / "tiny_shakespeare" / "input.txt", manual)
    path = manual / "cifar-10-binary.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for file in (real_data / "cifar-10-batches-bin").iterdir():
            content = file.read_bytes()[: PER_FILE * RECORD]
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{file.name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    builder = library.builder_cls("cifar10")
    subset = library.download.checksums.UrlInfo(
        path.stat().st_size, hashlib.sha256(path.read_bytes()).hexdigest(), path.name
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPTBENCH_OFFLINE", "1")
        patch.setenv("OPTBENCH_CACHE", str(root / "cache"))
        for url in builder.url_infos:
            patch.setitem(builder.url_infos, url, subset)
        for name in ("cifar10", "tiny_shakespeare"):
            tfds(name=name, data_dir=root / "data", manual_dir=manual)
    return root / "data"


@pytest.fixture(scope="module")
def shapes(library):
    """A builder of images of many sizes, whose one download is its list of labels."""

    class Shapes(library.core.GeneratorBasedBuilder):
        VERSION = library.core.Version("1.0.0")
        url = None

        def _info(self):
            features = {
                "image": library.features.Image(shape=(None, None, 3)),
                "label": library.features.ClassLabel(num_classes=4),
            }
            return library.core.DatasetInfo(
                builder=self, features=library.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            labels = dl_manager.download(self.url).read_bytes()
            return {
                "train": self._generate_examples(labels),
                "validation": self._generate_examples(labels[:3]),
                "test": self._generate_examples([-1, -1]),
            }

        def _generate_examples(self, labels):
            for index, label in enumerate(labels):
                image = np.full((6 + index, 9, 3), 50 * (label + 1), np.uint8)
                yield index, {"image": image, "label": label}

    return Shapes


@pytest.fixture
def online(shapes, server, monkeypatch):
    server.files["/labels"] = bytes([0, 1, 2, 3] * 3)
    monkeypatch.setattr(shapes, "url", f"{server.url}/labels")
    monkeypatch.delenv("OPTBENCH_OFFLINE")


def as_records(*splits):
    return sorted(
        bytes([label]) + image.transpose(2, 0, 1).tobytes()
        for split in splits
        for image, label in zip(split.x, split.y, strict=True)
    )


def test_cifar10_holds_the_records_of_its_files(prepared, real_data):
    def stored(pattern):
        files = (real_data / "cifar-10-batches-bin").glob(pattern)
        heads = [file.read_bytes()[: PER_FILE * RECORD] for file in files]
        return sorted(
            head[i * RECORD : (i + 1) * RECORD] for head in heads for i in range(PER_FILE)
        )

    data = tfds(name="cifar10", data_dir=prepared)
    assert (len(data.train), len(data.val), data.num_classes) == (180, 20, 10)
    assert as_records(data.train, data.val) == stored("data_batch_*.bin")
    assert as_records(data.test) == stored("test_batch.bin")


def test_tiny_shakespeare_equals_the_built_in_source(prepared, real_data, monkeypatch):
    monkeypatch.setenv("OPTBENCH_DATA", str(real_data))
    data = tfds(name="tiny_shakespeare", data_dir=prepared)
    assert (len(data.train.tokens), len(data.val.tokens)) == (1_003_854, 55_770)
    assert data.fingerprint == tiny_shakespeare(val_fraction=0.05, test_fraction=0.05).fingerprint


def test_without_tensorflow_prepared_data_is_read_and_preparing_names_the_extra(prepared, tmp_path):
    script = f"""
import sys
from importlib.machinery import PathFinder
from pathlib import Path

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "tensorflow" else find(name, *rest)
from optbench.data.tfds.source import tfds

print(tfds(name="cifar10", data_dir=Path({str(prepared)!r})).fingerprint)
tfds(name="tiny_shakespeare", manual_dir=Path({str(prepared.with_name("manual"))!r}))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    shutil.rmtree(tmp_path / "cache")
    assert result.stdout.strip() == tfds(name="cifar10", data_dir=prepared).fingerprint
    assert result.stderr.strip().endswith("pip install '.[tfds]' in optbench's checkout")


def test_a_second_load_needs_no_builder(prepared, monkeypatch):
    first = tfds(name="cifar10", data_dir=prepared)
    monkeypatch.delattr(source, "open_builder")
    assert tfds(name="cifar10", data_dir=prepared).fingerprint == first.fingerprint


def test_damaged_records_are_noticed_after_a_good_load(prepared, tmp_path):
    copy = shutil.copytree(prepared, tmp_path / "copy")
    tfds(name="cifar10", data_dir=copy)
    (shard,) = copy.rglob("cifar10-train*")
    shard.write_bytes(shard.read_bytes()[:100_000])
    with pytest.raises(InputError, match="prepared again"):
        tfds(name="cifar10", data_dir=copy)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "cifar_10"}, "did you mean `cifar10`"),
        ({"name": "../cifar10"}, "not the name"),
        ({"name": "huggingface:mnist"}, "not the name"),
        ({"name": "cifar10:9.9.9"}, "cannot open"),
        ({"name": "iris"}, "neither labelled images nor text"),
        ({"name": "cifar10", "label": "lable"}, "did you mean `label`"),
        ({"name": "cifar10", "unit": "word"}, "`unit` does not apply"),
        ({"name": "tiny_shakespeare", "flip": True}, "`flip` does not apply"),
    ],
)
def test_bad_settings_are_refused(prepared, settings, message):
    with pytest.raises(InputError, match=message):
        tfds(data_dir=prepared, **settings)


def test_a_download_with_images_of_many_sizes(online, server, capsys, caplog):
    with pytest.raises(InputError, match="set `image_size`"):
        tfds(name="shapes")
    data = tfds(name="shapes", image_size=4)
    assert (data.train.x.shape, len(data.val), data.test) == ((12, 4, 4, 3), 3, None)
    assert np.all(50 * (data.train.y + 1) == data.train.x.T)
    assert "test labels are not published" in caplog.text
    assert (server.requests, capsys.readouterr().out) == (["/labels"], "")


def test_tfrecord_shards_give_the_same_data(online, shapes, library, tmp_path):
    config = library.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder = shapes(data_dir=tmp_path / "records", file_format="tfrecord")
    builder.download_and_prepare(download_config=config)
    records = tfds(name="shapes", data_dir=tmp_path / "records", image_size=4)
    assert records.fingerprint == tfds(name="shapes", image_size=4).fingerprint


@pytest.fixture(scope="module")
def mixed(library, tmp_path_factory):
    """A folder for each file format, with a colour data set whose PNG files are of many kinds."""

    class Mixed(library.core.GeneratorBasedBuilder):
        VERSION = library.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": library.features.Image(),
                "label": library.features.ClassLabel(num_classes=2),
            }
            return library.core.DatasetInfo(
                builder=self, features=library.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            random = np.random.default_rng(0)
            for index, mode in enumerate(["RGB", "P", "RGBA", "LA", "L", "1"] * 5):
                picture = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
                yield index, {"image": picture.convert(mode), "label": index % 2}

    root = tmp_path_factory.mktemp("mixed")
    for name in ("array_record", "tfrecord"):
        Mixed(data_dir=root / name, file_format=name).download_and_prepare(
            download_config=library.download.DownloadConfig(try_download_gcs=False)
        )
    return root


def test_the_command_reads_mixed_files_as_tensorflow_does(mixed, cli, tmp_path):
    recipe = "model: mlp\ntrain: {steps: 2, batch_size: 4}\noptimizers: {sgd: {learning_rate: 0.1}}"
    (tmp_path / "r.yaml").write_text(recipe + "\nseeds: 1\ndata: {type: tfds, name: mixed}")
    cli("run", "r.yaml", f"--set=data.data_dir={mixed / 'tfrecord'}")
    # A run's id covers every pixel, so the run counts as stored only if the decoders agree.
    other = f"--set=data.data_dir={mixed / 'array_record'}"
    plan = cli("run", "r.yaml", other, "--dry-run", "--format", "json").json
    assert plan["workloads"][0]["optimizers"][0]["stored_runs"] == 1


def test_another_decoders_cache_entry_is_not_used(mixed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(source, "_DECODER_VERSION", 1)
        patch.setattr(tfds_decode, "decode_image", lambda *_: np.zeros((4, 4, 3), np.uint8))
        assert not tfds(name="mixed", data_dir=mixed / "array_record").train.x.any()
    assert tfds(name="mixed", data_dir=mixed / "array_record").train.x.any()


def test_a_change_that_keeps_size_and_time_is_noticed(mixed, tmp_path):
    copy = shutil.copytree(mixed / "array_record", tmp_path / "copy")
    tfds(name="mixed", data_dir=copy)
    (shard,) = copy.rglob("mixed-train*")
    status = shard.stat()
    shard.write_bytes(bytes(status.st_size))
    os.utime(shard, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match="prepared again"):
        tfds(name="mixed", data_dir=copy)


@pytest.mark.parametrize("key", ["TFDS_DATA_DIR", "data_dir", "manual_dir"])
@pytest.mark.parametrize("address", ["gs://bucket/data", "s3://bucket", "/gs/bucket"])
def test_an_address_is_refused_before_tfds_sees_it(cli, monkeypatch, key, address):
    monkeypatch.delattr(source, "open_builder")
    data = {"type": "tfds", "name": "mnist"}
    if key == "TFDS_DATA_DIR":
        monkeypatch.setenv(key, address)
    else:
        data[key] = address
    error = cli("run", "cifar_cnn", f"--set=data={json.dumps(data)}", status=2).err
    assert f"`{key}` is a `{address.strip('/')[:2]}://` address" in " ".join(error.split())


def test_too_large_a_data_set_is_refused_before_decoding(prepared, monkeypatch):
    monkeypatch.delattr(tfds_decode, "_images")
    with pytest.raises(InputError, match=r"needs about 720,000\.0 GB"):
        tfds(name="cifar10", data_dir=prepared, image_size=1_000_000)
    monkeypatch.setattr(memory, "total_memory", lambda: 500_000)
    for name in ("cifar10", "tiny_shakespeare"):
        with pytest.raises(InputError, match="does not fit in memory"):
            tfds(name=name, data_dir=prepared)


def test_offline_stops_before_any_request(online, server, monkeypatch):
    monkeypatch.setenv("OPTBENCH_OFFLINE", "1")
    with pytest.raises(InputError, match="OPTBENCH_OFFLINE forbids") as caught:
        tfds(name="shapes")
    assert "manual_dir" in caught.value.hint and "--set data.type=digits" in caught.value.hint
    assert server.requests == []


@pytest.mark.parametrize("name", tfds_builder._INTERNALS)
def test_a_release_without_an_internal_is_refused_before_it_is_used(library, monkeypatch, name):
    owner, _, attribute = name.rpartition(".")
    monkeypatch.delattr(attrgetter(owner)(library), attribute)
    monkeypatch.delattr(library, "builder")  # without which it can make no request
    with pytest.raises(InputError, match=f"has no `{name}`") as caught:
        tfds(name="mnist")
    assert "pip install 'tensorflow-datasets>=" in caught.value.hint


def test_no_network_is_not_retried(online, shapes, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(shapes, "url", f"http://127.0.0.1:{closed.getsockname()[1]}/labels")
        with pytest.raises(InputError, match=r"download failed \(ConnectionError\)"):
            tfds(name="shapes")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("cifar10", {"type": "mlp"}),
        ("tiny_shakespeare", {"type": "gpt", "layers": 1, "width": 16, "heads": 2, "context": 16}),
    ],
)
def test_the_command_trains_on_it(prepared, tmp_path, name, model):
    import pandas as pd

    recipe = {
        "data": {"type": "tfds", "name": name, "data_dir": str(prepared)},
        "model": model,
        "train": {"steps": 20, "batch_size": 16, "eval_every": 10, "eval_examples": 64},
        "optimizers": {"adamw": {"learning_rate": 0.003}},
        "seeds": 1,
    }
    (tmp_path / "study.yaml").write_text(json.dumps(recipe))
    command = ["run", tmp_path / "study.yaml", "--results", tmp_path / "out", "--format", "json"]
    result = subprocess.run(
        [sys.executable, "-m", "optbench", *command], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    (row,) = json.loads(result.stdout)["workloads"][0]["rows"]
    assert row["diverged"] == 0 and math.isfinite(row["mean"])
    metrics = pd.read_parquet(tmp_path / "out" / "study" / "metrics.parquet").set_index("step")
    assert metrics.train_loss[20] < metrics.train_loss[10]
