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
from optbench.report.style import Look, Style

GREY = "#777777"
LARGEST = 1e100  # beyond it, the arithmetic of an axis may overflow
Block = tuple[tuple[str, ...], ...]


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
        look: Look,
        fields: Sequence[str],
        titles: Sequence[str | None] = ("",),
        columns: int = 1,
        keys: Sequence[Key] = (),
        height: float = 2.8,
        exact: bool = False,
        together: int = 1,
    ) -> None:
        self.look, self._fields, self._columns = look, list(fields), min(columns, len(titles))
        if look.paper and not exact:
            height = max(0.58 * height * look.size / 10, min(0.3 * look.width / self._columns, 3))
        self._height, self._keys, self._together = height, list(keys), together
        if look.left_out:  # in the figure itself, since a caption may not say so
            self._keys.append(key(f"{count(look.left_out, 'optimizer')} not shown", linestyle=""))
        self.figure = Figure((look.width, height), 300 if look.paper else 130)
        self._cells = [None if title is None else self._panel(title) for title in titles]
        self.axes = [ax for ax in self._cells if ax]
        self._blocks: dict[Axes, list[Block]] = defaultdict(list)

    def _panel(self, title: str) -> Axes:
        ax = self.figure.add_axes((0, 0, 1, 1), title=title)
        across = (self.look.width / self._columns / self.look.em - 4) / 3.5
        for axis, bins in ((ax.xaxis, across), (ax.yaxis, self._height / self.look.em / 1.5)):
            most = min(max(int(bins), 4), 7)
            axis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=3))
            axis.set_major_formatter(ticker.FuncFormatter(_tick))
        return ax

    def record(self, ax: Axes, **columns: Any) -> None:
        """Note the numbers behind something drawn in a panel. A column is a list or one value."""
        cells = [np.array(columns.pop(name, None), object, ndmin=1) for name in self._fields]
        assert not columns, columns
        texts = np.broadcast_arrays(*(np.array(list(map(_cell, x)), object) for x in cells))
        self._blocks[ax].append(tuple(zip(*texts, strict=True)))

    def arranged(self) -> Iterator[list[Axes]]:
        """Lay the figure out as each of its pages in turn, and give that page's panels."""
        cells = [*self._cells, *[None] * (-len(self._cells) % self._columns)]
        rows = [cells[i : i + self._columns] for i in range(0, len(cells), self._columns)]
        return layout.pages(self.figure, rows, self._height, self._keys, self.look, self._together)

    def pages(self) -> Iterator[Page]:
        """The files of each page, the same bytes each time."""
        for axes in self.arranged():
            # What several panels show, as they do the baseline, is written once.
            blocks = dict.fromkeys(block for ax in axes for block in self._blocks[ax])
            text = tables.render(self._fields, [list(x) for own in blocks for x in own], "csv")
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


def key(text: str, note: str = "", **style: Any) -> Key:
    return Key(Line2D([], [], **style), text, note)


def optimizer_key(look: Look, label: str, note: str = "", **changes: Any) -> Key:
    return key(look.presentation.name(label), note, **look.style(label, **changes))


def reference(look: Look) -> Style:
    """The line of a target or of no difference. It is thinner than any optimizer's."""
    return {"color": GREY, "linestyle": "--", "lw": 0.9 * look.stroke}


def marked(look: Look, label: str, points: int) -> list[int]:
    """Which of a line's points get its marker: a few, and others than its neighbours' if it can."""
    every = math.ceil(points / 6)
    return list(range(points - 1 - look.labels.index(label) % every, -1, -every))


def name_ticks(axis: Axis, places: Sequence[float], names: Sequence[str]) -> None:
    axis.set_ticks(places, list(map(tables.printable, names)))
    axis.set_gid(layout.NAMES)


def _tick(value: float, _position: int | None = None) -> str:
    for size, suffix in ((1e12, ""), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            scaled = value / (1e3 if suffix == "k" else size)
            if suffix:
                return f"{scaled:.6g}{suffix}"
            return f"{value:.3g}"
    return f"{value:.7g}".replace("e-0", "e-").replace("-", "−")


def log_axis(axis: Axis, low: float, high: float, few: bool = False) -> None:
    """Make an axis logarithmic, with a few plain labels between `low` and `high`."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
    decades = math.log10(high) - math.log10(low)
    if few and decades >= 2:
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        axis.set_major_locator(
            ticker.FixedLocator([10.0**p for p in powers[:: math.ceil(len(powers) / 3)]])
        )
    elif decades < 0.7:
        axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    elif decades < 2.2:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 1.2 else (1, 3)))
    else:
        axis.set_major_locator(ticker.LogLocator(numticks=5))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(_tick))
