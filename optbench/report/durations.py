"""Lengths of time, in the unit that suits them."""

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


def in_largest_unit(seconds: float) -> tuple[float, str]:
    """A time as a number and the largest unit of which it has at least two."""
    for unit, length in _UNITS.items():
        if seconds >= 2 * length:
            return seconds / length, unit
    return seconds, "second"
