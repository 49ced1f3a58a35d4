"""The figure of the overall answer: each optimizer's rank and verdict on each workload."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Rectangle

from optbench.analysis.across import overall
from optbench.analysis.finding import Finding
from optbench.report import canvas, layout
from optbench.report.canvas import Canvas
from optbench.report.layout import Key
from optbench.report.style import Look

# A mark goes with each colour, so that nothing is said by colour alone. They also differ in grey.
_VERDICTS = {
    "better": ("#7cc9ab", "+"),
    "worse": ("#f8d5ba", "−"),
    "mixed": ("#f5e6a8", "±"),
    "inconclusive": ("#f6f6f6", ""),
    "baseline": ("#e0e5ec", "*"),
}
_MOST_WORKLOADS = 100
_MEAN = "mean rank, overall verdict"


class _Cell(NamedTuple):
    optimizer: str
    workload: str | None  # None for the mean over workloads
    rank: float | None
    verdict: str

    @property
    def text(self) -> str:
        rank = ""
        if self.rank:
            rank = format(self.rank, ".2f" if self.workload is None else "g")
        return rank + _VERDICTS[self.verdict][1]


class _Grid(NamedTuple):
    """A table with its names, whose columns may come in several blocks to fit the width."""

    cells: list[list[_Cell | None]]
    rows: list[str]
    columns: list[str]
    widths: list[float]  # the least that each column needs
    blocks: list[list[int]]


def ranks(found: list[overall.Entry], findings: list[Finding], look: Look) -> Canvas:
    chosen, findings = look.presentation, overall.comparable(findings)[:_MOST_WORKLOADS]
    found = found if chosen.order else overall.in_order(found)
    cells: list[list[_Cell | None]] = []
    for finding in findings:
        own = overall.ranks(finding)
        ranked = {
            row.optimizer: _Cell(
                row.optimizer, finding.run_set.name, own[row.optimizer], row.verdict
            )
            for row in finding.rows
            if row.optimizer in own
        }
        cells.append([ranked.get(entry.optimizer) for entry in found])
    cells.append([_Cell(x.optimizer, None, x.mean_rank, x.verdict) for x in found])
    workloads = [*(chosen.title(finding.run_set.name) for finding in findings), _MEAN]
    optimizers = [chosen.name(entry.optimizer) for entry in found]
    turned = [list(column) for column in zip(*cells, strict=True)]
    grids = _grid(cells, workloads, optimizers, look), _grid(turned, optimizers, workloads, look)
    # Only columns can go on in another figure, so a paper must not have too many rows.
    grid = min(grids, key=lambda x: (look.paper and _too_tall(x, look), len(x.blocks)))
    verdicts = {cell.verdict for row in cells for cell in row if cell}
    keys = [
        Key(Patch(color=colour), f"{mark} {word}".strip())
        for word, (colour, mark) in _VERDICTS.items()
        if word in verdicts
    ]
    pitches, titles = _pitches(grid, look), [""] * len(grid.blocks)
    sheet = Canvas(look, _Cell._fields, titles, 1, keys, pitches.sum(), exact=True)
    for ax, block in zip(sheet.axes, grid.blocks, strict=True):
        _draw(sheet, ax, grid, block, pitches)
    return sheet


def _grid(
    cells: list[list[_Cell | None]], rows: list[str], columns: list[str], look: Look
) -> _Grid:
    rows = [look.wrapped(x, min(0.36 * look.width, 20 * look.em), look.small) for x in rows]
    widths = [
        max(look.em, *(look.wide(x.text, look.small) if x else 0 for x in column)) + 0.6 * look.em
        for column in zip(*cells, strict=True)
    ]
    names = max(look.wide(name, look.small) for name in rows)
    room = look.width - 2 * layout.edge_of(look) - names - 1.3 * look.em
    for number in range(min(math.ceil(sum(widths) / room), len(widths)), len(widths) + 1):
        blocks = [x.tolist() for x in np.array_split(np.arange(len(widths)), number)]
        if all(sum(widths[index] for index in block) <= room for block in blocks):
            break
    return _Grid(cells, rows, columns, widths, blocks)


def _pitches(grid: _Grid, look: Look) -> np.ndarray:
    air = (0.4 if look.paper else 1) * look.em
    return np.array([look.tall(name, look.small) + air for name in grid.rows])


def _too_tall(grid: _Grid, look: Look) -> bool:
    """With upright names above it and the legend below."""
    return bool(_pitches(grid, look).sum() + 15 * look.em > layout.TALLEST)


def _draw(sheet: Canvas, ax: Axes, grid: _Grid, block: list[int], pitches: np.ndarray) -> None:
    widths, boxes = np.array([grid.widths[index] for index in block]), []
    xs, ys = np.cumsum(widths) - widths / 2, np.cumsum(pitches) - pitches / 2
    for y, pitch, row in zip(ys, pitches, grid.cells, strict=True):
        for x, width, index in zip(xs, widths, block, strict=True):
            cell = row[index]
            if cell:
                corner, colour = (x - width / 2, y - pitch / 2), _VERDICTS[cell.verdict][0]
                boxes.append(Rectangle(corner, width, pitch, fc=colour, ec="white", lw=1.5))
                weight = "bold" if cell.workload is None else "normal"
                ax.text(
                    x,
                    y,
                    cell.text,
                    ha="center",
                    va="center_baseline",
                    size=sheet.look.small,
                    weight=weight,
                )
                sheet.record(ax, **cell._asdict())
    ax.add_collection(PatchCollection(boxes, match_original=True))
    ax.set_yticks(ys, grid.rows)
    canvas.name_ticks(ax.xaxis, list(xs), [grid.columns[index] for index in block])
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.xaxis.set_label_position("top")
    ax.set(xlim=(0, widths.sum()), ylim=(pitches.sum(), 0))
    ax.spines[:].set_visible(False)
    ax.grid(False)
