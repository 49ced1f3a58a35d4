"""CIFAR-10 and CIFAR-100, from their binary versions, which hold no pickles."""

import tarfile
import tempfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from optbench.common.errors import InputError
from optbench.common.warnings import warn
from optbench.data.arrays.holdout import hold_out
from optbench.data.arrays.splits import from_arrays
from optbench.data.dataset import Dataset, fingerprint
from optbench.data.files.array_cache import cached_arrays
from optbench.data.files.download import Download, fetch, find_local
from optbench.data.files.opening import open_input
from optbench.store.arrays import Arrays

_PIXELS = 3 * 32 * 32
_OFFICIAL_SIZES = (50_000, 10_000)


@dataclass(frozen=True)
class Layout:
    """The files of one edition. A record is its label bytes, the finest last, then its pixels."""

    download: Download
    train_files: tuple[str, ...]
    test_file: str
    label_bytes: int
    num_classes: int

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.train_files, self.test_file)


CIFAR10 = Layout(
    Download(
        name="cifar10",
        url="https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        size=170_052_171,
        sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        local="cifar-10-batches-bin",
    ),
    train_files=tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
    test_file="test_batch.bin",
    label_bytes=1,
    num_classes=10,
)
CIFAR100 = Layout(
    Download(
        name="cifar100",
        url="https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        size=168_513_733,
        sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        local="cifar-100-binary",
    ),
    train_files=("train.bin",),
    test_file="test.bin",
    label_bytes=2,
    num_classes=100,
)


def cifar10(
    *, val_examples: int | None = None, crop: int = 0, flip: bool = False, autoaugment: bool = False
) -> Dataset:
    """CIFAR-10: 32x32 colour images in 10 classes; a download of 170 MB."""
    return _load(CIFAR10, val_examples, crop, flip, autoaugment)


def cifar100(
    *, val_examples: int | None = None, crop: int = 0, flip: bool = False, autoaugment: bool = False
) -> Dataset:
    """CIFAR-100: 32x32 colour images in 100 classes; a download of 169 MB."""
    return _load(CIFAR100, val_examples, crop, flip, autoaugment)


def _load(
    layout: Layout, val_examples: int | None, crop: int, flip: bool, autoaugment: bool
) -> Dataset:
    download = layout.download
    folder = find_local(download)
    if folder:
        arrays = _read_folder(layout, folder)
        sizes = len(arrays["y_train"]), len(arrays["y_test"])
        if sizes != _OFFICIAL_SIZES:
            message = (
                "{} has {} training and {} test images, not the official {} and {}, so results "
                "are not comparable with published ones"
            )
            warn("data", message.format(folder, *sizes, *_OFFICIAL_SIZES))
    else:
        entry = f"{download.name}-{download.sha256[:16]}"
        arrays = cached_arrays("decoded", entry, lambda: _read_archive(layout, fetch(download)))
    arrays = hold_out(arrays, val_examples)
    data = from_arrays(arrays, download.name, crop=crop, flip=flip, num_classes=layout.num_classes)
    if not autoaugment:
        return data
    return replace(data, autoaugment=True, fingerprint=fingerprint(data.fingerprint, "autoaugment"))


def _read_archive(layout: Layout, path: Path) -> Arrays:
    """Its checksum has been checked, so the names in it are the publisher's."""
    import pooch

    inside = layout.download.local
    with tempfile.TemporaryDirectory() as folder:
        try:
            pooch.Untar([inside], folder)(str(path), "download", None)
        except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
            hint = f"check that TMPDIR has room, or {_remedy(layout)}"
            raise InputError(f"cannot be unpacked: {error}", hint, str(path)) from error
        return _read_folder(layout, Path(folder, inside))


def _read_folder(layout: Layout, folder: Path) -> Arrays:
    width = layout.label_bytes + _PIXELS
    records = {}
    for name in layout.files:
        if not (folder / name).is_file():
            raise InputError(f"has no file {name}", _remedy(layout), str(folder))
        with open_input(folder / name) as file:
            raw = file.read()
        if not raw or len(raw) % width:
            raise InputError(
                f"has {len(raw):,} bytes, which is not one or more whole records of {width:,}",
                _remedy(layout),
                str(folder / name),
            )
        records[name] = np.frombuffer(raw, np.uint8).reshape(-1, width)
        label = records[name][:, layout.label_bytes - 1].max()
        if label >= layout.num_classes:
            raise InputError(
                f"has label {label}, out of range for {layout.num_classes} classes",
                _remedy(layout),
                str(folder / name),
            )
    arrays = {}
    for split, names in (("train", layout.train_files), ("test", (layout.test_file,))):
        rows = np.concatenate([records[name] for name in names])
        planes = np.split(rows[:, layout.label_bytes :], 3, axis=1)
        arrays[f"x_{split}"] = np.stack(planes, axis=-1).reshape(-1, 32, 32, 3)
        arrays[f"y_{split}"] = rows[:, layout.label_bytes - 1].copy()
    return arrays


def _remedy(layout: Layout) -> str:
    return f"unpack a fresh copy of {layout.download.url} in the folder that OPTBENCH_DATA names"
