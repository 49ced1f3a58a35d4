"""Cutting a text, in order, into its training, validation and test parts."""

from typing import Literal

from optbench.common.errors import InputError
from optbench.data.text.packed_text import PackedText, Text
from optbench.data.text.words import end_of_word

Unit = Literal["char", "word"]


def check_fractions(val_fraction: float, test_fraction: float) -> None:
    if not (val_fraction > 0 and test_fraction >= 0 and val_fraction + test_fraction < 1):
        raise InputError(
            f"`val_fraction` is {val_fraction} and `test_fraction` is {test_fraction}",
            "`val_fraction` must be above 0, `test_fraction` 0 or more, and their sum below 1",
        )


def split_text(
    content: PackedText, val_fraction: float, test_fraction: float, unit: Unit
) -> dict[str, PackedText]:
    """The texts of `train`, `val` and, if its fraction is not 0, `test`."""
    val_start = cut_position(content, 1 - val_fraction - test_fraction, unit)
    test_start = cut_position(content, 1 - test_fraction, unit)
    texts = {"train": content[:val_start], "val": content[val_start:test_start]}
    if test_fraction:
        texts["test"] = content[test_start:]
    return texts


def cut_position(content: Text, fraction: float, unit: Unit) -> int:
    """The position that far into the text, moved to the end of a word if words are the unit."""
    position = share_of(len(content), fraction)
    if unit == "word":
        return end_of_word(content, position)
    return position


def share_of(length: int, fraction: float) -> int:
    # Rounded first, or 1 - 0.1 - 0.2 of 1,000 characters could come to 699.
    return int(round(length * fraction, 6))
