"""Numbering the characters of texts."""

import sys
from collections.abc import Iterator, Mapping

import numpy as np

from optbench.data.text.packed_text import Text, pieces


def encode_characters(texts: Mapping[str, Text]) -> tuple[dict[str, np.ndarray], int]:
    """Each split's ids, and the size of the vocabulary.

    The characters of all splits are numbered in sorted order, as nanoGPT does.
    """
    is_used = np.zeros(sys.maxunicode + 1, bool)
    for text in texts.values():
        for codes in _code_points(text):
            is_used[codes] = True
    size = int(is_used.sum())
    id_of_code = (np.cumsum(is_used) - 1).astype(np.min_scalar_type(size))

    streams = {}
    for split, text in texts.items():
        ids = np.empty(len(text), id_of_code.dtype)
        start = 0
        for codes in _code_points(text):
            ids[start : start + len(codes)] = id_of_code[codes]
            start += len(codes)
        streams[split] = ids
    return streams, size


def _code_points(text: Text) -> Iterator[np.ndarray]:
    for piece in pieces(text):
        yield np.frombuffer(piece.encode("utf-32-le", "surrogatepass"), "<u4")
