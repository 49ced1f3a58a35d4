"""Whether the last line of a file, which has no line end, was cut off while it was written.

Many whole files end without a line end too, so the line must also be unlike those above it.
"""

import re
import statistics
from collections import Counter
from collections.abc import Sequence

from optbench.common.metrics import guess_goal
from optbench.common.warnings import warn

COMPARED = 200  # lines above the last

_DECIMAL = re.compile(r"[+-]?(?P<whole>\d+)(?:[.,](?P<decimals>\d*))?(?P<exponent>e[+-]?\d+)?%?")
# No writer ends a number here. Python and C give an exponent two digits.
_UNFINISHED = re.compile(r"[+-]?[\d.,]*\d(e[+-]?|e[+-]0)|[+-]?in?|n")
_BLANK = ("", "na", "nan")
_RATE = re.compile(r"(^|[/_])(lr\d?|learning_rate)([/_]|$)")


def warn_of_last_line(where: object) -> None:
    warn("left_out", f"{where}: the last line seems to be cut off, so it is left out")


def is_cut_off_row(
    row: Sequence[str], above: Sequence[Sequence[str]], names: Sequence[str]
) -> bool:
    """`names` are the table's columns. Some writers leave out a row's last empty cells."""
    if len(row) < min(map(len, [names, *above])):
        return True
    last = len(row) - 1
    if last >= len(names):
        return False
    column = [cells[last] for cells in above if len(cells) > last]
    return is_cut_off_cell(row[last], column, names[last])


def is_cut_off_cell(cell: str, above: Sequence[str], name: str) -> bool:
    """`above` has the earlier cells of the column `name`."""
    cell = cell.strip().lower()
    others = [other.strip().lower() for other in above]
    others = [other for other in others if other not in _BLANK]
    if cell in _BLANK or cell in others:
        return False
    numbers = [match for match in map(_DECIMAL.fullmatch, others) if match]
    if numbers and _UNFINISHED.fullmatch(cell):
        return True
    number = _DECIMAL.fullmatch(cell)
    if number and number["decimals"] == "":  # NumPy prints 1.0 as `1.`, and would do so above
        return not any(other["decimals"] == "" for other in numbers)
    if number and any(other["decimals"] for other in numbers):
        # A schedule may well end at a round rate.
        return not _RATE.search(name) and _lacks_digits(number, numbers, name)
    return _begins_a_label(cell, others)


def _lacks_digits(number: re.Match[str], others: list[re.Match[str]], name: str) -> bool:
    lengths = [_digits(other) for other in others]
    if _digits(number) >= min(lengths):
        return _lacks_exponent(number, others)
    # A writer that keeps a closing zero gives every number the same digits.
    padded = any((other["decimals"] or "").endswith("0") for other in others)
    if padded and len(set(lengths)) == 1 and lengths[0] > 3:
        return True
    if guess_goal(name) == "max" and number[0] in ("1", "1.0", "100", "100.0"):
        return False
    if number["decimals"] is None:
        shorter = len(number["whole"]) < min(len(other["whole"]) for other in others)
        if number[0] == "0" or (shorter and min(lengths) > 2):
            return True
    # One whole number in a thousand ends in three zeros that its writer dropped.
    return statistics.median(lengths) - _digits(number) >= 3


def _digits(number: re.Match[str]) -> int:
    """The characters from the decimal mark on."""
    return len(number[0]) - number.end("whole")


def _lacks_exponent(number: re.Match[str], others: list[re.Match[str]]) -> bool:
    """Whether a value after 1.2e-05 is 1.1, and not 0.00011."""
    before = others[-1]["exponent"] or ""
    return before.startswith("e-") and not number["exponent"] and number["whole"] != "0"


def _begins_a_label(cell: str, others: list[str]) -> bool:
    """Whether it is new in a column of labels or steps that recur, and is the start of one."""
    counts = Counter(others[1:])  # the lines that are compared may begin within a run
    if not counts or statistics.median_low(counts.values()) < 2:
        return False
    return any(other.startswith(cell) for other in counts)
