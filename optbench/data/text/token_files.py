"""Token ids in files, as nanoGPT and llm.c write them. They are mapped, so may exceed memory."""

import hashlib
import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import chain, combinations
from typing import Any, Literal

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError, logger
from optbench.common.phrases import size
from optbench.common.warnings import warn
from optbench.data.dataset import Dataset, TokenSplit, fingerprint
from optbench.data.early_check import run_early_check
from optbench.data.files.file_facts import file_facts
from optbench.data.files.opening import open_input
from optbench.data.files.patterns import Paths, find_files, name_of
from optbench.data.text.corpus import check_length
from optbench.data.text.shards import Shard, ShardedSplit, ShardedTokens, map_shard, read_shard
from optbench.store.arrays import Arrays

_CHUNK_BYTES = 2**22
_LONG_SCAN_BYTES = 10**9


class _Unstated(str):
    """A default that can be told from the same word in a recipe."""


_UINT16: Any = _Unstated("uint16")


def tokens(
    *,
    train: Paths,
    val: Paths,
    test: Paths | None = None,
    vocab_size: int,
    dtype: Literal["uint8", "uint16", "uint32", "int32", "int64"] = _UINT16,
    context: int = 32,
) -> Dataset:
    """Memory-mapped files of token ids, as nanoGPT or llm.c writes them."""
    if not 2 <= vocab_size <= limits.VOCABULARY.most:
        raise InputError(f"`vocab_size` is {vocab_size:,}", f"use 2 to {limits.VOCABULARY.most:,}")
    given = {"train": train, "val": val}
    if test is not None:
        given["test"] = test
    shards = {}
    for key, paths in given.items():
        shards[key] = [read_shard(path) for path in find_files(paths, key)]
    for one, other in combinations(shards, 2):
        _refuse_overlap(one, other, shards)
    stored = _settle_dtype(chain.from_iterable(shards.values()), dtype)
    splits = {key: _split(own, key, stored, context) for key, own in shards.items()}

    check_early_once = cache(partial(run_early_check, vocab_size, context, test is not None))
    facts = {key: _facts(own, stored, vocab_size, check_early_once) for key, own in shards.items()}
    for one, other in combinations(shards, 2):
        _warn_if_shared(shards[one], facts[one], shards[other], facts[other])
    digests = (str(found["sha256"]) for found in facts.values())
    return Dataset(
        train=splits["train"],
        val=splits["val"],
        test=splits.get("test"),
        num_classes=vocab_size,
        fingerprint=fingerprint("tokens", stored.name, vocab_size, context, *digests),
        tokens_per_example=context,
    )


def _refuse_overlap(one: str, other: str, shards: dict[str, list[Shard]]) -> None:
    """A pattern easily takes in a held-out file. Naming the same files twice is deliberate."""
    first = {os.path.realpath(shard.path) for shard in shards[one]}
    second = {os.path.realpath(shard.path) for shard in shards[other]}
    if first & second and first != second:
        message = f"is in both `{one}` and `{other}`, so it would not be held out"
        raise InputError(message, "narrow the pattern, or list the files", min(first & second))


def _settle_dtype(shards: Iterable[Shard], dtype: str) -> np.dtype:
    """The one type of all the files: as stated, else as the headers say, else the default."""
    source = None  # what has decided the type so far, as a message says it
    if dtype is not _UINT16:
        source = "`dtype` is"
    for shard in shards:
        if shard.header_dtype and source is None:
            dtype = shard.header_dtype
            source = f"the header of {shard.path} says"
        elif shard.header_dtype not in (None, dtype):
            raise InputError(
                f"its header says {shard.header_dtype}, but {source} {dtype}",
                "leave `dtype` to the headers, and use files of one type",
                str(shard.path),
            )
    return np.dtype(dtype).newbyteorder("<")


