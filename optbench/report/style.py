"""How figures look: each optimizer's line, the type, and how much room a text takes."""

import functools
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from optbench.report.presentation import POINTS_PER_INCH, SCREEN_WIDTH, Presentation
from optbench.report.tables import printable

# Okabe and Ito's colours without their yellow, then darker ones that stay apart from those.
_COLOURS = (
    *("#222222", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#8c510a", "#888888"),
)
# Dots, crosses and stars have meanings of their own. The counts of dashes and of shapes share no
# factor, so sixty optimizers differ without any colour.
_DASHES = ("-", (0, (4, 1.3)), (0, (5, 1.2, 1, 1.2)), (0, (2, 1)), (0, (4, 1, 1, 1, 1, 1)))
_SHAPES = {"o": 1.0, "s": 0.9, "^": 1.1, "D": 0.8, "v": 1.1, "P": 1.25}  # sized to look alike
_WIDE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "WenQuanYi Zen Hei")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    # Text is then as wide in the PNG as in the PDF, so that one layout serves both.
    "text.hinting": "no_hinting",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "axes.titlesize": "medium",
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    # Conferences refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
}
Style = dict[str, Any]


@dataclass(frozen=True)
class Look:
    """Lengths are in inches, and sizes of type in the PDF's points."""

    presentation: Presentation
    labels: tuple[str, ...]  # in the results' own order, so that no option changes a style
    left_out: int = 0  # of the optimizers that the figure in hand could show

    @property
    def paper(self) -> bool:
        return self.presentation.width is not None

    @property
    def width(self) -> float:
        return self.presentation.width or SCREEN_WIDTH

    @property
    def size(self) -> float:
        return self.presentation.points * 72 / POINTS_PER_INCH

    @property
    def small(self) -> float:
        """Of ticks and legends."""
        if self.paper:
            return 0.9 * self.size
        return self.size

    @property
    def em(self) -> float:
        return self.size / 72

    @property
    def stroke(self) -> float:
        """The factor on the widths of lines and markers."""
        return self.size / (12.5 if self.paper else 9)

    @functools.cached_property
    def fonts(self) -> tuple[str, ...]:
        """STIX is a Times, as most venues' text is. It and DejaVu come with matplotlib."""
        installed = {font.name for font in fontManager.ttflist}
        wide = (name for name in _WIDE_FONTS if name in installed)
        return (*["STIXGeneral"] * self.paper, "DejaVu Sans", *wide)

    def among(self, labels: Iterable[str]) -> "Look":
        return replace(self, left_out=len(set(labels) & set(self.presentation.hidden)))

    def style(self, label: str, **changes: Any) -> Style:
        """An optimizer's colour, dash and marker, the same in every figure."""
        index = self.labels.index(label)
        return self.nth_style(index, _COLOURS[index % len(_COLOURS)]) | changes

    def nth_style(self, index: int, colour: Any) -> Style:
        turn, place = divmod(index, len(_SHAPES))
        shape = list(_SHAPES)[place]
        return {
            "color": colour,
            "linestyle": _DASHES[index % len(_DASHES)],
            "marker": shape,
            "markersize": 5 * _SHAPES[shape] * self.stroke,
            "markerfacecolor": "white" if turn % 2 else colour,
        }

    def columns(self, wanted: int, ems: float) -> int:
        """As many panels in a row as are wanted, if each can be this many ems wide."""
        return max(1, min(wanted, int(self.width / (ems * self.em))))

    def wide(self, text: str, size: float) -> float:
        return max(_line_width(line, size, self.fonts) for line in text.split("\n"))

    def tall(self, text: str, size: float) -> float:
        if not text:
            return 0.0
        return _lines_height(text.count("\n") + 1, size, self.fonts)

    def fits(self, text: str, room: float, size: float, lines: int = 3) -> bool:
        """Whether a text can be wrapped with every word whole."""
        broken = self._broken(_words(text), room, size)
        return len(broken) <= lines and self.wide("\n".join(broken), size) <= room

    def wrapped(self, text: str, room: float, size: float, lines: int = 3) -> str:
        """A text on a few lines. One that is too long loses its middle, as ends tend to differ."""
        text = printable(text)
        if self.fits(text, room, size, lines):
            return "\n".join(self._broken(_words(text), room, size))
        # No letter is narrower than a fifth of an em, which bounds the search for a huge label.
        kept = min(len(text), int(5 * lines * room * 72 / size))
        while True:
            if kept == len(text):
                cut = text
            else:
                cut = f"{text[: kept // 2]}…{text[-kept // 2 :]}"
            broken = self._broken(cut, room, size)
            if len(broken) <= lines or kept <= 1:
                return "\n".join(broken)
            kept = min(kept - 1, max(1, kept * (lines + 1) // len(broken)))

    def _broken(self, pieces: Iterable[str], room: float, size: float) -> list[str]:
        lines, used = [""], 0.0
        for piece in pieces:
            if lines[-1] and used + self.wide(piece.rstrip(), size) > room:
                lines, used = [*lines, ""], 0.0
            lines[-1] += piece
            used += _advance(piece, size, self.fonts)
        return [line.strip() for line in lines]


def closed_up(text: Text) -> Text:
    """STIX leaves room between its lines for tall formulas, which a label does not need."""
    if "\n" in text.get_text():
        text.set_linespacing(1.15)
    return text


def _words(text: str) -> list[str]:
    return re.split(r"(?<=[ _/-])(?=[^ _/-])", printable(text))


@functools.lru_cache(4096)
def _line_width(line: str, size: float, fonts: tuple[str, ...]) -> float:
    font = FontProperties(family=list(fonts), size=size)
    if not line:
        return 0.0
    return text_to_path.get_text_width_height_descent(line, font, False)[0] / 72


def _advance(piece: str, size: float, fonts: tuple[str, ...]) -> float:
    """A width is that of the ink, which leaves out the space on either side of it."""
    return _line_width(f"|{piece}|", size, fonts) - _line_width("||", size, fonts)


@functools.lru_cache(256)
def _lines_height(lines: int, size: float, fonts: tuple[str, ...]) -> float:
    """Measured, because the spacing of lines differs between fonts and versions of matplotlib."""
    figure = Figure((1, 1), 300)
    text = figure.text(0, 0, "\n".join(["(lg"] * lines), size=size, family=list(fonts))
    return closed_up(text).get_window_extent().height / figure.dpi


@contextmanager
def drawing(presentation: Presentation, labels: Iterable[str]) -> Iterator[Look]:
    """Our style, whatever the user's matplotlibrc says."""
    look = Look(presentation, tuple(dict.fromkeys(labels)))
    sized: dict[Any, Any] = {
        "font.family": list(look.fonts),
        "font.size": look.size,
        **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), look.small),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0.3 * look.size),
        **dict.fromkeys(("xtick.major.pad", "ytick.major.pad"), 0.25 * look.size),
        **dict.fromkeys(("xtick.major.width", "ytick.major.width"), 0.8 * look.stroke),
        **dict.fromkeys(("axes.linewidth", "grid.linewidth"), 0.8 * look.stroke),
        "lines.linewidth": 1.5 * look.stroke,
        "lines.markersize": 6 * look.stroke,
        "lines.markeredgewidth": look.stroke,
    }
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | sized)
        yield look
