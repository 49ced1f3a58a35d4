"""Turning the bytes of a user's file into text, for recipes, corpora and logs alike."""

import codecs
import contextlib
import sys

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def to_text(data: bytes, *, unmarked_utf16: bool = False, legacy: bool = False) -> str:
    """Decode as a byte-order mark says, else as UTF-8.

    The two optional guesses are kept for recipes and CSV files. A new format should use neither.
    """
    encoding = _marked(data)
    head = data[:200]
    if not encoding and unmarked_utf16 and (0 in head[:2] or head.count(0) > len(head) / 4):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if not encoding and legacy:
        for name in ("utf-8-sig", "cp1252", "latin-1"):
            with contextlib.suppress(UnicodeDecodeError):
                return data.decode(name)
    return data.decode(encoding or "utf-8").removeprefix("\ufeff")


def stream_encoding(head: bytes, encoding: str | None = None) -> str:
    """The codec for a file that is read in pieces: `encoding`, else as its first bytes say."""
    name = codecs.lookup(encoding or _marked(head) or "utf-8").name
    if name in _MARKS.values() and not _marked(head):
        # Python assumes the machine's byte order for whole texts, but not for streams.
        return f"{name}-{sys.byteorder[0]}e"
    return name


def _marked(data: bytes) -> str | None:
    return next((_MARKS[mark] for mark in _MARKS if data.startswith(mark)), None)
