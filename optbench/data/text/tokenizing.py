"""Tokenizing documents a little at a time, to the tokens that each would get as a whole.

A tokenizer needs a hundred times a text's size, so a long document is cut into pieces. Many
tokenizers treat the start of a text specially, as by putting a space before it. Each piece
therefore begins with the end of the one before, and the tokens of that overlap are dropped.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError, logger
from optbench.data.text.documents import Document

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Raise this when a change to reading or tokenizing makes the entries in users' caches wrong.
VERSION = 1

# All in characters.
PIECE = 2**16
OVERLAP = 2**9
_BATCH = 2**21
_COST_OF_A_PIECE = 100  # so that a batch of very short rows is no larger in memory
LONG = 5_000_000  # more takes long enough to be announced, and to come after every check

_SPACE = re.compile(r"(?<=\S)\s")
# Only for text without spaces: within a word, a Unigram model breaks ties by rounding errors.
_SPACE_OR_MARK = re.compile(r"(?<=\S)\s|(?<=\w)[^\w\s]")
_TRIES = 32


class _Piece(NamedTuple):
    text: str
    overlap: int = 0  # characters; none if the piece begins a document
    overlap_ids: tuple[int, ...] = ()


def token_dtype(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


def tokenize(
    documents: Iterable[Document],
    tokenizer: "Tokenizer",
    separator: int | None,
    characters: int,
    origin: str,
) -> Iterator[list[int]]:
    """The ids, a piece at a time, with `separator` between one document and the next."""
    from tqdm import tqdm

    if characters > LONG:
        logger.info("Tokenizing %s characters of %s, once", f"{characters:,}", origin)
    pieces = (piece for document in documents for piece in _cut(document, tokenizer, origin))
    between: list[int] = []
    hidden = None if characters > LONG else True  # None shows it only on a terminal
    with tqdm(total=characters, unit="char", unit_scale=True, leave=False, disable=hidden) as bar:
        for piece, ids in _encoded(pieces, tokenizer, origin):
            bar.update(len(piece.text) - piece.overlap)
            yield ids[len(piece.overlap_ids) :] if piece.overlap else between + ids
            if separator is None:
                between = []
            else:
                between = [separator]


def _encoded(
    pieces: Iterable[_Piece], tokenizer: "Tokenizer", origin: str
) -> Iterator[tuple[_Piece, list[int]]]:
    """Each piece with its ids. Two that disagree about their overlap are joined again."""
    held: tuple[_Piece, list[int]] | None = None
    for batch in _batches(pieces):
        encoded = _encode(tokenizer, [piece.text for piece in batch], origin)
        for piece, ids in zip(batch, encoded, strict=True):
            if held and piece.overlap and not _agree(held[1], piece.overlap_ids, ids):
                piece = held[0]._replace(text=held[0].text + piece.text[piece.overlap :])
                limits.UNCUT_TEXT.check(len(piece.text), origin, so_far=True)
                (ids,) = _encode(tokenizer, [piece.text], origin)
            elif held:
                yield held
            held = piece, ids
    if held:
        yield held


def _agree(before: list[int], overlap: tuple[int, ...], after: list[int]) -> bool:
    # The overlap begins at any character, so its first tokens may be ones that the text lacks.
    settled = overlap[len(overlap) // 2 :]
    return tuple(before[-len(settled) :]) == settled and tuple(after[: len(overlap)]) == overlap


def _batches(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size = size + len(piece.text) + _COST_OF_A_PIECE
        if size >= _BATCH:
            yield batch
            batch, size = [], 0
    yield batch


def _cut(document: Document, tokenizer: "Tokenizer", origin: str) -> Iterator[_Piece]:
    rest, searched = _Piece(""), PIECE
    for part in document:
        for start in range(0, len(part), PIECE):
            rest = rest._replace(text=rest.text + part[start : start + PIECE])
            # A cut leaves its overlap behind, so with one cut a piece the rest would keep growing.
            while len(text := rest.text) >= searched + PIECE // 2:
                cut = _find_cut(text, searched, tokenizer, origin)
                if cut is None:
                    searched = len(text) - OVERLAP
                    limits.UNCUT_TEXT.check(searched, origin, so_far=True)
                    break
                position, overlap_ids = cut
                yield rest._replace(text=text[:position])
                rest, searched = _Piece(text[position - OVERLAP :], OVERLAP, overlap_ids), PIECE
    yield rest


def _find_cut(
    text: str, start: int, tokenizer: "Tokenizer", origin: str
) -> tuple[int, tuple[int, ...]] | None:
    """The end of a word whose tokens the next words do not change, and the tokens before it."""
    if len(text) < 8 * PIECE:
        ends = _SPACE
    else:
        ends = _SPACE_OR_MARK
    for match in islice(ends.finditer(text, start, len(text) - OVERLAP), _TRIES):
        cut = match.start()
        around = text[cut - OVERLAP : cut + OVERLAP]
        before, both = _encode(tokenizer, [around[:OVERLAP], around], origin)
        if before and both[: len(before)] == before:
            return cut, tuple(before)
    return None


def _encode(tokenizer: "Tokenizer", texts: list[str], origin: str) -> list[list[int]]:
    try:
        return [one.ids for one in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    except MemoryError:
        raise
    except Exception as error:  # the library raises nothing narrower
        hint = "use a tokenizer that has a token for every character, or an unknown token"
        raise InputError(f"cannot be tokenized: {error}", hint, origin) from None
