"""Text of the user's own: plain files, JSON lines and Parquet."""

import os
from collections.abc import Iterator
from pathlib import Path

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.data.dataset import Dataset, fingerprint
from optbench.data.early_check import run_early_check
from optbench.data.files.opening import open_input
from optbench.data.files.patterns import Paths, find_files, name_of
from optbench.data.text.corpus import (
    Unit,
    check_settings,
    cut_position,
    from_texts,
    share_of,
    windows,
)
from optbench.data.text.documents import Documents
from optbench.data.text.packed_text import PackedText, pack, read_text
from optbench.data.text.token_cache import cached_tokens
from optbench.data.text.tokenizer import load_tokenizer, vocabulary_size


def text(
    *,
    path: Paths,
    field: str | None = None,
    tokenizer: str | None = None,
    unit: Unit = "char",
    vocab_size: int | None = None,
    pretokenized: bool = False,
    val_fraction: float = 0.1,
    test_fraction: float = 0.0,
    encoding: str | None = None,
    context: int = 32,
) -> Dataset:
    """Plain text, JSON lines or Parquet, read as characters, as words or by a tokenizer.

    The whole is cut in order: training text, then validation text, then test text.
    """
    check_fractions(val_fraction, test_fraction)
    check_settings(unit, vocab_size, pretokenized, tokenizer, context)
    files = find_files(path, "path")
    origin = name_of(files)
    documents = Documents(files, field, encoding)
    if tokenizer is not None:
        with limits.within_memory(origin, "store it as shorter documents"):
            documents.check()
            return _tokenized(documents, tokenizer, origin, val_fraction, test_fraction, context)
    limits.TEXT_BYTES.check(sum(map(os.path.getsize, filter(os.path.isfile, files))), origin)
    with limits.within_memory(origin, limits.USE_TOKENS):
        documents.check()
        content = pack(_joined(documents, origin))
    return from_texts(
        cut_text(content, val_fraction, test_fraction, unit),
        origin,
        unit=unit,
        vocab_size=vocab_size,
        context=context,
        pretokenized=pretokenized,
    )


def check_fractions(val_fraction: float, test_fraction: float) -> None:
    if not (val_fraction > 0 and test_fraction >= 0 and val_fraction + test_fraction < 1):
        raise InputError(
            f"`val_fraction` is {val_fraction} and `test_fraction` is {test_fraction}",
            "`val_fraction` must be above 0, `test_fraction` 0 or more, and their sum below 1",
        )


def read_corpus(path: Path, encoding: str | None = None) -> PackedText:
    with open_input(path) as file, limits.within_memory(str(path), limits.USE_TOKENS):
        limits.TEXT_BYTES.check(path.stat().st_size, str(path))
        return read_text(file, str(path), encoding)


def cut_text(
    content: PackedText, val_fraction: float, test_fraction: float, unit: Unit
) -> dict[str, PackedText]:
    val_start = cut_position(content, 1 - val_fraction - test_fraction, unit)
    test_start = cut_position(content, 1 - test_fraction, unit)
    texts = {"train": content[:val_start], "val": content[val_start:test_start]}
    return texts | ({"test": content[test_start:]} if test_fraction else {})


def _joined(documents: Documents, origin: str) -> Iterator[str]:
    length = 0
    for index, document in enumerate(documents):
        if index:
            yield "\n"
        for part in document:
            # A compressed file's size says little about its text's.
            limits.TEXT_BYTES.check(length := length + len(part), origin, so_far=True)
            yield part


def _tokenized(
    documents: Documents,
    name: str,
    origin: str,
    val_fraction: float,
    test_fraction: float,
    context: int,
) -> Dataset:
    tokenizer = load_tokenizer(name)
    size = vocabulary_size(tokenizer)
    tokens, digest = cached_tokens(
        documents,
        name,
        tokenizer,
        origin,
        lambda: run_early_check(size, context, test_fraction > 0),
    )
    # The tokens are cut and not the text, so that one cache entry serves any fractions.
    val_start = share_of(len(tokens), 1 - val_fraction - test_fraction)
    test_start = share_of(len(tokens), 1 - test_fraction)
    return Dataset(
        train=windows(tokens[:val_start], context, "train", origin),
        val=windows(tokens[val_start:test_start], context, "val", origin),
        test=windows(tokens[test_start:], context, "test", origin) if test_fraction else None,
        num_classes=size,
        fingerprint=fingerprint("tokenized", size, context, digest, val_start, test_start),
        tokens_per_example=context,
    )
