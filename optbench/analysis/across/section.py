"""A section of the report, and what the answers across workloads share in wording theirs."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from optbench.analysis.wording import Table, without_empty_columns
from optbench.common.grouping import grouped
from optbench.common.phrases import magnitude
from optbench.common.warnings import ResultWarning


class Section(NamedTuple):
    """An answer with its evidence, in plain text, which every format lays out in its own way."""

    name: str  # of an answer across workloads, also its key in the JSON and its figure's name
    title: str = ""
    headline: str = ""
    tables: Sequence[Table] = ()
    note: str = ""  # how to read the tables
    warnings: Sequence[ResultWarning] = ()
    subtitle: str = ""
    # More columns of the first table, which a narrow format sets as a table of their own.
    beside: Table | None = None
    remarks: Sequence[str] = ()  # what a reader of the tables would otherwise assume wrongly
    figures: Sequence[str] = ()  # the kinds of figure that belong here
    details: Sequence["Section"] = ()  # what a reader may unfold
    of_workload: bool = False


def series_of(workloads: Iterable[str]) -> str:
    """What some workloads' names share, such as `mup` of `mup-width_32` and `mup-width_64`."""
    first, *others = (name.split("-") for name in workloads)
    return "-".join(part for part in first if all(part in other for other in others))


def by_series(header: list[str], rows: Iterable[tuple[str, list[str]]]) -> list[Table]:
    """A table for each series, whose name heads the optimizers' column."""
    tables = []
    for group in grouped(rows, lambda row: row[0]):
        series = group[0][0]
        cells = [own_cells for _, own_cells in group]
        tables.append(without_empty_columns([series or "optimizer", *header], cells))
    return tables


def span_of(points: Iterable[Any]) -> str:
    """The range of some models' sizes, such as `130M to 1.2B`."""
    counts = sorted(point.parameters for point in points)
    return f"{magnitude(counts[0])} to {magnitude(counts[-1])}"


def titled(optimizer: str, series: str) -> str:
    if series:
        return f"{optimizer} ({series})"
    return optimizer
