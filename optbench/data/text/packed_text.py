"""A long text, read and held in pieces.

As one `str`, a single emoji would make every character take four bytes, and each cut would copy.
"""

import io
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import BinaryIO

from optbench.common.errors import InputError
from optbench.common.text import stream_encoding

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


def pack(parts: Iterable[str]) -> PackedText:
    """The parts, of any lengths, as one text."""
    blocks: list[bytes] = []
    waiting: list[str] = []
    length = 0
    for part in parts:
        waiting.append(part)
        length += len(part)
        if length >= (len(blocks) + 1) * PIECE:
            text = "".join(waiting)
            end = len(text) - len(text) % PIECE
            blocks += [piece.encode("utf-8", "surrogatepass") for piece in pieces(text[:end])]
            waiting = [text[end:]]
    return PackedText([*blocks, "".join(waiting).encode("utf-8", "surrogatepass")], range(length))


def read_text(file: BinaryIO, origin: str, encoding: str | None = None) -> PackedText:
    """The text of a file, without a byte-order mark and with every line end as `\\n`."""
    with closing(read_pieces(file, origin, encoding)) as parts:
        return pack(parts)


def read_pieces(file: BinaryIO, origin: str, encoding: str | None) -> Generator[str]:
    """That text a piece at a time. The file must stay open until this has ended or is closed."""
    remedy = "save it as UTF-8, or name its encoding, as in `encoding: latin-1` or `utf-16-le`"
    head, mark = file.read(4), "\ufeff"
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
            yield piece.removeprefix(mark)
            mark = ""
    except ValueError as error:
        name, detail = encoding or getattr(error, "encoding", ""), str(error)
        if isinstance(error, UnicodeDecodeError):
            # The error counts from the start of the last read.
            position = file.tell() - len(error.object) + error.start
            detail = f"byte {error.object[error.start]:#04x} in position {position}: {error.reason}"
        raise InputError(f"is not {name.upper()} text: {detail}", remedy, origin) from error
    finally:
        reader.detach()
