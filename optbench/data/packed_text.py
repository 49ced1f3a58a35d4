"""A long text, read and held in pieces.

As one `str`, a single emoji would make every character take four bytes, and each cut would copy.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from optbench.errors import InputError
from optbench.text import stream_encoding

PIECE = 2**20  # characters


@dataclass(frozen=True)
class PackedText:
    """The characters at `span` of blocks of UTF-8, which hold `PIECE` characters each."""

    blocks: list[bytes]
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def __getitem__(self, part: slice) -> "PackedText":
        return PackedText(self.blocks, self.span[part])

    def __str__(self) -> str:
        first, skip = divmod(self.span.start, PIECE)
        blocks = self.blocks[first : -(-self.span.stop // PIECE)]
        return b"".join(blocks).decode("utf-8", "surrogatepass")[skip : skip + len(self)]


Text = str | PackedText


def pieces(text: Text) -> Iterator[str]:
    return (str(text[start : start + PIECE]) for start in range(0, len(text), PIECE))


def read_text(file: BinaryIO, origin: str, encoding: str | None = None) -> PackedText:
    """The text of a file, without a byte-order mark and with every line end as `\\n`."""
    remedy = "save it as UTF-8, or name its encoding, as in `encoding: latin-1` or `utf-16-le`"
    head, blocks, length = file.read(4), [], 0
    file.seek(0)
    try:
        reader = io.TextIOWrapper(file, stream_encoding(head, encoding))
    except (LookupError, ValueError) as error:
        raise InputError(
            f"unknown text encoding `{encoding}`", "use one of Python's names, such as `cp1252`"
        ) from error
    try:
        while piece := reader.read(PIECE):
            if "\0" in piece:
                raise InputError(
                    "has NUL characters, so it is binary, or UTF-16 without a byte-order mark",
                    remedy,
                    origin,
                )
            blocks.append(piece.encode("utf-8", "surrogatepass"))
            length += len(piece)
    except ValueError as error:
        name, detail = encoding or getattr(error, "encoding", ""), str(error)
        if isinstance(error, UnicodeDecodeError):
            # The error counts from the start of the last read.
            position = file.tell() - len(error.object) + error.start
            detail = f"byte {error.object[error.start]:#04x} in position {position}: {error.reason}"
        raise InputError(f"is not {name.upper()} text: {detail}", remedy, origin) from error
    finally:
        reader.detach()
    text = PackedText(blocks, range(length))
    return text[1:] if str(text[:1]) == "\ufeff" else text
