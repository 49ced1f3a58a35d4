"""Files of token ids, with or without llm.c's header, and several of them read as one stream."""

import os
import struct
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from optbench.common.errors import InputError
from optbench.data.dataset import TokenSplit
from optbench.data.files.opening import map_array, open_input

# llm.c's header is 256 int32: a magic number, a version, the number of tokens, and zeros.
_HEADER_BYTES = 1024
_MAGIC = {20240520: (1, "uint16"), 20240801: (7, "uint32")}
_NO_HEADER = "write the ids with no header: ids.tofile(path)"
_TO_ITS_END = "check that the file was written or downloaded to its end"
# A mapping holds a file handle, of which macOS allows 256 and Linux 1,024.
_MOST_MAPPED = 64


class Shard(NamedTuple):
    path: Path
    start: int  # the byte at which its tokens begin
    size: int
    modified_ns: int
    header_dtype: str | None

    def length(self, dtype: np.dtype) -> int:
        return (self.size - self.start) // dtype.itemsize


def read_shard(path: Path) -> Shard:
    """Where a file's tokens are, after the checks that need only its header and its size."""
    with open_input(path) as file:
        status = os.fstat(file.fileno())
        head = file.read(12)
    size = status.st_size
    where = str(path)
    # Its header would be read as tokens, and might well pass the check of their range.
    if head.startswith(b"\x93NUMPY"):
        raise InputError("is an .npy file", _NO_HEADER, where)
    magic, version, length = struct.unpack("<iiI", head.ljust(12, b"\0"))
    if magic not in _MAGIC:
        return Shard(path, 0, size, status.st_mtime_ns, None)

    known_version, dtype = _MAGIC[magic]
    if size < _HEADER_BYTES:
        raise InputError("is truncated: it ends within llm.c's header", _TO_ITS_END, where)
    if version != known_version:
        raise InputError(
            f"has version {version} of llm.c's header {magic}, and only {known_version} is known",
            _NO_HEADER,
            where,
        )
    expected = _HEADER_BYTES + length * np.dtype(dtype).itemsize
    sizes = (
        f"its header promises {length:,} {dtype} tokens, which make {expected:,} bytes, and it "
        f"has {size:,}"
    )
    if size < expected:
        raise InputError(f"is truncated: {sizes}", _TO_ITS_END, where)
    if size > expected:
        hint = "write it again; shards cannot be joined by `cat`"
        raise InputError(f"is too long: {sizes}", hint, where)
    return Shard(path, _HEADER_BYTES, size, status.st_mtime_ns, dtype)


def map_shard(shard: Shard, dtype: np.dtype) -> np.ndarray:
    with open_input(shard.path) as file:
        status = os.fstat(file.fileno())
        # A shard may be mapped hours after its digest went into the run's id.
        if (status.st_size, status.st_mtime_ns) != (shard.size, shard.modified_ns):
            raise InputError(f"{shard.path} changed while it was in use", "repeat the command")
        return map_array(file, dtype, shard.start)


@lru_cache(_MOST_MAPPED)
def _mapped(shard: Shard, dtype: np.dtype, owner: object) -> np.ndarray:
    """The shard's tokens, from one cache for all splits and workloads, however many there are.

    `owner` keeps a data set from being handed the mapping of a file that has since been replaced.
    """
    return map_shard(shard, dtype)


class ShardedTokens:
    """The tokens of several files, one after another."""

    def __init__(self, shards: list[Shard], dtype: np.dtype) -> None:
        self._shards = shards
        self.dtype = dtype
        lengths = [shard.length(dtype) for shard in shards]
        self._starts = np.cumsum([0, *lengths], dtype=np.int64)
        self.nbytes = len(self) * dtype.itemsize

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._read(0, len(self)), dtype)

    def spans(self, offsets: np.ndarray, length: int) -> np.ndarray:
        """A row of `length` tokens for each offset."""
        spans = np.empty((len(offsets), length), self.dtype)
        shard_of_row = np.searchsorted(self._starts, offsets, "right") - 1
        in_one_shard = offsets + length <= self._starts[shard_of_row + 1]
        for index in np.unique(shard_of_row[in_one_shard]):
            rows = in_one_shard & (shard_of_row == index)
            within = offsets[rows] - self._starts[index]
            spans[rows] = sliding_window_view(self._tokens(index), length)[within]
        for row in np.flatnonzero(~in_one_shard):
            spans[row] = self._read(int(offsets[row]), length)
        return spans

    def _tokens(self, index: int) -> np.ndarray:
        return _mapped(self._shards[index], self.dtype, self)

    def _read(self, offset: int, length: int) -> np.ndarray:
        """A copy of `length` tokens from `offset` on, across as many shards as that takes."""
        tokens = np.empty(length, self.dtype)
        done = 0
        index = int(np.searchsorted(self._starts, offset, "right")) - 1
        while done < length:
            within = offset + done - self._starts[index]
            part = self._tokens(index)[within : within + length - done]
            tokens[done : done + len(part)] = part
            done += len(part)
            index += 1
        return tokens


@dataclass(frozen=True, eq=False)
class ShardedSplit(TokenSplit):
    """Windows over several shards, which run from the end of one into the next."""

    tokens: ShardedTokens  # type: ignore[assignment]

    def _spans(self, offsets: np.ndarray) -> np.ndarray:
        spans = self.tokens.spans(np.ravel(offsets).astype(np.int64), self.context + 1)
        return spans.reshape(*np.shape(offsets), self.context + 1)