def _split(shards: list[Shard], key: str, dtype: np.dtype, context: int) -> TokenSplit:
    """The split, after every check that needs no pass over its files."""
    for shard in shards:
        if (shard.size - shard.start) % dtype.itemsize:
            raise InputError(
                f"has {shard.size:,} bytes, which is not a whole number of {dtype.name} tokens, "
                "so it is truncated or of another type",
                "check `dtype`, and that the file was written to its end",
                str(shard.path),
            )
        if shard.size == 0 and len(shards) > 1:
            raise InputError(
                "is empty", "write or download it again, or remove it", str(shard.path)
            )
        if not shard.header_dtype and _looks_wider(map_shard(shard, dtype)):
            raise InputError(
                f"begins with every second token 0, as wider ids do when read as {dtype.name}",
                "set `dtype` to the type that the file was written with",
                str(shard.path),
            )
    check_length(sum(shard.length(dtype) for shard in shards), context, key, _name(shards))
    if len(shards) == 1:
        return TokenSplit(map_shard(shards[0], dtype), context)
    return ShardedSplit(ShardedTokens(shards, dtype), context)


def _name(shards: list[Shard]) -> str:
    return name_of([shard.path for shard in shards])


def _looks_wider(ids: np.ndarray) -> bool:
    """Whether these seem the halves of wider ids, which would train to a fine and false loss."""
    head = ids[:4096]
    return len(head) >= 64 and not head[1::2].any() and bool(head.any())


def _facts(
    shards: list[Shard], dtype: np.dtype, vocab_size: int, check_early: Callable[[], None]
) -> Arrays:
    """What `_scan` finds in the shards, whose tokens must be within the vocabulary."""

    def scan() -> Arrays:
        total = sum(shard.size for shard in shards)
        if total > _LONG_SCAN_BYTES:
            check_early()
            logger.info("Checking the %s of %s, once", size(total), _name(shards))
        return _scan(shards, dtype)

    # Scanning takes a second a gigabyte, and every command needs the result.
    facts = file_facts([shard.path for shard in shards], f"shards of {dtype.str}", scan)
    for shard, (lowest, highest) in zip(shards, facts["ranges"].tolist(), strict=True):
        if lowest < 0 or highest >= vocab_size:
            raise InputError(
                f"has tokens from {lowest:,} to {highest:,}, out of range for `vocab_size` "
                f"{vocab_size:,}",
                f"check `vocab_size`, and that the file was written as `dtype: {dtype.name}`",
                str(shard.path),
            )
    return facts


def _scan(shards: list[Shard], dtype: np.dtype) -> Arrays:
    """The digest of all the tokens, and each shard's own with its lowest and highest token."""
    whole = hashlib.sha256()
    digests = []
    ranges = []
    for shard in shards:
        # The digest of an only shard is that of the whole, and is not computed twice.
        own = hashlib.sha256() if len(shards) > 1 else whole
        extremes = []
        with open_input(shard.path) as file:
            file.seek(shard.start)
            while chunk := file.read(_CHUNK_BYTES):
                whole.update(chunk)
                if own is not whole:
                    own.update(chunk)
                ids = np.frombuffer(chunk, dtype)
                extremes += [int(ids.min()), int(ids.max())]
        if extremes:
            digests.append(own.hexdigest())
            ranges.append([min(extremes), max(extremes)])
        else:
            digests.append("")
            ranges.append([0, 0])
    return {
        "sha256": np.array(whole.hexdigest()),
        "shards": np.array(digests),
        "ranges": np.array(ranges, np.int64),
    }


def _warn_if_shared(
    seen: list[Shard], seen_facts: Arrays, held: list[Shard], held_facts: Arrays
) -> None:
    """Warn if a held-out split, or a shard of it, is a copy of an earlier split or shard."""
    earlier = _names_by_digest(seen, seen_facts)
    for digest, name in _names_by_digest(held, held_facts).items():
        if digest in earlier:
            warn("data", f"{name} has the same tokens as {earlier[digest]}, so it is not held out")
            return


def _names_by_digest(shards: list[Shard], facts: Arrays) -> dict[str, str]:
    """What messages call the whole split, and each shard of it that has tokens."""
    names = {str(facts["sha256"]): _name(shards)}
    for digest, shard in zip(facts["shards"].tolist(), shards, strict=True):
        if digest:
            names[digest] = str(shard.path)
    return names
