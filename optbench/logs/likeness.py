"""When two curves that agree must be one run, and no chance tie."""

from collections.abc import Iterable

# Two independent runs do not agree in so many different values, or in so many digits of a loss.
TELLING_VALUES, TELLING_DIGITS = 5, 7


def significant_digits(values: Iterable[float]) -> int:
    """Those of all the values together."""
    mantissas = (f"{value:.11e}".partition("e")[0] for value in values)
    return sum(len(mantissa.replace(".", "").strip("-0")) for mantissa in mantissas)
