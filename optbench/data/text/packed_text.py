"""A long text, held in pieces.

As one `str`, a single emoji would make every character take four bytes, and each cut would copy.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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
        first_block, skipped = divmod(self.span.start, PIECE)
        end_block = math.ceil(self.span.stop / PIECE)
        text = b"".join(self.blocks[first_block:end_block]).decode("utf-8", "surrogatepass")
        return text[skipped : skipped + len(self)]


Text = str | PackedText


def pieces(text: Text) -> Iterator[str]:
    """The text as strings of `PIECE` characters."""
    for start in range(0, len(text), PIECE):
        yield str(text[start : start + PIECE])


def pack(parts: Iterable[str]) -> PackedText:
    """The parts, of any lengths, as one text."""
    blocks: list[bytes] = []
    waiting: list[str] = []  # parts that do not yet fill a block
    length = 0
    for part in parts:
        waiting.append(part)
        length += len(part)
        if length >= (len(blocks) + 1) * PIECE:
            text = "".join(waiting)
            end = len(text) - len(text) % PIECE
            blocks += [piece.encode("utf-8", "surrogatepass") for piece in pieces(text[:end])]
            waiting = [text[end:]]
    blocks.append("".join(waiting).encode("utf-8", "surrogatepass"))
    return PackedText(blocks, range(length))
