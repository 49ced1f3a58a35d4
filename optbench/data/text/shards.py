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
        status, head = os.fstat(file.fileno()), file.read(12)
    size, where = status.st_size, str(path)
    # Its header would be read as tokens, and might well pass the check of their range.
    if head.startswith(b"\x93NUMPY"):
        raise InputError("is an .npy file", "write the ids with no header: ids.tofile(path)", where)
    magic, version, length = struct.unpack("<iiI", head.ljust(12, b"\0"))
    if magic not in _MAGIC:
        return Shard(path, 0, size, status.st_mtime_ns, None)
    known, dtype = _MAGIC[magic]
    if size < _HEADER_BYTES:
        raise InputError("is truncated: it ends within llm.c's header", _TO_ITS_END, where)
    if version != known:
        message = f"has version {version} of llm.c's header {magic}, and only {known} is known"
        raise InputError(message, "write the ids with no header: ids.tofile(path)", where)
    if size != (expected := _HEADER_BYTES + length * np.dtype(dtype).itemsize):
        raise InputError(
            f"is {'truncated' if size < expected else 'too long'}: its header promises {length:,} "
            f"{dtype} tokens, which make {expected:,} bytes, and it has {size:,}",
            _TO_ITS_END if size < expected else "write it again; shards cannot be joined by `cat`",
            where,
        )
    return Shard(path, _HEADER_BYTES, size, status.st_mtime_ns, dtype)


def map_shard(shard: Shard, dtype: np.dtype) -> np.ndarray:
    with open_input(shard.path) as file:
        status = os.fstat(file.fileno())
        # A shard may be mapped hours after its digest went into the run's id.
        if (status.st_size, status.st_mtime_ns) != (shard.size, shard.modified_ns):
            raise InputError(f"{shard.path} changed while it was in use", "repeat the command")
        return map_array(file, dtype, shard.start)


# One for all splits and workloads, so that their number does not matter either. `owner` keeps
# a data set from being handed the mapping of a file that has since been replaced.
_mapped = lru_cache(_MOST_MAPPED)(lambda shard, dtype, owner: map_shard(shard, dtype))


class ShardedTokens:
    """The tokens of several files, one after another."""

    def __init__(self, shards: list[Shard], dtype: np.dtype) -> None:
        self._shards, self.dtype = shards, dtype
        self._starts = np.cumsum([0, *(shard.length(dtype) for shard in shards)], dtype=np.int64)
        self.nbytes = len(self) * dtype.itemsize

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._read(0, len(self)), dtype)

    def spans(self, offsets: np.ndarray, length: int) -> np.ndarray:
        """A row of `length` tokens for each offset."""
        spans = np.empty((len(offsets), length), self.dtype)
        homes = np.searchsorted(self._starts, offsets, "right") - 1
        whole = offsets + length <= self._starts[homes + 1]
        for home in np.unique(homes[whole]):
            rows = whole & (homes == home)
            within = offsets[rows] - self._starts[home]
            spans[rows] = sliding_window_view(self._tokens(home), length)[within]
        for row in np.flatnonzero(~whole):
            spans[row] = self._read(int(offsets[row]), length)
        return spans

    def _tokens(self, index: int) -> np.ndarray:
        return _mapped(self._shards[index], self.dtype, self)

    def _read(self, offset: int, length: int) -> np.ndarray:
        tokens, done = np.empty(length, self.dtype), 0
        index = int(np.searchsorted(self._starts, offset, "right")) - 1
        while done < length:
            part = self._tokens(index)[offset + done - self._starts[index] :][: length - done]
            tokens[done : done + len(part)] = part
            done, index = done + len(part), index + 1
        return tokens


@dataclass(frozen=True, eq=False)
class ShardedSplit(TokenSplit):
    """Windows over several shards, which run from the end of one into the next."""

    tokens: ShardedTokens  # type: ignore[assignment]

    def _spans(self, offsets: np.ndarray) -> np.ndarray:
        spans = self.tokens.spans(np.ravel(offsets).astype(np.int64), self.context + 1)
        return spans.reshape(*np.shape(offsets), self.context + 1)
