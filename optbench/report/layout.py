"""Fitting panels, their labels and a legend into an exact width.

matplotlib's constrained layout neither wraps a label nor thins the ticks, cannot give the height
that its contents need, and takes most of the time of drawing a large grid. So texts are measured
here, in inches, and everything is put in its place once.
"""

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

from optbench.report.style import Look, closed_up

NAMES = "names"  # the gid of an axis whose ticks are names, none of which may be dropped
TALLEST = 8.0  # which leaves a page of 9 inches room for the caption
# In ems.
_TICK, _LABEL_GAP, _TITLE_GAP, _GUTTER, _LONGEST_NAME = 0.55, 0.3, 0.5, 0.7, 11
_HANDLE, _HANDLE_GAP, _KEY_GAP = 2.5, 0.4, 0.9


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
    look: Look,
    together: int,
) -> Iterator[list[Axes]]:
    """Arrange the figure as each of its pages in turn, and give that page's panels.

    `height` is that of a plot without its labels. Only a paper's figure has more than one page,
    and `together` rows at a time stay on one.
    """
    edge, gutter = edge_of(look), _GUTTER * look.em
    columns = [[ax for ax in column if ax] for column in zip(*rows, strict=True)]
    lefts = [_left_margin(column, height, look) for column in columns]
    free = (look.width - 2 * edge - sum(lefts) + gutter) / len(columns) - gutter
    ticks = {ax: _ticks(ax.xaxis) for column in columns for ax in column}
    right = max(_overhang(ax, own, free - 1.5 * look.em, look) for ax, own in ticks.items())
    width = free - right
    starts = edge + np.cumsum(lefts) + (free + gutter) * np.arange(len(columns))
    margins = []
    for row in rows:
        placed = ((ax, left) for ax, left in zip(row, lefts, strict=True) if ax)
        own = [_ends(ax, ticks[ax], (left, width, right), height, look) for ax, left in placed]
        margins.append(np.max(own, axis=0))
    for ax in ticks:
        named = [*ax.get_xticklabels(), *ax.get_yticklabels()]
        for text in (ax.title, ax.xaxis.label, ax.yaxis.label, *named):
            closed_up(text)
    legend = _legend(figure, keys, look)
    foot = edge + (legend.get_window_extent().height / figure.dpi + gutter if legend else 0)
    sizes = [height + above + below + gutter for above, below in margins]
    for page in _split(sizes, TALLEST - foot if look.paper else math.inf, together):
        total = edge + sum(sizes[index] for index in page) - gutter + foot
        figure.set_size_inches(look.width, total)
        top, shown = total - edge, []
        for index in page:
            bottom = top - margins[index][0] - height
            for ax, start in zip(rows[index], starts, strict=True):
                if ax:
                    box = start / look.width, bottom / total, width / look.width, height / total
                    ax.set_position(box)
                    shown.append(ax)
            top -= sizes[index]
        for ax in ticks:
            ax.set_visible(ax in shown)
        yield shown


def edge_of(look: Look) -> float:
    """The blank border. A paper has margins of its own."""
    if look.paper:
        return 0.015
    return 0.1


def _split(sizes: list[float], room: float, together: int) -> list[list[int]]:
    """The fewest pages of about as many rows each."""
    firsts = np.arange(0, len(sizes), together)
    for number in range(1, len(firsts) + 1):
        parts = np.array_split(firsts, number)
        found = [list(range(x[0], min(x[-1] + together, len(sizes)))) for x in parts]
        if all(sum(sizes[index] for index in page) <= room for page in found):
            break
    return found


def _ticks(axis: Axis) -> _Ticks:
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


def _fix(axis: Axis, ticks: _Ticks, extents: list[float], length: float) -> list[str]:
    """Keep every tick, or every second or third, so that no label touches the next."""
    places, halves = length * np.array(ticks.shares), np.array(extents) / 2
    kept = slice(None)
    for kept in (slice(None, None, every) for every in range(1, len(places) + 1)):
        if (np.diff(places[kept]) >= halves[kept][:-1] + halves[kept][1:]).all():
            break
    axis.set_major_locator(ticker.FixedLocator(ticks.values[kept]))
    axis.set_major_formatter(ticker.FixedFormatter(ticks.labels[kept]))
    return ticks.labels[kept]


def _left_margin(column: list[Axes], height: float, look: Look) -> float:
    """Set the ticks and labels of some upright axes, and give the room that they take."""
    widest, lines = look.em, 0.0
    for ax in column:
        ticks = _ticks(ax.yaxis)
        labels = _fix(ax.yaxis, ticks, [look.tall(x, look.small) for x in ticks.labels], height)
        widest = max([widest, *(look.wide(label, look.small) for label in labels)])
        ax.yaxis.label.set_text(look.wrapped(ax.get_ylabel(), height + look.em, look.size))
        lines = max(lines, look.tall(ax.get_ylabel(), look.size))
    reach = widest + (_TICK + _LABEL_GAP) * look.em
    for ax in column:
        # In inches from the plot's edge, since its width is not known yet.
        shift = ScaledTranslation(-reach, 0, ax.figure.dpi_scale_trans)
        ax.yaxis.set_label_coords(0, 0.5, ax.transAxes + shift)
    return reach + lines


