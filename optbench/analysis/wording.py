"""Numbers and verdicts in words, with only the digits that the noise supports."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from optbench.analysis.resampling import Interval
from optbench.analysis.rows import Row
from optbench.analysis.run_sets.run_set import Question
from optbench.analysis.statistics import ALPHA
from optbench.common.phrases import count, listing

NOTHING = "–"
Table = tuple[list[str], list[list[str]]]


def rounded(value: float, noise: float | None, sign: str = "") -> str:
    """A value down to the second digit of its noise, or to four digits without any."""
    size = max(abs(value), noise or 0)
    if size == 0 or not math.isfinite(size):
        return f"{value:g}"
    leading = math.floor(math.log10(size))
    if noise:
        place = max(math.floor(math.log10(noise)) - 1, leading - 6)
    else:
        place = leading - 3
    if place >= -7 and leading < 6:
        return f"{value:{sign}.{max(0, -place)}f}"
    return f"{value:{sign}.{leading - place}e}"


def short(value: float | None) -> str:
    """Three digits, or all of a whole number's."""
    if value is None:
        return NOTHING
    if 100 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def result(row: Row) -> str:
    """The mean with its spread, or why there is none."""
    if row.mean is None:
        if row.always_diverged:
            return "diverged"
        if row.unfinished:
            return "unfinished"
        if row.failed:
            return "failed"
        return "no result"
    mean = rounded(row.mean, row.sd)
    if row.sd is None:
        return mean
    return f"{mean} ± {rounded(row.sd, row.sd)}"


def difference(row: Row) -> str:
    if row.delta is None:
        return NOTHING
    if row.delta_ci is None:
        return rounded(row.delta, None, "+")
    half = row.delta_ci[1] - row.delta
    delta, low, high = (rounded(value, half, "+") for value in (row.delta, *row.delta_ci))
    return f"{delta} [{low}, {high}]"


def p_value(p: float | None) -> str:
    if p is None:
        return NOTHING
    # Rounding must not carry a value across the line that decides the verdict.
    if p < 0.001:
        return "<0.001"
    if 0.049 < p < 0.05:
        return "0.049"
    return f"{p:.3f}"


def factor(value: float | None, bounds: Interval | None, extrapolated: bool | None) -> str:
    """A speed-up with its interval, such as `1.30× [1.21, 1.42]`."""
    if value is None:
        if extrapolated:
            return "beyond the fit"
        return NOTHING
    if 0.01 < value < 1000:
        text = f"{value:.2f}×"
    else:
        text = f"{value:.2g}×"
    if bounds:
        low, high = bounds
        if high:
            text += f" [{low or 0:.2f}, {high:.2f}]"
        else:
            text += f" [{low or 0:.2f}, ∞]"
    if extrapolated:
        text += " extrapolated"
    return text


def speedup(row: Row) -> str:
    return factor(row.speedup, row.speedup_ci, row.speedup_extrapolated)


def direction(question: Question, ways: tuple[str, str] = ("lower", "higher")) -> str:
    """Which way is better."""
    if question.goal_assumed:
        return "its direction is unknown"
    if question.goal == "min":
        return f"{ways[0]} is better"
    return f"{ways[1]} is better"


def headline(question: Question, rows: Sequence[Row], reservations: list[str]) -> str:
    """The verdict in a sentence, after anything that undermines the baseline."""
    baseline = next((row for row in rows if row.verdict == "baseline"), None)
    rivals = [row for row in rows if row is not baseline]
    name = question.baseline
    metric = question.metric
    lead = ""
    if baseline and baseline.diverged:
        lead = (
            f"The baseline, {name}, diverged on {baseline.diverged} of "
            f"{count(baseline.seeds, 'seed')}. "
        )
    elif baseline and baseline.always_diverged:
        lead = f"The baseline, {name}, diverged in every tuning trial. "
    if all(row.mean is None for row in rows):
        return lead + "No final run has finished, so there is nothing to compare."
    if baseline is None or baseline.mean is None:
        return lead + f"There is no verdict, because the baseline, {name}, has no result."
    if not rivals:
        finished = count(baseline.seeds - baseline.diverged, "seed")
        return f"{lead}{name} ends at {metric} {result(baseline)} ({finished})."
    outcomes: dict[str, list[str]] = {outcome: [] for outcome in _OUTCOMES}
    for row in rivals:
        if not row.withheld:
            outcomes[_outcome(row)].append(row.optimizer)
    return f"{lead}Against {name} on {metric}: {joined(clauses(outcomes), *reservations)}."


