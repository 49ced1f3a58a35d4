"""The figure of the overall answer: each optimizer's rank and verdict on each workload."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Rectangle

from optbench.analysis.across import overall
from optbench.analysis.finding import Finding
from optbench.report import canvas, fonts, layout
from optbench.report.canvas import Canvas
from optbench.report.layout import Key
from optbench.report.style import Style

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
        _, mark = _VERDICTS[self.verdict]
        if not self.rank:
            return mark
        if self.workload is None:
            return f"{self.rank:.2f}{mark}"
        return f"{self.rank:g}{mark}"


class _Grid(NamedTuple):
    """A table with its names, whose columns may come in several blocks to fit the width."""

    cells: list[list[_Cell | None]]
    rows: list[str]
    columns: list[str]
    widths: list[float]  # the least that each column needs
    blocks: list[list[int]]


def ranks(found: list[overall.Entry], findings: list[Finding], style: Style) -> Canvas:
    """A table of ranks, coloured by verdict, and turned whichever way fits the width better."""
    presentation = style.presentation
    findings = overall.comparable(findings)[:_MOST_WORKLOADS]
    if not presentation.order:
        found = overall.in_order(found)
    cells = [_cells_of(finding, found) for finding in findings]
    cells.append([_Cell(entry.optimizer, None, entry.mean_rank, entry.verdict) for entry in found])
    workloads = [*(presentation.title(finding.run_set.name) for finding in findings), _MEAN]
    optimizers = [presentation.name(entry.optimizer) for entry in found]
    turned = [list(column) for column in zip(*cells, strict=True)]
    grids = [
        _grid(cells, workloads, optimizers, style),
        _grid(turned, optimizers, workloads, style),
    ]
    # Only columns can go on in another figure, so a paper must not have too many rows.
    grid = min(grids, key=lambda grid: (style.paper and _too_tall(grid, style), len(grid.blocks)))

    verdicts: set[str] = set()
    for row in cells:
        verdicts.update(cell.verdict for cell in row if cell)
    keys = []
    for verdict, (colour, mark) in _VERDICTS.items():
        if verdict in verdicts:
            keys.append(Key(Patch(color=colour), f"{mark} {verdict}".strip()))
    heights = _row_heights(grid, style)
    titles = [""] * len(grid.blocks)
    sheet = Canvas(style, _Cell._fields, titles, 1, keys, heights.sum(), exact=True)
    for ax, block in zip(sheet.axes, grid.blocks, strict=True):
        _draw(sheet, ax, grid, block, heights)
    return sheet


def _cells_of(finding: Finding, entries: list[overall.Entry]) -> list[_Cell | None]:
    """Each optimizer's cell on one workload, or None where it has no rank."""
    rank_of = overall.ranks(finding)
    cells = {}
    for row in finding.rows:
        label = row.optimizer
        if label in rank_of:
            cells[label] = _Cell(label, finding.run_set.name, rank_of[label], row.verdict)
    return [cells.get(entry.optimizer) for entry in entries]


def _grid(
    cells: list[list[_Cell | None]], rows: list[str], columns: list[str], style: Style
) -> _Grid:
    """The table with its columns in the fewest blocks that fit."""
    name_room = min(0.36 * style.width, 20 * style.em)
    rows = [style.wrapped(name, name_room, style.small) for name in rows]
    widths = []
    for column in zip(*cells, strict=True):
        texts = [style.wide(cell.text, style.small) for cell in column if cell]
        widths.append(max([style.em, *texts]) + 0.6 * style.em)
    widest_name = max(style.wide(name, style.small) for name in rows)
    room = style.width - 2 * layout.edge_of(style) - widest_name - 1.3 * style.em
    fewest = min(math.ceil(sum(widths) / room), len(widths))
    for number in range(fewest, len(widths) + 1):
        blocks = [block.tolist() for block in np.array_split(np.arange(len(widths)), number)]
        if all(sum(widths[index] for index in block) <= room for block in blocks):
            break
    return _Grid(cells, rows, columns, widths, blocks)


def _row_heights(grid: _Grid, style: Style) -> np.ndarray:
    gap = style.em
    if style.paper:
        gap *= 0.4
    return np.array([style.tall(name, style.small) + gap for name in grid.rows])


def _too_tall(grid: _Grid, style: Style) -> bool:
    """Whether it would not fit a page, with upright names above it and the legend below."""
    return bool(_row_heights(grid, style).sum() + 15 * style.em > layout.TALLEST)


def _draw(sheet: Canvas, ax: Axes, grid: _Grid, block: list[int], heights: np.ndarray) -> None:
    """Draw one block of the grid's columns."""
    style = sheet.style
    widths = np.array([grid.widths[index] for index in block])
    xs = np.cumsum(widths) - widths / 2
    ys = np.cumsum(heights) - heights / 2
    bold_fonts = fonts.families(style.paper, bold=True)
    boxes = []
    for y, height, row in zip(ys, heights, grid.cells, strict=True):
        for x, width, index in zip(xs, widths, block, strict=True):
            cell = row[index]
            if cell is None:
                continue
            colour, _ = _VERDICTS[cell.verdict]
            corner = (x - width / 2, y - height / 2)
            boxes.append(Rectangle(corner, width, height, fc=colour, ec="white", lw=1.5))
            text = ax.text(x, y, cell.text, ha="center", va="center_baseline", size=style.small)
            if cell.workload is None:
                text.set(fontweight="bold", fontfamily=bold_fonts)
            sheet.record(ax, **cell._asdict())
    ax.add_collection(PatchCollection(boxes, match_original=True))
    ax.set_yticks(ys, grid.rows)
    canvas.name_ticks(ax.xaxis, list(xs), [grid.columns[index] for index in block])
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.xaxis.set_label_position("top")
    ax.set(xlim=(0, widths.sum()), ylim=(heights.sum(), 0))
    ax.spines[:].set_visible(False)
    ax.grid(False)