def _overhang(ax: Axes, ticks: _Ticks, width: float, look: Look) -> float:
    """How far the last tick's label, or a marker on the frame, passes the end of the axis."""
    numbers = ticks.labels and ax.xaxis.get_gid() != NAMES
    last = 0
    if numbers:
        last = look.wide(ticks.labels[-1], look.small) / 2
    return max(0.35 * look.em, last - (1 - max(ticks.shares, default=0)) * width)


def _ends(
    ax: Axes, ticks: _Ticks, widths: tuple[float, float, float], height: float, look: Look
) -> tuple[float, float]:
    """Set a panel's level texts, and give the room that they take above and below it."""
    _, width, right = widths
    if ax.xaxis.get_gid() == NAMES:
        depth = _name_ticks(ax, ticks, width, look)
    else:
        extents = [look.wide(label, look.small) + 0.5 * look.em for label in ticks.labels]
        _fix(ax.xaxis, ticks, extents, width)
        depth = look.tall("0", look.small)
    depth += _TICK * look.em
    if ax.xaxis.get_label_position() == "top":
        return depth, 0.0
    title, label = (
        look.wrapped(x, sum(widths), look.size) for x in (ax.get_title(), ax.get_xlabel())
    )

    def centre(text: str) -> float:
        """Over the plot, or further left if it would leave its column."""
        return min(0.5, 1 + (right - look.wide(text, look.size) / 2) / width)

    ax.set_title(title, x=centre(title), pad=_TITLE_GAP * look.size, va="bottom")
    ax.xaxis.label.set_text(label)
    depth += _LABEL_GAP * look.em
    ax.xaxis.set_label_coords(centre(label), -depth / height)
    above = max(_TITLE_GAP * look.em, look.tall("0", look.small) / 2)
    return above + look.tall(title, look.size), depth + look.tall(label, look.size)


def _name_ticks(ax: Axes, ticks: _Ticks, width: float, look: Look) -> float:
    """Names go level if they all fit with their words whole, and upright otherwise."""
    room = width * min(np.diff(ticks.shares), default=1) - 0.3 * look.em
    if all(look.fits(name, room, look.small) for name in ticks.labels):
        labels = [look.wrapped(name, room, look.small) for name in ticks.labels]
        ax.set_xticks(ticks.values, labels)
        return max(look.tall(label, look.small) for label in labels)
    lines = 2 if look.tall("\n", look.small) <= room + 0.3 * look.em else 1
    labels = [look.wrapped(x, _LONGEST_NAME * look.em, look.small, lines) for x in ticks.labels]
    _fix(ax.xaxis, ticks._replace(labels=labels), [look.tall(x, look.small) for x in labels], width)
    ax.tick_params("x", labelrotation=90)
    return max(look.wide(label, look.small) for label in labels)


def _legend(figure: Figure, keys: Sequence[Key], look: Look) -> Legend | None:
    if not keys:
        return None
    texts, columns = _shortest_legend(keys, look)
    edge = ScaledTranslation(0, edge_of(look), figure.dpi_scale_trans)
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


def _shortest_legend(keys: Sequence[Key], look: Look) -> tuple[list[str], int]:
    """The entries' texts and the number of columns that take the fewest lines, with few wrapped."""
    size, em = look.small, look.small / 72
    frame = (_HANDLE + _HANDLE_GAP + _KEY_GAP) * em
    # A hundredth is kept back, as a PNG's letters are placed on whole pixels.
    whole = 0.99 * (look.width - 2 * edge_of(look)) + _KEY_GAP * em

    def text(key: Key, room: float) -> str:
        if key.note:
            parts = [key.text, f"({key.note})"]
        else:
            parts = [key.text]
        if look.fits(" ".join(parts), room, size, 1):
            parts = [" ".join(parts)]
        return "\n".join(look.wrapped(part, room, size) for part in parts)

    options = []
    for share in (1, 1.7, 1.85, 2, 2.7, 3, 4):
        room = whole / share - frame
        if share > 1 and not all(look.fits(x, room, size) for key in keys for x in key[1:]):
            break
        texts = [text(key, room) for key in keys]
        widths = np.array([look.wide(x, size) + frame for x in texts])
        lines = np.array([x.count("\n") + 1.25 for x in texts])
        wraps = sum("\n" in x for x in texts)
        for columns in range(1, min(len(keys), 8) + 1):
            if columns == 1 or sum(map(max, np.array_split(widths, columns))) <= whole:
                cost = max(map(sum, np.array_split(lines, columns))) + 0.5 * wraps
                options.append((cost, share, columns, texts))
    *_, columns, texts = min(options)
    return texts, columns
