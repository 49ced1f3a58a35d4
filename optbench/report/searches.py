"""Figures of the tuning: each trial's result, and what more trials buy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from optbench.analysis.finding import Finding
from optbench.analysis.tuning import Search, is_numeric
from optbench.report import canvas
from optbench.report.canvas import Styles
from optbench.store.description import is_factor

Limits = tuple[float, float] | None
Panel = tuple[Search, str, Callable[[Axes, Search, str, str, Limits], None]]


def _range(searches: list[Search]) -> Limits:
    """The best value, and the worst that is worth drawing to scale."""
    losses = [np.sort(search.losses[np.isfinite(search.losses)]) for search in searches]
    losses = [own for own in losses if len(own) and own[0] < 1e100]
    if not losses:
        return None
    pooled = np.concatenate(losses)
    best, middle = pooled.min(), np.quantile(pooled, 0.5, method="lower")
    worst = pooled[pooled <= best + max(5 * (middle - best), abs(best) / 4)].max()
    return best, worst if worst - best > 1e-9 * abs(best) else best + (abs(best) or 1) * 0.01


def trials(finding: Finding, styles: Styles) -> Figure | None:
    """Every trial's result against each tuned setting, and the path of an adaptive search."""
    searches = list(finding.searches.values())
    if not any(search.space for search in searches):
        return None
    plots, columns = _layout(searches)
    shared = _range(searches)
    # One scale for all, unless that would put every trial of an optimizer off it.
    scales = {
        s: shared if shared and s.losses.min() <= shared[1] else _range([s]) for s in searches
    }
    titles = [plot[0].optimizer if plot else " " for plot in plots]
    height = 1.4 if any(search.adaptive for search in searches) else 1.9
    figure, axes = canvas.panels(titles, columns, _legend(scales), height)
    for ax, plot in zip(axes, plots, strict=True):
        if plot is None:
            ax.remove()
            continue
        search, key, draw = plot
        draw(ax, search, key, styles[search.optimizer]["color"], scales[search])
        labels = (key, finding.run_set.selection[0]) if draw is _draw_trials else ("trial", key)
        ax.set_xlabel(canvas.wrapped(labels[0], 32, 1))
        ax.set_ylabel(canvas.wrapped(labels[1], 26, 1))
    return figure


def _layout(searches: list[Search]) -> tuple[list[Panel | None], int]:
    """The panels in reading order, and the number in a row. A path lies under its results."""
    if not any(search.adaptive for search in searches):
        plots: list[Panel | None] = [(s, key, _draw_trials) for s in searches for key in s.space]
        return plots, 2 if len(plots) in (1, 2, 4) else 3
    plots, widest = [], max(len(search.space) for search in searches)
    columns = min(max(widest, 2), 4)
    for search in searches:
        keys, draws = list(search.space), (_draw_trials, _draw_path)[: 1 + search.adaptive]
        rows = [
            [(search, key, draw) for key in keys[first : first + columns]]
            for first in range(0, len(keys), columns)
            for draw in draws
        ]
        if len(keys) == 1:
            rows = [[panel for row in rows for panel in row]]
        for row in rows:
            plots += [*row, *[None] * (columns - len(row))]
    return plots, columns


def _legend(scales: dict[Search, Limits]) -> canvas.Legend:
    grey, searches = {"color": "#555555", "linestyle": ""}, list(scales)
    legend = [
        canvas.key("trial", marker="o", markersize=4, **grey),
        canvas.key("selected", marker="*", mfc="white", markersize=11, **grey),
    ]
    if any("auto" not in axis for search in searches for axis in search.space.values()):
        legend.append(canvas.key("end of the range", color="#999999", linestyle=":", lw=1))
    if any(scale and (s.losses[s.values.notna()] > scale[1]).any() for s, scale in scales.items()):
        marker = "^" if searches[0].sign > 0 else "v"
        legend.append(canvas.key("off the scale", marker=marker, **grey))
    if any(search.values.isna().any() for search in searches):
        legend.append(canvas.key("diverged", marker="x", **grey))
    return legend


