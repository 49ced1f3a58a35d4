"""Fitting panels, their labels and a legend into an exact width.

matplotlib's constrained layout neither wraps a label nor thins the ticks, cannot give the height
that its contents need, and takes most of the time of drawing a large grid. So texts are measured
here, in inches, and everything is put in its place once.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import ScaledTranslation

from optbench.report.style import Style, closed_up

NAMES = "names"  # the gid of an axis whose ticks are names, none of which may be dropped
TALLEST = 8.0  # which leaves a page of 9 inches room for the caption
# In ems.
_TICK = 0.55
_LABEL_GAP = 0.3
_TITLE_GAP = 0.5
_GUTTER = 0.7
_LONGEST_NAME = 11
_HANDLE = 2.5
_HANDLE_GAP = 0.4
_KEY_GAP = 0.9


class Key(NamedTuple):
    """A legend entry."""

    handle: Artist
    text: str
    note: str = ""


class _Ticks(NamedTuple):
    values: list[float]
    shares: list[float]  # of the way along the axis
    labels: list[str]


def pages(
    figure: Figure,
    rows: list[list[Axes | None]],
    height: float,
    keys: Sequence[Key],
    style: Style,
    together: int,
) -> Iterator[list[Axes]]:
    """Arrange the figure as each of its pages in turn, and give that page's panels.

    `height` is that of a plot without its labels. Only a paper's figure has more than one page,
    and `together` rows at a time stay on one.
    """
    edge = edge_of(style)
    gutter = _GUTTER * style.em
    # Across: each column has its own left margin, and all plots are equally wide.
    columns = [[ax for ax in column if ax] for column in zip(*rows, strict=True)]
    lefts = [_left_margin(column, height, style) for column in columns]
    free = (style.width - 2 * edge - sum(lefts) + gutter) / len(columns) - gutter
    ticks = {ax: _ticks(ax.xaxis) for ax in itertools.chain(*columns)}
    right = max(_overhang(ax, ticks[ax], free - 1.5 * style.em, style) for ax in ticks)
    width = free - right
    starts = edge + np.cumsum(lefts) + (free + gutter) * np.arange(len(columns))

    # Down: each row has the margins above and below that its panels' texts need.
    margins = []
    for row in rows:
        needed = []
        for ax, left in zip(row, lefts, strict=True):
            if ax:
                needed.append(_ends(ax, ticks[ax], (left, width, right), height, style))
        margins.append(np.max(needed, axis=0))
    for ax in ticks:
        tick_labels = [*ax.get_xticklabels(), *ax.get_yticklabels()]
        for text in (ax.title, ax.xaxis.label, ax.yaxis.label, *tick_labels):
            closed_up(text)
    sizes = [height + above + below + gutter for above, below in margins]
    foot = edge
    legend = _legend(figure, keys, style)
    if legend:
        foot += legend.get_window_extent().height / figure.dpi + gutter

    room = math.inf
    if style.paper:
        room = TALLEST - foot
    for page in _split(sizes, room, together):
        total = edge + sum(sizes[index] for index in page) - gutter + foot
        figure.set_size_inches(style.width, total)
        top = total - edge
        shown = []
        for index in page:
            bottom = top - margins[index][0] - height
            for ax, start in zip(rows[index], starts, strict=True):
                if ax:
                    box = start / style.width, bottom / total, width / style.width, height / total
                    ax.set_position(box)
                    shown.append(ax)
            top -= sizes[index]
        for ax in ticks:
            ax.set_visible(ax in shown)
        yield shown


def edge_of(style: Style) -> float:
    """The blank border. A paper has margins of its own."""
    if style.paper:
        return 0.015
    return 0.1


def _split(sizes: list[float], room: float, together: int) -> list[list[int]]:
    """The fewest pages of about as many rows each."""
    firsts = np.arange(0, len(sizes), together)
    for number in range(1, len(firsts) + 1):
        found = []
        for part in np.array_split(firsts, number):
            end = min(part[-1] + together, len(sizes))
            found.append(list(range(part[0], end)))
        if all(sum(sizes[index] for index in page) <= room for page in found):
            break
    return found


def _ticks(axis: Axis) -> _Ticks:
    """The ticks that are in view, in their order along the axis."""
    ax: Axes = axis.axes  # type: ignore[assignment]
    if axis is ax.xaxis:
        limits = ax.get_xlim()
    else:
        limits = ax.get_ylim()
    values = np.asarray(axis.get_majorticklocs(), float)
    labels = axis.get_major_formatter().format_ticks(list(values))
    low, high, *places = axis.get_transform().transform(np.array([*limits, *values]))
    shares = (np.array(places) - low) / (high - low)
    seen = [index for index in np.argsort(shares) if -1e-9 <= shares[index] <= 1 + 1e-9]
    return _Ticks(list(values[seen]), list(shares[seen]), [labels[index] for index in seen])


def _thin_out(axis: Axis, ticks: _Ticks, extents: list[float], length: float) -> list[str]:
    """Keep every tick, or every second or third, so that no label touches the next."""
    places = length * np.array(ticks.shares)
    halves = np.array(extents) / 2
    kept = slice(None)
    for every in range(1, len(places) + 1):
        kept = slice(None, None, every)
        if (np.diff(places[kept]) >= halves[kept][:-1] + halves[kept][1:]).all():
            break
    axis.set_major_locator(ticker.FixedLocator(ticks.values[kept]))
    axis.set_major_formatter(ticker.FixedFormatter(ticks.labels[kept]))
    return ticks.labels[kept]


def _left_margin(column: list[Axes], height: float, style: Style) -> float:
    """Set the ticks and labels of some upright axes, and give the room that they take."""
    widest = style.em
    label_room = 0.0
    for ax in column:
        ticks = _ticks(ax.yaxis)
        extents = [style.tall(label, style.small) for label in ticks.labels]
        labels = _thin_out(ax.yaxis, ticks, extents, height)
        widest = max([widest, *(style.wide(label, style.small) for label in labels)])
        ax.yaxis.label.set_text(style.wrapped(ax.get_ylabel(), height + style.em, style.size))
        label_room = max(label_room, style.tall(ax.get_ylabel(), style.size))
    reach = widest + (_TICK + _LABEL_GAP) * style.em
    for ax in column:
        # In inches from the plot's edge, since its width is not known yet.
        shift = ScaledTranslation(-reach, 0, ax.figure.dpi_scale_trans)
        ax.yaxis.set_label_coords(0, 0.5, ax.transAxes + shift)
    return reach + label_room


def _overhang(ax: Axes, ticks: _Ticks, width: float, style: Style) -> float:
    """How far the last tick's label, or a marker on the frame, passes the end of the axis."""
    last = 0.0
    if ticks.labels and ax.xaxis.get_gid() != NAMES:
        last = style.wide(ticks.labels[-1], style.small) / 2
    return max(0.35 * style.em, last - (1 - max(ticks.shares, default=0)) * width)


