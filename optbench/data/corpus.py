"""From text to a data set: decoding, vocabularies, and windows over the tokens."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import repeat
from typing import Literal

import numpy as np

from optbench.data.array_cache import cached_arrays
from optbench.data.dataset import Dataset, TokenSplit, fingerprint
from optbench.errors import InputError
from optbench.text import to_text

Unit = Literal["char", "word"]

UNKNOWN = "<unk>"
_WORD = re.compile(r"\w+(?:['’-]\w+)*|<unk>|\S|\n")
_PRETOKENIZED_WORD = re.compile(r"\S+|\n")
_REST_OF_WORD = re.compile(r"\S*")
_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


def decode(raw: bytes, origin: str, encoding: str | None = None) -> str:
    """The text of a file, without a byte-order mark and with every line end as `\\n`."""
    remedy = "save it as UTF-8, or name its encoding, as in `encoding: latin-1` or `utf-16-le`"
    try:
        text = to_text(raw, encoding)
    except LookupError as error:
        raise InputError(
            f"unknown text encoding `{encoding}`", "use one of Python's names, such as `cp1252`"
        ) from error
    except ValueError as error:
        name = encoding or getattr(error, "encoding", "")
        raise InputError(f"is not {name.upper()} text: {error}", remedy, origin) from error
    if "\0" in text:
        raise InputError(
            "has NUL characters, so it is binary, or UTF-16 without a byte-order mark",
            remedy,
            origin,
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cut_position(content: str, fraction: float, unit: Unit) -> int:
    """The position that far into the text, moved to the end of a word if words are the unit."""
    # Rounded first, or 1 - 0.1 - 0.2 of 1,000 characters could come to 699.
    position = int(round(len(content) * fraction, 6))
    if unit == "word" and (rest := _REST_OF_WORD.match(content, position)):
        return rest.end()
    return position


def from_texts(
    texts: Mapping[str, str],
    origin: str,
    *,
    unit: Unit,
    vocab_size: int | None,
    context: int,
    pretokenized: bool = False,
) -> Dataset:
    """A data set from the texts of `train`, `val` and optionally `test`."""
    if unit == "word":
        pattern = _PRETOKENIZED_WORD if pretokenized else _WORD
        streams, size = _encode_words(texts, pattern, vocab_size)
    elif vocab_size is not None or pretokenized:
        key = "pretokenized" if pretokenized else "vocab_size"
        raise InputError(f"`{key}` applies to words only", f"set `unit: word`, or remove `{key}`")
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
    if context < 1:
        raise InputError(f"`context` is {context}", "use 1 or more")
    if len(tokens) <= context:
        raise InputError(
            f"is too short: the {_SPLIT_NAMES[split]} split has {len(tokens):,} tokens, and one "
            f"window of context {context:,} needs {context + 1:,}",
            "give more text, give that split a larger share of it, or lower `model.context`",
            origin,
        )
    return TokenSplit(tokens, context)


def _encode_characters(texts: Mapping[str, str]) -> tuple[dict[str, np.ndarray], int]:
    """Number the characters of all splits in sorted order, as nanoGPT does."""
    points = {
        name: np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        for name, text in texts.items()
    }
    seen = np.zeros(max(int(codes.max(initial=0)) for codes in points.values()) + 1, bool)
    for codes in points.values():
        seen[codes] = True
    size = int(seen.sum())
    ids = (np.cumsum(seen) - 1).astype(np.min_scalar_type(size))
    return {name: ids[codes] for name, codes in points.items()}, size


def _encode_words(
    texts: Mapping[str, str], pattern: re.Pattern[str], vocab_size: int | None
) -> tuple[dict[str, np.ndarray], int]:
    if vocab_size is not None and vocab_size < 2:
        raise InputError(
            f"`vocab_size` is {vocab_size}", "use 2 or more: the unknown token counts as one"
        )
    # A million words take a second. Change the entry's name along with `_number_words`.
    key = fingerprint(pattern.pattern, vocab_size, *texts, *texts.values())
    streams = cached_arrays(
        "decoded", f"words-1-{key}", lambda: _number_words(texts, pattern, vocab_size)
    )
    # Every word of the vocabulary occurs in the training split.
    return streams, int(streams["train"].max(initial=0)) + 1


def _number_words(
    texts: Mapping[str, str], pattern: re.Pattern[str], vocab_size: int | None
) -> dict[str, np.ndarray]:
    """Number the training split's words from 1 by falling frequency; 0 is any other word."""
    words = {name: pattern.findall(text) for name, text in texts.items()}
    counts = Counter(words["train"])
    del counts[UNKNOWN]
    vocabulary = [UNKNOWN, *sorted(counts, key=lambda word: (-counts[word], word))][:vocab_size]
    ids = {word: index for index, word in enumerate(vocabulary)}
    dtype = np.min_scalar_type(len(ids))
    return {
        name: np.fromiter(map(ids.get, split, repeat(0)), dtype, len(split))
        for name, split in words.items()
    }
