"""Cutting texts into words, and numbering them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count, repeat

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.data.dataset import fingerprint
from optbench.data.files.array_cache import cached_arrays
from optbench.data.text.packed_text import Text, pieces

UNKNOWN = "<unk>"
_WORD = re.compile(r"\w+(?:['’-]\w+)*|<unk>|\S|\n")
_PRETOKENIZED_WORD = re.compile(r"\S+|\n")
_SPACE = re.compile(r"\s")


def encode_words(
    texts: Mapping[str, Text], origin: str, pretokenized: bool, vocab_size: int | None
) -> tuple[dict[str, np.ndarray], int]:
    """Each split's ids, and the size of the vocabulary."""
    if vocab_size is not None and vocab_size < 2:
        raise InputError(
            f"`vocab_size` is {vocab_size}", "use 2 or more: the unknown token counts as one"
        )
    if pretokenized:
        pattern = _PRETOKENIZED_WORD
    else:
        pattern = _WORD
    # A million words take a second. Change the entry's name along with `_number`.
    digests = [
        fingerprint(name, np.frombuffer(piece.encode("utf-8", "surrogatepass"), np.uint8))
        for name, text in texts.items()
        for piece in pieces(text)
    ]
    key = fingerprint(pattern.pattern, vocab_size, *texts, *digests)
    streams = cached_arrays(
        "decoded", f"words-2-{key}", lambda: _number(texts, origin, pattern, vocab_size)
    )
    # Every word of the vocabulary occurs in the training split.
    return streams, int(streams["train"].max(initial=0)) + 1


def end_of_word(text: Text, position: int) -> int:
    """The first space or line end from `position` on, or else the end of the text."""
    for piece in pieces(text[position:]):
        space = _SPACE.search(piece)
        if space:
            return position + space.start()
        position += len(piece)
    return position


def _words(text: Text, pattern: re.Pattern[str], origin: str) -> Iterator[list[str]]:
    """The words, a piece at a time: as strings, all of them would take ten times the text."""
    while len(text):
        # No word holds a space, so a cut before one changes nothing.
        start = len(next(pieces(text)))
        end = end_of_word(text, start)
        limits.UNBROKEN_TEXT.check(end - start, origin, so_far=True)
        yield pattern.findall(str(text[:end]))
        text = text[end:]


def _number(
    texts: Mapping[str, Text], origin: str, pattern: re.Pattern[str], vocab_size: int | None
) -> dict[str, np.ndarray]:
    """Number the training split's words from 1 by falling frequency; 0 is any other word."""
    # Until the frequencies are known, words are numbered as they first appear.
    seen = defaultdict(count(1).__next__, {UNKNOWN: 0})
    parts: dict[str, list[np.ndarray]] = {name: [] for name in texts}
    for name in sorted(texts, key=lambda name: name != "train"):
        for words in _words(texts[name], pattern, origin):
            if name == "train":
                ids = map(seen.__getitem__, words)
            else:
                ids = map(seen.get, words, repeat(0))
            part = np.fromiter(ids, np.uint32, len(words))
            parts[name].append(part.astype(np.min_scalar_type(len(seen))))
            limits.DISTINCT_WORDS.check(len(seen), origin, so_far=True)
            limits.VOCABULARY.check(min(len(seen), vocab_size or len(seen)), origin, so_far=True)
    counts = np.zeros(len(seen), np.int64)
    for part in parts["train"]:
        np.add.at(counts, part, 1)
    del seen[UNKNOWN]
    alphabetical = np.fromiter(map(seen.get, sorted(seen)), np.int64, len(seen))
    kept = alphabetical[np.argsort(-counts[alphabetical], kind="stable")]
    if vocab_size:
        kept = kept[: vocab_size - 1]
    final = np.zeros(len(counts), np.min_scalar_type(len(kept) + 1))
    final[kept] = np.arange(1, len(kept) + 1)
    seen.clear()
    for own in parts.values():
        for index, part in enumerate(own):
            own[index] = final[part]
    return {name: np.concatenate([final[:0], *own]) for name, own in parts.items()}
