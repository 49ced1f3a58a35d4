"""Counts, sizes and lists in English."""

import re
from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    if number == 1:
        plural = ""
    else:
        plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{plural}"


def ordinal(number: int) -> str:
    if number % 100 in (11, 12, 13):
        last = 0
    else:
        last = number % 10
    return f"{number}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(last, 'th') }"


def size(number: float) -> str:
    """Bytes, in decimal units."""
    if number >= 999.5e6:
        unit, scale = ("GB", 1e9)
    else:
        unit, scale = ("MB", 1e6)
    if number >= 999.5e9:
        return f"{number / scale:,.0f} {unit}"
    return f"{number / scale:.3g} {unit}"


def magnitude(number: float) -> str:
    """A large count to three digits, as in 134M."""
    rounded = float(f"{number:.3g}")
    units = (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3))
    unit, scale = next((pair for pair in units if rounded >= pair[1]), ("", 1))
    return f"{rounded / scale:.3g}{unit}"


def listing(items: Sequence[str]) -> str:
    if len(items) > 1:
        return f"{', '.join(items[:-1])} and {items[-1]}"
    return "".join(items)


def some(items: Sequence[str], most: int = 3) -> str:
    """A list that stays short."""
    rest = len(items) - most
    return listing([*items[:most], count(rest, "other")] if rest > 1 else items)


def natural(name: str) -> list[str | int]:
    """A sort key under which `version_9` comes before `version_10`."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d{1,30})", name))]