def _placed(axis: Axis, search: Search, key: str, values: pd.Series) -> pd.Series:
    """The trials' places along an axis, which is given the scale that suits the setting."""
    ax: Any = axis.axes
    space, upright = search.space[key], axis is ax.yaxis
    if not is_numeric(values) or search.settings[key].isna().any():
        codes, names = values.map(str).factorize()
        labels = [canvas.wrapped(name, 30 // len(names) + 2, 1) for name in names]
        axis.set_ticks(range(len(names)), labels)
        (ax.set_ylim if upright else ax.set_xlim)(-0.5, len(names) - 0.5)
        return pd.Series(codes, values.index)
    given = space.get("log_uniform") or space.get("uniform") or []
    given = [min(space["grid"]), max(space["grid"])] if "grid" in space else given
    if search.adaptive and "grid" not in space:
        # Scans run without decay, which a logarithmic axis cannot show.
        values, given = values.where(values != 0), [end for end in given if end]
        low, high = min([*values.dropna(), *given], default=0), max([values.max(), *given])
        factor = is_factor(key, search.averaging_factors) and 0 < low <= high < 1
        logarithmic = 0 < 10 * low < high and not factor
        if factor:  # 0.99 and 0.999 differ as much as 0.9 and 0.99
            (ax.set_yscale if upright else ax.set_xscale)("logit")
            ticks = [x for x in (0.1, 0.5, 0.9, 0.99, 0.999, 0.9999) if low <= x <= high] or [low]
            ticks = ticks[:: 1 if upright else math.ceil(len(ticks) / 3)]
            axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
            axis.set_minor_locator(ticker.NullLocator())
    else:
        low, high = given
        logarithmic = "log_uniform" in space or ("grid" in space and 0 < 4 * low <= high)
    # Invisible, but it keeps the whole range in view.
    ax.plot(*([given, [0] * len(given)][:: -1 if upright else 1]), " ")
    if logarithmic:
        canvas.log_axis(axis, low, high, few=search.adaptive and not upright)
    for end in given:
        (ax.axhline if upright else ax.axvline)(end, color="#999999", linestyle=":", lw=1)
    return values


def _draw_path(ax: Axes, search: Search, key: str, colour: str, limits: Limits) -> None:
    y = _placed(ax.yaxis, search, key, search.settings[key])
    order, lost = search.order, np.isinf(search.losses)
    for _, own in order.groupby("repeat").trial:
        ax.plot(own, y[own.index], color=colour, lw=0.5, alpha=0.35)
    best, worst = limits or (0.0, 1.0)
    shade = 1 - 0.85 * ((search.losses[~lost] - best) / (worst - best)).clip(0, 1)
    ax.scatter(order.trial[~lost], y[~lost], 12, to_rgba_array([colour] * len(shade), shade), lw=0)
    ax.plot(order.trial[lost], y[lost], "x", color=colour, markersize=4)
    _mark_winners(ax, search, order.trial, y)
    ax.set_xlim(-1, order.trial.max() + 2)


def _mark_winners(ax: Axes, search: Search, x: pd.Series, y: pd.Series) -> None:
    winners = search.order.index[search.order.selected]
    ax.plot(x[winners], y[winners], "*", color="black", mfc="white", markersize=12, mew=0.9)


def _draw_trials(ax: Axes, search: Search, key: str, colour: str, limits: Limits) -> None:
    values, sign, losses = search.settings[key], search.sign, search.losses
    best, worst = limits or (0.0, 1.0)
    if search.adaptive and key == "learning_rate" and is_numeric(values) and limits:
        # The scan's ten decades would squeeze the valley to a line. The path still has them all.
        good = values[losses <= worst]
        values = values.where(values.between(good.min() / 4, good.max() * 4))
    x = _placed(ax.xaxis, search, key, values)
    span = worst - best
    ceiling = worst + 0.1 * span
    on_scale, lost = losses <= worst, np.isinf(losses)
    off = ~on_scale & ~lost
    ax.plot(
        x[on_scale],
        sign * losses[on_scale],
        "o",
        color=colour,
        markersize=3 if search.adaptive else 4,
    )
    ax.plot(x[off], np.full(off.sum(), sign * ceiling), "^" if sign > 0 else "v", color=colour)
    ax.plot(x[lost], np.full(lost.sum(), sign * ceiling), "x", color=colour)
    _mark_winners(ax, search, x, sign * losses)
    ax.set_ylim(*sorted((sign * (best - 0.08 * span), sign * (worst + 0.17 * span))))
    if limits is None:
        ax.set_yticks([])


def expected_best(finding: Finding, styles: Styles) -> Figure | None:
    """The expected best of n trials, against n."""
    curves = {label: search.expected_best for label, search in finding.searches.items()}
    curves = {label: c for label, c in curves.items() if len(c) > 1 and abs(c[0]) < 1e100}
    if not curves:
        return None
    sign = next(iter(finding.searches.values())).sign
    best = min(sign * curve[-1] for curve in curves.values())
    starts = [sign * curve[0] for curve in curves.values()]
    limits = _range(list(finding.searches.values())) or (best, best)
    worst = min(max(starts), max(limits[1], min(starts) if min(starts) < 10 * abs(best) else best))
    legend = [
        canvas.key(label, "off the scale" if sign * curve[-1] > worst else "", **styles[label])
        for label, curve in curves.items()
    ]
    figure, (ax,) = canvas.panels([""], 1, legend)
    for label, curve in curves.items():
        ax.plot(
            range(1, len(curve) + 1), curve, marker="o" * (len(curve) < 30), ms=3, **styles[label]
        )
    if worst - best > 1e-9 * abs(best):
        span = worst - best
        ax.set_ylim(*sorted((sign * (best - 0.06 * span), sign * (worst + 0.06 * span))))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(10, integer=True))
    ax.set_xlabel("tuning trials")
    ax.set_ylabel(canvas.wrapped(f"expected best {finding.run_set.selection[0]}", 38, 1))
    return figure
