"""From text to a data set: cuts, token ids, and windows over the tokens."""

import io
import sys
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.data.dataset import Dataset, TokenSplit, fingerprint
from optbench.data.early_check import run_early_check
from optbench.data.files.array_cache import cached_arrays
from optbench.data.text.packed_text import Text, pieces, read_text
from optbench.data.text.tokenizer import load_tokenizer, vocabulary_size
from optbench.data.text.tokenizing import LONG, VERSION, token_dtype, tokenize
from optbench.data.text.words import encode_words, end_of_word

Unit = Literal["char", "word"]

_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


def decode(raw: bytes, origin: str) -> str:
    """The text of a file, without a byte-order mark and with every line end as `\\n`."""
    return str(read_text(io.BytesIO(raw), origin))


def share_of(length: int, fraction: float) -> int:
    # Rounded first, or 1 - 0.1 - 0.2 of 1,000 characters could come to 699.
    return int(round(length * fraction, 6))


def cut_position(content: Text, fraction: float, unit: Unit) -> int:
    """The position that far into the text, moved to the end of a word if words are the unit."""
    position = share_of(len(content), fraction)
    if unit == "word":
        return end_of_word(content, position)
    return position


def check_settings(
    unit: Unit, vocab_size: int | None, pretokenized: bool, tokenizer: str | None, context: int
) -> None:
    """Refuse keys that contradict each other, which needs no text."""
    given = {"pretokenized": pretokenized, "vocab_size": vocab_size is not None}
    for key, is_given in (given | {"unit": unit == "word"}).items():
        if is_given and tokenizer is not None:
            message = f"`{key}` does not apply with `tokenizer`, which has its own vocabulary"
            raise InputError(message, f"remove `{key}` or `tokenizer`")
        if is_given and unit != "word":
            hint = f"set `unit: word`, or remove `{key}`"
            raise InputError(f"`{key}` applies to words only", hint)
    _check_context(context)


def from_texts(
    texts: Mapping[str, Text],
    origin: str,
    *,
    unit: Unit,
    vocab_size: int | None,
    context: int,
    pretokenized: bool = False,
    tokenizer: str | None = None,
) -> Dataset:
    """A data set from the texts of `train`, `val` and optionally `test`."""
    check_settings(unit, vocab_size, pretokenized, tokenizer, context)
    with limits.within_memory(origin, limits.USE_TOKENS):
        if tokenizer is not None:
            streams, size = _encode_with(tokenizer, texts, origin, context)
        elif unit == "word":
            streams, size = encode_words(texts, origin, pretokenized, vocab_size)
        else:
            streams, size = _encode_characters(texts)
    splits = {name: windows(tokens, context, name, origin) for name, tokens in streams.items()}
    if size < 2:
        raise InputError("has only one distinct token", "give a text with more variety", origin)
    return Dataset(
        train=splits["train"],
        val=splits["val"],
        test=splits.get("test"),
        num_classes=size,
        fingerprint=fingerprint("text", size, context, *streams.values()),
        tokens_per_example=context,
    )


def windows(tokens: np.ndarray, context: int, split: str, origin: str) -> TokenSplit:
    """One split's tokens as windows, of which there must be at least one."""
    check_length(len(tokens), context, split, origin)
    return TokenSplit(tokens, context)


def check_length(length: int, context: int, split: str, origin: str) -> None:
    _check_context(context)
    if length <= context:
        raise InputError(
            f"is too short: the {_SPLIT_NAMES[split]} split has {length:,} tokens, and one "
            f"window of context {context:,} needs {context + 1:,}",
            "give more text, give that split a larger share of it, or lower `model.context`",
            origin,
        )


def _check_context(context: int) -> None:
    if context < 1:
        raise InputError(f"`context` is {context}", "use 1 or more")


def _encode_with(
    name: str, texts: Mapping[str, Text], origin: str, context: int
) -> tuple[dict[str, np.ndarray], int]:
    """Tokenize each split as one document, for texts that are in memory already."""
    tokenizer = load_tokenizer(name)
    size = vocabulary_size(tokenizer)

    def encode(text: Text) -> np.ndarray:
        batches = tokenize([pieces(text)], tokenizer, None, len(text), origin)
        return np.concatenate([np.array(ids, token_dtype(size)) for ids in batches])

    def build() -> dict[str, np.ndarray]:
        if sum(map(len, texts.values())) > LONG:
            run_early_check(size, context, "test" in texts)
        return {split: encode(text) for split, text in texts.items()}

    digests = [fingerprint(split, piece) for split, text in texts.items() for piece in pieces(text)]
    key = fingerprint(VERSION, tokenizer.to_str(), *texts, *digests)
    return cached_arrays("decoded", f"tokens-{key}", build), size


def _encode_characters(texts: Mapping[str, Text]) -> tuple[dict[str, np.ndarray], int]:
    """Number the characters of all splits in sorted order, as nanoGPT does."""
    seen = np.zeros(sys.maxunicode + 1, bool)
    for text in texts.values():
        for codes in _code_points(text):
            seen[codes] = True
    size = int(seen.sum())
    ids = (np.cumsum(seen) - 1).astype(np.min_scalar_type(size))
    streams = {name: np.empty(len(text), ids.dtype) for name, text in texts.items()}
    for name, text in texts.items():
        start = 0
        for codes in _code_points(text):
            streams[name][start : start + len(codes)] = ids[codes]
            start += len(codes)
    return streams, size


def _code_points(text: Text) -> Iterator[np.ndarray]:
    for piece in pieces(text):
        yield np.frombuffer(piece.encode("utf-32-le", "surrogatepass"), "<u4")
