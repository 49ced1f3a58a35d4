"""One answer across workloads, as every output shows it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from optbench.analysis.wording import Table, without_empty_columns
from optbench.common.grouping import grouped
from optbench.common.phrases import magnitude
from optbench.common.warnings import ResultWarning


class Section(NamedTuple):
    name: str  # its key in the JSON, and its figure's name
    title: str
    headline: str
    tables: list[Table]
    note: str
    warnings: Sequence[ResultWarning] = ()


def series_of(workloads: Iterable[str]) -> str:
    """What some workloads' names share, such as `mup` of `mup-width_32` and `mup-width_64`."""
    first, *others = (name.split("-") for name in workloads)
    return "-".join(part for part in first if all(part in other for other in others))


def by_series(header: list[str], rows: Iterable[tuple[str, list[str]]]) -> list[Table]:
    """A table for each series, whose name heads the optimizers' column."""
    return [
        without_empty_columns([own[0][0] or "optimizer", *header], [cells for _, cells in own])
        for own in grouped(rows, lambda row: row[0])
    ]


def span_of(points: Iterable[Any]) -> str:
    """The range of some models' sizes, such as `130M to 1.2B`."""
    counts = sorted(point.parameters for point in points)
    return f"{magnitude(counts[0])} to {magnitude(counts[-1])}"


def titled(optimizer: str, series: str) -> str:
    if series:
        return f"{optimizer} ({series})"
    return optimizer
