"""Optimizers that evaluate more gradients per step, to whom equal steps are more work."""

from collections.abc import Iterable

from optbench.analysis.rows import Row
from optbench.common.phrases import listing

_MORE = 1.005  # times the baseline's, below which the ratio would be printed as 1


def ratios(rows: Iterable[Row], baseline: Row | None) -> dict[str, float]:
    """Gradients per step, relative to the baseline's. One that was not counted takes one."""
    if baseline is None or baseline.mean is None:
        return {}
    found = {}
    for row in rows:
        ratio = (row.gradients_per_step or 0) / (baseline.gradients_per_step or 1)
        if row is not baseline and ratio >= _MORE:
            found[row.optimizer] = ratio
    return found


def uncounted(rows: Iterable[Row], baseline: Row | None) -> list[str]:
    """The clause on optimizers that made passes of their own, but were stored without a count."""
    if baseline is None or not baseline.gradient_evaluations:
        return []
    labels = []
    for row in rows:
        if row.steps and not row.outside and not row.gradient_evaluations:
            labels.append(row.optimizer)
    if not labels:
        return []
    return [f"{listing(labels)} took further gradients, which were not counted"]


def times(ratio: float) -> str:
    return f"{round(ratio, 2):g}"


def clauses(found: dict[str, float], baseline: str) -> list[str]:
    """The part of a verdict's sentence that gives these ratios."""
    if not found:
        return []
    figures = [times(ratio) for ratio in found.values()]
    if len(set(figures)) == 1:
        figures = figures[:1]
    verb = "evaluates"
    if len(found) > 1:
        verb = "evaluate"
    return [
        f"{listing(list(found))} {verb} {listing(figures)} times as many gradients per step as "
        f"{baseline}"
    ]
