"""Our numbers beside the published ones, in every format."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal

from rich.console import Console

from optbench.analysis.expectations import Cell
from optbench.report.tables import printable, render, text_cells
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
    digits = 0
    for given in (cell.published, cell.tolerance):
        digits = max(digits, -int(Decimal(f"{given:g}").as_tuple().exponent))
    if cell.ours is None:
        ours = "–"
    elif digits:
        ours = f"{cell.ours:.{digits + 1}f}"
    else:
        ours = f"{cell.ours:.0f}"
    return [ours, f"{cell.published:.{digits}f}", f"±{cell.tolerance:g}"]


def export(cells: Sequence[Cell], format: str) -> str:
    if format == "json":
        return json.dumps({"cells": [asdict(cell) for cell in cells]}, indent=2) + "\n"
    if format == "csv":
        records = [asdict(cell) for cell in cells]
        rows = [text_cells(record.values()) for record in records]
        return render(list(records[0]), rows, format)
    header = ["recipe", "workload", "optimizer", "figure", "ours", "published", "tolerance"]
    rows = []
    for cell in cells:
        recipe = cell.recipe
        if cell.claim:
            recipe += " (claim)"
        workload = ""
        if cell.workload != cell.recipe:
            workload = cell.workload
        source = "; ".join(filter(None, (cell.source, cell.note)))
        names = [recipe, workload, cell.optimizer, figure_name(cell)]
        rows.append([*names, *numbers(cell), _RESULTS[cell.ok], source])
    return render([*header, "result", "source"], rows, format)


def print_cells(console: Console, cells: Sequence[Cell]) -> None:
    for recipe, own in itertools.groupby(cells, lambda cell: cell.recipe):
        _print_recipe(console, recipe, list(own))
        console.print()


def _print_recipe(console: Console, recipe: str, cells: list[Cell]) -> None:
    """One recipe's table, with its sources as footnotes."""
    title = printable(recipe)
    theirs = "published"
    if any(cell.claim for cell in cells):
        title += " (a claim: the settings are ours)"
        theirs = "expected"
    sources = list(dict.fromkeys(cell.source for cell in cells))
    notes = []
    for number, source in enumerate(sources, 1):
        notes.append(f"[{number}] {source or 'no source given'}")
    rows = []
    for cell in cells:
        name = cell.optimizer
        if cell.workload != recipe:
            name = f"{cell.workload}: {name}"
        footnote = f"[{sources.index(cell.source) + 1}]"
        rows.append([name, figure_name(cell), *numbers(cell), footnote, _RESULTS[cell.ok]])
        if cell.note:
            notes.append(f"{name}: {cell.note}")
    console.print(title, style="bold")
    header = ["optimizer", "figure", "ours", theirs, "tolerance", "source", "result"]
    print_table(console, header, rows)
    for note in notes:
        console.print(printable(note))
