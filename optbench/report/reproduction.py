"""Our numbers beside the published ones, in every format."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal

from rich.console import Console

from optbench.analysis.expectations import Cell
from optbench.report.tables import printable, render
from optbench.report.terminal import print_table

_RESULTS = {True: "pass", False: "FAIL", None: "not run"}


def figure_name(cell: Cell) -> str:
    if cell.statistic == "mean":
        name = cell.metric
    else:
        name = cell.statistic
    if cell.unit == "epochs":
        return name.replace("mean_", "").replace("steps", "epochs")
    if cell.unit == "percent":
        return f"{name}, %"
    return name


def numbers(cell: Cell) -> list[str]:
    """Ours, the published figure and the tolerance, to the digits that the recipe gives."""
    exponents = [Decimal(f"{x:g}").as_tuple().exponent for x in (cell.published, cell.tolerance)]
    digits = max(0, *(-int(exponent) for exponent in exponents))
    if cell.ours is None:
        ours = "–"
    else:
        ours = f"{cell.ours:.{digits + (digits > 0)}f}"
    return [ours, f"{cell.published:.{digits}f}", f"±{cell.tolerance:g}"]


def export(cells: Sequence[Cell], format: str) -> str:
    if format == "json":
        return json.dumps({"cells": [asdict(cell) for cell in cells]}, indent=2) + "\n"
    if format == "csv":
        records = [asdict(cell) for cell in cells]
        rows = [["" if value is None else str(value) for value in r.values()] for r in records]
        return render(list(records[0]), rows, format)
    header = ["recipe", "workload", "optimizer", "figure", "ours", "published", "tolerance"]
    rows = [
        [
            cell.recipe + " (claim)" * cell.claim,
            "" if cell.workload == cell.recipe else cell.workload,
            cell.optimizer,
            figure_name(cell),
            *numbers(cell),
            _RESULTS[cell.ok],
            "; ".join(filter(None, (cell.source, cell.note))),
        ]
        for cell in cells
    ]
    return render([*header, "result", "source"], rows, format)


def print_cells(console: Console, cells: Sequence[Cell]) -> None:
    for recipe, group in itertools.groupby(cells, lambda cell: cell.recipe):
        own = list(group)
        claim = any(cell.claim for cell in own)
        console.print(printable(recipe) + " (a claim: the settings are ours)" * claim, style="bold")
        sources = list(dict.fromkeys(cell.source for cell in own))
        rows = [
            [
                cell.optimizer if cell.workload == recipe else f"{cell.workload}: {cell.optimizer}",
                figure_name(cell),
                *numbers(cell),
                f"[{sources.index(cell.source) + 1}]",
                _RESULTS[cell.ok],
            ]
            for cell in own
        ]
        header = ["optimizer", "figure", "ours", "expected" if claim else "published", "tolerance"]
        print_table(console, [*header, "source", "result"], rows)
        for number, source in enumerate(sources, 1):
            console.print(printable(f"[{number}] {source or 'no source given'}"))
        for row, cell in zip(rows, own, strict=True):
            if cell.note:
                console.print(printable(f"{row[0]}: {cell.note}"))
        console.print()