def _ends(
    ax: Axes, ticks: _Ticks, widths: tuple[float, float, float], height: float, style: Style
) -> tuple[float, float]:
    """Set a panel's level texts, and give the room that they take above and below it."""
    _, width, right = widths
    if ax.xaxis.get_gid() == NAMES:
        depth = _name_ticks(ax, ticks, width, style)
    else:
        extents = [style.wide(label, style.small) + 0.5 * style.em for label in ticks.labels]
        _thin_out(ax.xaxis, ticks, extents, width)
        depth = style.tall("0", style.small)
    depth += _TICK * style.em
    if ax.xaxis.get_label_position() == "top":
        return depth, 0.0
    title = style.wrapped(ax.get_title(), sum(widths), style.size)
    label = style.wrapped(ax.get_xlabel(), sum(widths), style.size)

    def centre(text: str) -> float:
        """Over the plot, or further left if it would leave its column."""
        return min(0.5, 1 + (right - style.wide(text, style.size) / 2) / width)

    ax.set_title(title, x=centre(title), pad=_TITLE_GAP * style.size, va="bottom")
    ax.xaxis.label.set_text(label)
    depth += _LABEL_GAP * style.em
    ax.xaxis.set_label_coords(centre(label), -depth / height)
    above = max(_TITLE_GAP * style.em, style.tall("0", style.small) / 2)
    return above + style.tall(title, style.size), depth + style.tall(label, style.size)


def _name_ticks(ax: Axes, ticks: _Ticks, width: float, style: Style) -> float:
    """Names go level if they all fit with their words whole, and upright otherwise."""
    room = width * min(np.diff(ticks.shares), default=1) - 0.3 * style.em
    if all(style.fits(name, room, style.small) for name in ticks.labels):
        labels = [style.wrapped(name, room, style.small) for name in ticks.labels]
        ax.set_xticks(ticks.values, labels)
        return max(style.tall(label, style.small) for label in labels)
    lines = 1
    if style.tall("\n", style.small) <= room + 0.3 * style.em:
        lines = 2
    longest = _LONGEST_NAME * style.em
    labels = [style.wrapped(name, longest, style.small, lines) for name in ticks.labels]
    extents = [style.tall(label, style.small) for label in labels]
    _thin_out(ax.xaxis, ticks._replace(labels=labels), extents, width)
    ax.tick_params("x", labelrotation=90)
    return max(style.wide(label, style.small) for label in labels)


def _legend(figure: Figure, keys: Sequence[Key], style: Style) -> Legend | None:
    if not keys:
        return None
    texts, columns = _shortest_legend(keys, style)
    edge = ScaledTranslation(0, edge_of(style), figure.dpi_scale_trans)
    legend = figure.legend(
        [key.handle for key in keys],
        ["x"] * len(keys),
        loc="lower center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=figure.transFigure + edge,
        ncols=columns,
        handlelength=_HANDLE,
        handletextpad=_HANDLE_GAP,
        columnspacing=_KEY_GAP,
        labelspacing=0.25,
        borderpad=0,
        borderaxespad=0,
    )
    # Set afterwards, because a legend drops labels that start with an underscore.
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set_text(text)
        closed_up(entry)
    return legend


def _shortest_legend(keys: Sequence[Key], style: Style) -> tuple[list[str], int]:
    """The entries' texts and the number of columns that take the fewest lines, with few wrapped."""
    size = style.small
    em = size / 72
    frame = (_HANDLE + _HANDLE_GAP + _KEY_GAP) * em
    # A hundredth is kept back, as a PNG's letters are placed on whole pixels.
    whole = 0.99 * (style.width - 2 * edge_of(style)) + _KEY_GAP * em

    parts = [key.text for key in keys] + [key.note for key in keys]
    options = []
    for share in (1, 1.7, 1.85, 2, 2.7, 3, 4):
        room = whole / share - frame
        if share > 1 and not all(style.fits(part, room, size) for part in parts):
            break
        texts = [style.annotated(key.text, key.note, room) for key in keys]
        widths = np.array([style.wide(text, size) + frame for text in texts])
        lines = np.array([text.count("\n") + 1.25 for text in texts])
        wraps = sum("\n" in text for text in texts)
        for columns in range(1, min(len(keys), 8) + 1):
            needed = sum(max(column) for column in np.array_split(widths, columns))
            if columns == 1 or needed <= whole:
                tallest = max(sum(column) for column in np.array_split(lines, columns))
                options.append((tallest + 0.5 * wraps, share, columns, texts))
    *_, columns, texts = min(options)
    return texts, columns
