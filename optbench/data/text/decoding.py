"""Reading a corpus's bytes as text, a piece at a time.

Its encoding is never guessed, as that of a recipe or a log is: a wrong guess would train on the
wrong characters without a word, and the start of a large file says little about the rest.
"""

import codecs
import io
import sys
from collections.abc import Generator
from contextlib import closing
from typing import BinaryIO

from optbench.common.errors import InputError
from optbench.data.text import packed_text
from optbench.data.text.packed_text import PackedText, pack

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_REMEDY = "save it as UTF-8, or name its encoding, as in `encoding: latin-1` or `utf-16-le`"


def read_text(file: BinaryIO, origin: str, encoding: str | None = None) -> PackedText:
    """The text of a file, without a byte-order mark and with every line end as `\\n`."""
    with closing(read_pieces(file, origin, encoding)) as parts:
        return pack(parts)


def read_pieces(file: BinaryIO, origin: str, encoding: str | None) -> Generator[str]:
    """That text a piece at a time. The file must stay open until this has ended or is closed."""
    head = file.read(4)
    file.seek(0)
    try:
        reader = io.TextIOWrapper(file, _codec(head, encoding))
    except (LookupError, ValueError) as error:
        hint = "use one of Python's names, such as `cp1252`"
        raise InputError(f"unknown text encoding `{encoding}`", hint) from error
    is_first = True
    try:
        while piece := reader.read(packed_text.PIECE):
            if "\0" in piece:
                message = "has NUL characters, so it is binary, or UTF-16 without a byte-order mark"
                raise InputError(message, _REMEDY, origin)
            if is_first:
                piece = piece.removeprefix("\ufeff")
                is_first = False
            yield piece
    except ValueError as error:
        name = encoding or getattr(error, "encoding", "")
        detail = str(error)
        if isinstance(error, UnicodeDecodeError):
            # The error counts from the start of the last read.
            position = file.tell() - len(error.object) + error.start
            detail = f"byte {error.object[error.start]:#04x} in position {position}: {error.reason}"
        raise InputError(f"is not {name.upper()} text: {detail}", _REMEDY, origin) from error
    finally:
        reader.detach()


def _codec(head: bytes, encoding: str | None) -> str:
    """The codec that the recipe names, else that of the file's byte-order mark, else UTF-8."""
    marked = None
    for mark, name in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            marked = name
            break
    codec = codecs.lookup(encoding or marked or "utf-8").name
    if codec in ("utf-16", "utf-32") and not marked:
        # Python assumes the machine's byte order for whole texts, but not for streams.
        return f"{codec}-{sys.byteorder[0]}e"
    return codec
