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
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from optbench.report.fonts import common_characters_installed, families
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
_SETTINGS: dict[Any, Any] = {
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
Line = dict[str, Any]  # matplotlib's keywords for a line and its markers


@dataclass(frozen=True)
class Style:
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
        if self.paper:
            return self.size / 12.5
        return self.size / 9

    @functools.cached_property
    def fonts(self) -> tuple[str, ...]:
        return families(self.paper)

    def among(self, labels: Iterable[str]) -> "Style":
        """The style of a figure that could show these optimizers."""
        return replace(self, left_out=len(set(labels) & set(self.presentation.hidden)))

    def colour(self, label: str) -> str:
        return _COLOURS[self.labels.index(label) % len(_COLOURS)]

    def line(self, label: str, **changes: Any) -> Line:
        """An optimizer's colour, dash and marker, the same in every figure."""
        return self.nth_line(self.labels.index(label), self.colour(label)) | changes

    def nth_line(self, index: int, colour: Any) -> Line:
        turn, place = divmod(index, len(_SHAPES))
        shape = list(_SHAPES)[place]
        fill = colour
        if turn % 2:
            fill = "white"
        return {
            "color": colour,
            "linestyle": _DASHES[index % len(_DASHES)],
            "marker": shape,
            "markersize": 5 * _SHAPES[shape] * self.stroke,
            "markerfacecolor": fill,
        }

    def columns(self, wanted: int, ems: float) -> int:
        """As many panels in a row as are wanted, if each can be this many ems wide."""
        return max(1, min(wanted, int(self.width / (ems * self.em))))

    def wide(self, text: str, size: float) -> float:
        """The width of a text's longest line."""
        return max(_line_width(line, size, self.fonts) for line in text.split("\n"))

    def tall(self, text: str, size: float) -> float:
        """The height of a text's lines."""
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
            cut = text
            if kept < len(text):
                cut = f"{text[: kept // 2]}…{text[-kept // 2 :]}"
            broken = self._broken(cut, room, size)
            if len(broken) <= lines or kept <= 1:
                return "\n".join(broken)
            kept = min(kept - 1, max(1, kept * (lines + 1) // len(broken)))

    def annotated(self, text: str, note: str, room: float) -> str:
        """A small text with any note in brackets, which goes below it unless both fit one line."""
        parts = [text]
        if note:
            parts.append(f"({note})")
        if self.fits(" ".join(parts), room, self.small, 1):
            parts = [" ".join(parts)]
        return "\n".join(self.wrapped(part, room, self.small) for part in parts)

    def _broken(self, pieces: Iterable[str], room: float, size: float) -> list[str]:
        """The pieces of a text, as lines that are filled in turn."""
        lines = [""]
        used = 0.0
        for piece in pieces:
            if lines[-1] and used + self.wide(piece.rstrip(), size) > room:
                lines.append("")
                used = 0.0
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
def drawing(presentation: Presentation, labels: Iterable[str]) -> Iterator[Style]:
    """Our style, whatever the user's matplotlibrc says."""
    style = Style(presentation, tuple(dict.fromkeys(labels)))
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with matplotlib.rc_context(), warnings.catch_warnings(), common_characters_installed():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS | _sizes(style))
        yield style


def _sizes(style: Style) -> dict[Any, Any]:
    """The settings of matplotlib that follow from the size of the text."""
    settings = {
        "font.family": list(style.fonts),
        "font.size": style.size,
        "legend.fontsize": style.small,
        "axes.linewidth": 0.8 * style.stroke,
        "grid.linewidth": 0.8 * style.stroke,
        "lines.linewidth": 1.5 * style.stroke,
        "lines.markersize": 6 * style.stroke,
        "lines.markeredgewidth": style.stroke,
    }
    for tick in ("xtick", "ytick"):
        settings[f"{tick}.labelsize"] = style.small
        settings[f"{tick}.major.size"] = 0.3 * style.size
        settings[f"{tick}.major.pad"] = 0.25 * style.size
        settings[f"{tick}.major.width"] = 0.8 * style.stroke
    return settings
