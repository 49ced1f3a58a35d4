"""Counts, sizes and lists in English."""

import re
from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    """A number with its noun, as in `1 run` and `2,000 batches`."""
    if number == 1:
        return f"{number:,} {noun}"
    if noun.endswith("ch"):
        return f"{number:,} {noun}es"
    return f"{number:,} {noun}s"


def ordinal(number: int) -> str:
    """As in `1st`, `12th` and `23rd`."""
    if number % 100 in (11, 12, 13):
        return f"{number}th"
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def size(number: float) -> str:
    """Bytes, in decimal units."""
    if number >= 999.5e9:
        return f"{number / 1e9:,.0f} GB"
    if number >= 999.5e6:
        return f"{number / 1e9:.3g} GB"
    return f"{number / 1e6:.3g} MB"


def magnitude(number: float) -> str:
    """A large count to three digits, as in 134M."""
    rounded = float(f"{number:.3g}")
    for unit, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if rounded >= scale:
            return f"{rounded / scale:.3g}{unit}"
    return f"{rounded:.3g}"


def listing(items: Sequence[str]) -> str:
    if len(items) > 1:
        return f"{', '.join(items[:-1])} and {items[-1]}"
    return "".join(items)


def some(items: Sequence[str], most: int = 3) -> str:
    """A list that stays short."""
    rest = len(items) - most
    if rest > 1:
        return listing([*items[:most], count(rest, "other")])
    return listing(items)


def natural(name: str) -> list[str | int]:
    """A sort key under which `version_9` comes before `version_10`."""
    parts: list[str | int] = list(re.split(r"(\d{1,30})", name))
    parts[1::2] = map(int, parts[1::2])  # text and digits take turns
    return parts