def joined(*parts: str) -> str:
    """Clauses as one sentence, without those that are empty."""
    return "; ".join(part for part in parts if part)


def luck(rows: Sequence[Row], remedy: str) -> str:
    """What follows the headline for the rows that have a verdict only at their settings."""
    outcomes = defaultdict(list)
    for row in rows:
        outcomes[row.verdict_at_settings].append(row.optimizer)
    gaps = "a gap"
    if len(rows) > 1:
        gaps = "gaps"
    return (
        f" At the selected settings {clauses(outcomes, ' and ')}, but the luck of the search "
        f"could make {gaps} of that size. The cheapest way to settle it is {remedy}."
    )


def clauses(outcomes: Mapping[str, list[str]], joint: str = "; ") -> str:
    """A clause for each outcome that some optimizers have, such as `muon and soap are better`."""
    parts = []
    for outcome, labels in outcomes.items():
        if len(labels) == 1:
            parts.append(f"{labels[0]} {_OUTCOMES[outcome][0]}")
        elif labels:
            parts.append(f"{listing(labels)} {_OUTCOMES[outcome][1]}")
    return joint.join(parts)


# Said of one optimizer, and of several.
_OUTCOMES = {
    "better": ("is better", "are better"),
    "worse": ("is worse", "are worse"),
    "mixed": ("both wins and loses", "both win and lose"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "untested": (
        "has no verdict (a test needs seeds that vary)",
        "have no verdict (a test needs seeds that vary)",
    ),
    "identical": ("has the same result", "have the same result"),
    "rounding": (
        "differs by no more than rounding or one example",
        "differ by no more than rounding or one example",
    ),
    "unstable": ("diverged on some seeds",) * 2,
    "diverged": ("diverged",) * 2,
    "absent": ("has no result", "have no result"),
}


def _outcome(row: Row) -> str:
    """The key in `_OUTCOMES` that describes a rival's row."""
    if row.mean is None:
        if row.always_diverged:
            return "diverged"
        return "absent"
    if row.verdict != "inconclusive":
        return row.verdict
    if row.diverged:
        return "unstable"
    if row.p is None and row.delta == 0:
        return "identical"
    if row.within_rounding and (row.p or 0) < ALPHA and row.seeds > 1:
        return "rounding"
    if row.p is None and row.verdict_at_settings == row.verdict:
        return "untested"
    return "inconclusive"


def verdict_table(question: Question, rows: Sequence[Row]) -> Table:
    """The header and cells of the table that answers the question."""
    header = ["optimizer", question.metric, "difference [95% CI]", "p (Holm)", "verdict"]
    cells = [[row.optimizer, *verdict_cells(row)] for row in rows]
    if len(rows) > 1:
        return without_empty_columns(header, cells)
    return header[:2], [cells[0][:2]]


def verdict_cells(row: Row) -> list[str]:
    return [result(row), difference(row), p_value(row.p_adjusted), row.verdict]


def without_empty_columns(header: list[str], cells: list[list[str]]) -> Table:
    """The table less each column in which nothing is known. The first column always stays."""
    kept = [0]
    for index in range(1, len(header)):
        if any(row[index] != NOTHING for row in cells):
            kept.append(index)
    kept_cells = [[row[index] for index in kept] for row in cells]
    return [header[index] for index in kept], kept_cells


def timing_remark(rows: Iterable[Row]) -> list[str]:
    """A sentence on the noise in the steps' costs, if there was enough to matter."""
    error = max((row.timing_error or 0 for row in rows), default=0)
    if not error:
        return []
    return [
        "The machine was busy while steps were timed, so their costs have a standard error of up "
        f"to {error:.0%}. Delete the study's `runs/costs.json` and repeat its command."
    ]
