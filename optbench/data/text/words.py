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
    digests = []
    for split, text in texts.items():
        for piece in pieces(text):
            raw = piece.encode("utf-8", "surrogatepass")
            digests.append(fingerprint(split, np.frombuffer(raw, np.uint8)))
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
    first_ids = defaultdict(count(1).__next__, {UNKNOWN: 0})
    parts: dict[str, list[np.ndarray]] = {split: [] for split in texts}
    held_out = [split for split in texts if split != "train"]
    for split in ["train", *held_out]:
        for words in _words(texts[split], pattern, origin):
            if split == "train":
                ids = map(first_ids.__getitem__, words)  # which numbers a new word
            else:
                ids = map(first_ids.get, words, repeat(0))
            part = np.fromiter(ids, np.uint32, len(words))
            distinct = len(first_ids)
            parts[split].append(part.astype(np.min_scalar_type(distinct)))
            limits.DISTINCT_WORDS.check(distinct, origin, so_far=True)
            limits.VOCABULARY.check(min(distinct, vocab_size or distinct), origin, so_far=True)

    final_ids = _ids_by_frequency(first_ids, parts["train"], vocab_size)
    # To save memory, the words are let go and each part is replaced where it stands.
    first_ids.clear()
    for own in parts.values():
        for index, part in enumerate(own):
            own[index] = final_ids[part]
    no_words = final_ids[:0]
    return {split: np.concatenate([no_words, *own]) for split, own in parts.items()}


def _ids_by_frequency(
    first_ids: Mapping[str, int], train: list[np.ndarray], vocab_size: int | None
) -> np.ndarray:
    """The final id for each of `first_ids`. Equally frequent words are in alphabetical order."""
    counts = np.zeros(len(first_ids), np.int64)
    for part in train:
        np.add.at(counts, part, 1)
    alphabetical = np.fromiter(map(first_ids.get, sorted(first_ids)), np.int64, len(first_ids))
    alphabetical = alphabetical[alphabetical != first_ids[UNKNOWN]]
    kept = alphabetical[np.argsort(-counts[alphabetical], kind="stable")]
    if vocab_size:
        kept = kept[: vocab_size - 1]
    final_ids = np.zeros(len(counts), np.min_scalar_type(len(kept) + 1))
    final_ids[kept] = np.arange(1, len(kept) + 1)
    return final_ids
