"""Files of raw token ids, as nanoGPT writes them. They are mapped, so may exceed memory."""

import hashlib
import mmap
import os
import time
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from optbench.cautions import caution
from optbench.data.array_cache import cached_arrays
from optbench.data.corpus import windows
from optbench.data.dataset import Dataset, TokenSplit, fingerprint
from optbench.data.files import open_input
from optbench.data.labels import LARGEST_VOCABULARY
from optbench.errors import InputError
from optbench.store.arrays import Arrays

_CHUNK_BYTES = 2**22


def tokens(
    *,
    train: Path,
    val: Path,
    vocab_size: int,
    dtype: Literal["uint8", "uint16", "uint32", "int32", "int64"] = "uint16",
    context: int = 32,
) -> Dataset:
    """Memory-mapped files of token ids, as nanoGPT writes them."""
    if not 2 <= vocab_size <= LARGEST_VOCABULARY:
        raise InputError(f"`vocab_size` is {vocab_size:,}", f"use 2 to {LARGEST_VOCABULARY:,}")
    stored = np.dtype(dtype).newbyteorder("<")
    train_split, train_digest = _open(train, "train", stored, vocab_size, context)
    val_split, val_digest = _open(val, "val", stored, vocab_size, context)
    if train_digest == val_digest:
        caution("data", f"{val} has the same tokens as {train}, so it is not held out")
    return Dataset(
        train=train_split,
        val=val_split,
        test=None,
        num_classes=vocab_size,
        fingerprint=fingerprint("tokens", dtype, vocab_size, context, train_digest, val_digest),
        tokens_per_example=context,
    )


def _open(
    path: Path, split: str, dtype: np.dtype, vocab_size: int, context: int
) -> tuple[TokenSplit, str]:
    with open_input(path) as file:
        status = os.fstat(file.fileno())
        # A header would be read as tokens, and might well pass the check of their range.
        if file.read(6) == b"\x93NUMPY":
            raise InputError(
                "is an .npy file", "write the ids with no header: ids.tofile(path)", str(path)
            )
        if status.st_size % dtype.itemsize:
            raise InputError(
                f"has {status.st_size:,} bytes, which is not a whole number of {dtype.name} tokens",
                "check `dtype`, and that the file was written to its end",
                str(path),
            )
        made = windows(_map(file, status.st_size, dtype), context, split, str(path))
        # Scanning takes a second a gigabyte, and every command needs the result.
        # Copying can restore the time of modification, but nothing restores that of the change.
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        key = fingerprint(str(path.resolve()), *stamp, dtype.str)
        _wait_for_the_next_tick(status)
        facts = cached_arrays("digests", key, lambda: _scan(file, dtype))
    lowest, highest = facts["range"].tolist()
    if lowest < 0 or highest >= vocab_size:
        raise InputError(
            f"has tokens from {lowest:,} to {highest:,}, out of range for `vocab_size` "
            f"{vocab_size:,}",
            f"check `vocab_size`, and that the file was written as `dtype: {dtype.name}`",
            str(path),
        )
    if _looks_wider(made.tokens):
        raise InputError(
            f"begins with every second token 0, as wider ids do when read as {dtype.name}",
            "set `dtype` to the type that the file was written with",
            str(path),
        )
    return made, str(facts["sha256"])


def _wait_for_the_next_tick(status: os.stat_result) -> None:
    """A second write within one tick of the file system's clock would leave the same times."""
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    if 0 <= (age := time.time() - status.st_ctime) < tick:
        time.sleep(tick - age)


def _looks_wider(ids: np.ndarray) -> bool:
    """Whether these seem the halves of wider ids, which would train to a fine and false loss."""
    head = ids[:4096]
    return len(head) >= 64 and not head[1::2].any() and bool(head.any())


def _map(file: BinaryIO, size: int, dtype: np.dtype) -> np.ndarray:
    if size == 0:
        return np.empty(0, dtype)
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # Batches jump about the file, so reading ahead only slows a cold one down.
    if hasattr(mmap, "MADV_RANDOM"):
        mapping.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(mapping, dtype)


def _scan(file: BinaryIO, dtype: np.dtype) -> Arrays:
    """The file's digest and its lowest and highest token, in one pass and little memory."""
    digest = hashlib.sha256()
    extremes = []
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        digest.update(chunk)
        ids = np.frombuffer(chunk, dtype)
        extremes += [int(ids.min()), int(ids.max())]
    return {
        "sha256": np.array(digest.hexdigest()),
        "range": np.array([min(extremes), max(extremes)], np.int64),
    }
