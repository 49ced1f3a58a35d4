"""What all figures share: a grid of panels, the numbers drawn in it, and saving both."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from optbench.common.phrases import count
from optbench.report import layout, tables
from optbench.report.layout import Key
from optbench.report.style import Line, Style

GREY = "#777777"
LARGEST = 1e100  # beyond it, the arithmetic of an axis may overflow
Block = tuple[tuple[str, ...], ...]  # the rows of a figure's CSV for one thing drawn


class Page(NamedTuple):
    png: bytes
    pdf: bytes
    csv: bytes


class Canvas:
    """A figure with a panel for each title that is not None, and the legend below them.

    Labels are given whole, and are wrapped when it is saved. `fields` are its CSV's columns.
    `height` is a plot's on the screen, in inches. With `exact`, it holds in a paper too.
    If the figure must be cut, `together` rows at a time stay in one part.
    """

    def __init__(
        self,
        style: Style,
        fields: Sequence[str],
        titles: Sequence[str | None] = ("",),
        columns: int = 1,
        keys: Sequence[Key] = (),
        height: float = 2.8,
        exact: bool = False,
        together: int = 1,
    ) -> None:
        self.style = style
        self._fields = list(fields)
        self._columns = min(columns, len(titles))
        self._together = together
        self._height = height
        if style.paper and not exact:
            in_proportion = min(0.3 * style.width / self._columns, 3)
            self._height = max(0.58 * height * style.size / 10, in_proportion)
        self._keys = list(keys)
        if style.left_out:  # in the figure itself, since a caption may not say so
            self._keys.append(key(f"{count(style.left_out, 'optimizer')} not shown", linestyle=""))
        dots_per_inch = 130
        if style.paper:
            dots_per_inch = 300
        self.figure = Figure((style.width, self._height), dots_per_inch)
        self._cells: list[Axes | None] = []
        for title in titles:
            if title is None:
                self._cells.append(None)
            else:
                self._cells.append(self._panel(title))
        self.axes = [ax for ax in self._cells if ax]
        self._blocks: dict[Axes, list[Block]] = defaultdict(list)

    def _panel(self, title: str) -> Axes:
        ax = self.figure.add_axes((0, 0, 1, 1), title=title)
        across = (self.style.width / self._columns / self.style.em - 4) / 3.5
        upright = self._height / self.style.em / 1.5
        for axis, bins in ((ax.xaxis, across), (ax.yaxis, upright)):
            most = min(max(int(bins), 4), 7)
            axis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=3))
            axis.set_major_formatter(ticker.FuncFormatter(_tick))
        return ax

    def record(self, ax: Axes, **columns: Any) -> None:
        """Note the numbers behind something drawn in a panel. A column is a list or one value."""
        texts = []
        for name in self._fields:
            values = np.array(columns.pop(name, None), object, ndmin=1)
            texts.append(np.array([_cell(value) for value in values], object))
        assert not columns, columns
        self._blocks[ax].append(tuple(zip(*np.broadcast_arrays(*texts), strict=True)))

    def arranged(self) -> Iterator[list[Axes]]:
        """Lay the figure out as each of its pages in turn, and give that page's panels."""
        gaps = [None] * (-len(self._cells) % self._columns)
        cells = [*self._cells, *gaps]
        rows = [cells[i : i + self._columns] for i in range(0, len(cells), self._columns)]
        return layout.pages(self.figure, rows, self._height, self._keys, self.style, self._together)

    def pages(self) -> Iterator[Page]:
        """The files of each page, the same bytes each time."""
        for axes in self.arranged():
            # What several panels show, as they do the baseline, is written once.
            blocks = []
            for ax in axes:
                blocks += self._blocks[ax]
            rows = []
            for block in dict.fromkeys(blocks):
                rows += [list(row) for row in block]
            text = tables.render(self._fields, rows, "csv")
            pdf = self._encoded("pdf", metadata={"CreationDate": None})
            yield Page(self._encoded("png"), pdf, text.encode())

    def _encoded(self, kind: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=kind, **options)
        return buffer.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        return repr(float(value)).removesuffix(".0")
    if value is None or value is pd.NA:
        return ""
    return str(value)


def key(text: str, note: str = "", **line: Any) -> Key:
    return Key(Line2D([], [], **line), text, note)


def optimizer_key(style: Style, label: str, note: str = "", **changes: Any) -> Key:
    return key(style.presentation.name(label), note, **style.line(label, **changes))


def reference(style: Style) -> Line:
    """The line of a target or of no difference. It is thinner than any optimizer's."""
    return {"color": GREY, "linestyle": "--", "lw": 0.9 * style.stroke}


def marked(style: Style, label: str, points: int) -> list[int]:
    """Which of a line's points get its marker: a few, and others than its neighbours' if it can."""
    every = math.ceil(points / 6)
    return list(range(points - 1 - style.labels.index(label) % every, -1, -every))


def name_ticks(axis: Axis, places: Sequence[float], names: Sequence[str]) -> None:
    axis.set_ticks(places, list(map(tables.printable, names)))
    axis.set_gid(layout.NAMES)


def _tick(value: float, _position: int | None = None) -> str:
    """A number in few characters, as `20k` is."""
    if abs(value) >= 1e12:
        return f"{value:.3g}"
    for least, unit, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(value) >= least:
            return f"{value / unit:.6g}{suffix}"
    return f"{value:.7g}".replace("e-0", "e-").replace("-", "−")


def log_axis(axis: Axis, low: float, high: float, few: bool = False) -> None:
    """Make an axis logarithmic, with a few plain labels between `low` and `high`."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
    decades = math.log10(high) - math.log10(low)
    if few and decades >= 2:
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        every = math.ceil(len(powers) / 3)
        axis.set_major_locator(ticker.FixedLocator([10.0**power for power in powers[::every]]))
    elif decades < 0.7:
        axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    elif decades < 1.2:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    elif decades < 2.2:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    else:
        axis.set_major_locator(ticker.LogLocator(numticks=5))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(_tick))
