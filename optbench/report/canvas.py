"""What all figures share: colours, a grid of panels, a legend, and saving."""

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

from optbench.report.tables import printable

# Okabe and Ito's colours without their yellow, then darker ones that stay apart from those.
_COLOURS = (
    *("#222222", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#8c510a", "#888888"),
)
_DASHES = ("-", "-.", "--")
_WIDE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "WenQuanYi Zen Hei")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    # Text is then as wide in the PNG as in the PDF, so that one layout serves both.
    "text.hinting": "no_hinting",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "figure.constrained_layout.h_pad": 0.09,
    "figure.constrained_layout.w_pad": 0.12,
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    # Conferences refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
}
WIDTH = 9.6
LINE = 0.16
Styles = dict[str, dict[str, Any]]
Legend = Sequence[tuple[Artist, str]]


def styles_for(labels: Iterable[str]) -> Styles:
    """A colour and a dash for each optimizer, the same in every figure."""
    return {
        label: {
            "color": _COLOURS[index % len(_COLOURS)],
            "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
        }
        for index, label in enumerate(dict.fromkeys(labels))
    }


@contextmanager
def drawing() -> Iterator[None]:
    """Our style, whatever the user's matplotlibrc says."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_STYLE, "font.family": fonts})
        yield


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """A label on a few lines. One that is longer still loses its middle, as ends tend to differ."""
    text, room = printable(text), width * lines
    if len(text) > room:
        text = f"{text[: room // 2 - 1]}…{text[-room // 2 :]}"
    broken = textwrap.wrap(text, width)
    if len(broken) > lines:
        broken = [text[start : start + width] for start in range(0, len(text), width)]
    return "\n".join(broken)


def key(label: str, note: str = "", **style: Any) -> tuple[Artist, str]:
    """A legend entry."""
    name = wrapped(label, 44)
    joint = "\n" if len(name.rpartition("\n")[2]) + len(note) > 42 else " "
    return Line2D([], [], **style), f"{name}{joint}({note})" if note else name


def panels(
    titles: Sequence[str], columns: int, legend: Legend = (), height: float = 2.8
) -> tuple[Figure, list[Axes]]:
    """A figure with a panel of about `height` inches for each title, and the legend below them."""
    rows = math.ceil(len(titles) / columns)
    titles = [wrapped(title, int((WIDTH / columns - 1) * 11)) for title in titles]
    above = LINE * max(len(title.splitlines()) for title in titles)
    lines = [line for _, text in legend for line in text.splitlines()]
    across = max(1, min(len(legend), int(WIDTH / (0.65 + 0.075 * max(map(len, lines), default=1)))))
    below = 1.4 * LINE * math.ceil(len(lines) / across)
    figure = Figure((WIDTH, rows * (above + height + 0.75) + below), layout="constrained")
    axes = [figure.add_subplot(rows, columns, n, title=title) for n, title in enumerate(titles, 1)]
    for ax in axes:
        for axis in (ax.xaxis, ax.yaxis):
            bins = 4 if axis is ax.xaxis and columns > 2 else 7
            axis.set_major_locator(ticker.MaxNLocator(bins, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(ticker.FuncFormatter(_tick))
    if legend:
        handles, texts = zip(*legend, strict=True)
        # Set afterwards, because a legend drops labels that start with an underscore.
        box = figure.legend(handles, ["x"] * len(texts), loc="outside lower center", ncols=across)
        for entry, text in zip(box.get_texts(), texts, strict=True):
            entry.set_text(text)
    return figure, axes


def _tick(value: float, _position: int | None = None) -> str:
    for size, suffix in ((1e12, ""), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            scaled = value / (1e3 if suffix == "k" else size)
            return f"{scaled:.6g}{suffix}" if suffix else f"{value:.3g}"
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


def encode(figure: Figure, kind: str) -> bytes:
    """The figure as `png` or `pdf`, the same bytes each time."""
    buffer = io.BytesIO()
    extra: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
    figure.savefig(buffer, format=kind, dpi=130, **extra)
    figure.set_layout_engine("none")  # the next format keeps this layout, and saves time
    return buffer.getvalue()
