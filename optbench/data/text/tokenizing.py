"""Tokenizing documents a little at a time, to the tokens that each would get as a whole.

A tokenizer needs a hundred times a text's size, so a long document is cut into pieces. Many
tokenizers treat the start of a text specially, as by putting a space before it. Each piece
therefore begins with the end of the one before, and the tokens of that overlap are dropped.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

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


def tokenize(
    documents: Iterable[Document],
    tokenizer: "Tokenizer",
    separator: int | None,
    characters: int,
    origin: str,
) -> Iterator[list[int]]:
    """The ids, a piece at a time, with `separator` between one document and the next."""
    from tqdm import tqdm

    hidden: bool | None = True
    if characters > LONG:
        logger.info("Tokenizing %s characters of %s, once", f"{characters:,}", origin)
        hidden = None  # which shows the bar only on a terminal
    pieces = chain.from_iterable(_cut(document, tokenizer, origin) for document in documents)
    before_document: list[int] = []  # nothing comes before the first
    with tqdm(total=characters, unit="char", unit_scale=True, leave=False, disable=hidden) as bar:
        for piece, ids in _encoded(pieces, tokenizer, origin):
            bar.update(len(piece.text) - piece.overlap)
            if piece.overlap:
                yield ids[len(piece.overlap_ids) :]
            else:
                yield before_document + ids
            if separator is not None:
                before_document = [separator]


def _encoded(
    pieces: Iterable[_Piece], tokenizer: "Tokenizer", origin: str
) -> Iterator[tuple[_Piece, list[int]]]:
    """Each piece with its ids. Two that disagree about their overlap are joined again."""
    previous: _Piece | None = None  # held back until the next piece has agreed with it
    previous_ids: list[int] = []
    for batch in _batches(pieces):
        encoded = _encode(tokenizer, [piece.text for piece in batch], origin)
        for piece, ids in zip(batch, encoded, strict=True):
            if previous and piece.overlap and not _agree(previous_ids, piece.overlap_ids, ids):
                piece = previous._replace(text=previous.text + piece.text[piece.overlap :])
                limits.UNCUT_TEXT.check(len(piece.text), origin, so_far=True)
                (ids,) = _encode(tokenizer, [piece.text], origin)
            elif previous:
                yield previous, previous_ids
            previous = piece
            previous_ids = ids
    if previous:
        yield previous, previous_ids


def _agree(before: list[int], overlap: tuple[int, ...], after: list[int]) -> bool:
    """Whether the ids of two pieces end and begin with those of the text that they share."""
    # The overlap begins at any character, so its first tokens may be ones that the text lacks.
    settled = overlap[len(overlap) // 2 :]
    ends_with_it = tuple(before[-len(settled) :]) == settled
    begins_with_it = tuple(after[: len(overlap)]) == overlap
    return ends_with_it and begins_with_it


def _batches(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    batch = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.text) + _COST_OF_A_PIECE
        if size >= _BATCH:
            yield batch
            batch = []
            size = 0
    yield batch


def _cut(document: Document, tokenizer: "Tokenizer", origin: str) -> Iterator[_Piece]:
    """The document as overlapping pieces, each of at least `PIECE` characters but the last."""
    rest = _Piece("")
    earliest_cut = PIECE
    for part in document:
        for start in range(0, len(part), PIECE):
            rest = rest._replace(text=rest.text + part[start : start + PIECE])
            # A cut leaves its overlap behind, so with one cut a piece the rest would keep growing.
            while len(rest.text) >= earliest_cut + PIECE // 2:
                cut = _find_cut(rest.text, earliest_cut, tokenizer, origin)
                if cut is None:
                    earliest_cut = len(rest.text) - OVERLAP
                    limits.UNCUT_TEXT.check(earliest_cut, origin, so_far=True)
                    break
                position, overlap_ids = cut
                yield rest._replace(text=rest.text[:position])
                rest = _Piece(rest.text[position - OVERLAP :], OVERLAP, overlap_ids)
                earliest_cut = PIECE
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
