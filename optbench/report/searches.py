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

from optbench.analysis.finding import Finding
from optbench.analysis.tuning import Search, is_numeric
from optbench.report import canvas
from optbench.report.canvas import Canvas
from optbench.report.layout import Key
from optbench.report.style import Look
from optbench.store.description import is_factor

Limits = tuple[float, float] | None
Panel = tuple[Search, str, Callable[[Canvas, Axes, Search, str, Limits], None]]
_FIELDS = (
    *("optimizer", "panel", "hyperparameter", "repeat", "trial", "setting", "value"),
    *("diverged", "selected"),
)
_END: dict[str, Any] = {"color": "#999999", "linestyle": ":", "lw": 1}


def _range(searches: list[Search]) -> Limits:
    """The best value, and the worst that is worth drawing to scale."""
    losses = [np.sort(search.losses[np.isfinite(search.losses)]) for search in searches]
    losses = [own for own in losses if len(own) and own[0] < canvas.LARGEST]
    if not losses:
        return None
    pooled = np.concatenate(losses)
    best, middle = pooled.min(), np.quantile(pooled, 0.5, method="lower")
    worst = pooled[pooled <= best + max(5 * (middle - best), abs(best) / 4)].max()
    return best, worst if worst - best > 1e-9 * abs(best) else best + (abs(best) or 1) * 0.01


def _shown(finding: Finding, look: Look) -> list[Search]:
    return [finding.searches[label] for label in look.presentation.shown(finding.searches)]


def trials(finding: Finding, look: Look) -> Canvas | None:
    """Every trial's result against each tuned setting, and the path of an adaptive search."""
    searches = _shown(finding, look)
    if not any(search.space for search in searches):
        return None
    plots, columns = _layout(searches, look.columns(4, 11.5))
    shared = _range(searches)
    # One scale for all, unless that would put every trial of an optimizer off it.
    scales = {
        s: shared if shared and s.losses.min() <= shared[1] else _range([s]) for s in searches
    }
    name, title = look.presentation.name, look.presentation.title
    titles = [name(plot[0].optimizer) if plot else None for plot in plots]
    if any(search.adaptive for search in searches):
        height, rows = (1.4, 2)
    else:
        height, rows = (1.9, 1)
    sheet = Canvas(look, _FIELDS, titles, columns, _legend(scales, look), height, together=rows)
    for ax, (search, key, draw) in zip(sheet.axes, filter(None, plots), strict=True):
        draw(sheet, ax, search, key, scales[search])
        if draw is _draw_trials:
            x, y = (key, finding.run_set.selection[0])
        else:
            x, y = ("trial", key)
        ax.set(xlabel=title(x), ylabel=title(y))
    return sheet


def _varied(search: Search) -> list[str]:
    """A search that was cut short has not come to all its settings, whose panels would be empty."""
    varied = [key for key in search.space if search.settings[key].map(str).nunique() > 1]
    return varied or list(search.space)


def _layout(searches: list[Search], most: int) -> tuple[list[Panel | None], int]:
    """The panels in reading order, and the number in a row. A path lies under its results."""
    if not any(search.adaptive for search in searches):
        plots: list[Panel | None] = [(s, key, _draw_trials) for s in searches for key in s.space]
        return plots, min(2 if len(plots) in (1, 2, 4) else 3, most)
    plots, widest = [], max(len(_varied(search)) for search in searches)
    columns = min(max(widest, 2), most)
    for search in searches:
        keys, draws = _varied(search), (_draw_trials, _draw_path)[: 1 + search.adaptive]
        rows = [
            [(search, key, draw) for key in keys[first : first + columns]]
            for first in range(0, len(keys), columns)
            for draw in draws
        ]
        if len(keys) == 1 and columns > 1:
            rows = [[panel for row in rows for panel in row]]
        for row in rows:
            plots += [*row, *[None] * (columns - len(row))]
    return plots, columns


def _legend(scales: dict[Search, Limits], look: Look) -> list[Key]:
    grey, searches = {"color": "#555555", "linestyle": ""}, list(scales)
    legend = [
        canvas.key("trial", marker="o", markersize=4 * look.stroke, **grey),
        canvas.key("selected", marker="*", mfc="white", markersize=11 * look.stroke, **grey),
    ]
    if any("auto" not in axis for search in searches for axis in search.space.values()):
        legend.append(canvas.key("end of the range", **_END))
    if any(scale and (s.losses[s.values.notna()] > scale[1]).any() for s, scale in scales.items()):
        marker = "^" if searches[0].sign > 0 else "v"
        legend.append(canvas.key("off the scale", marker=marker, **grey))
    if any(search.values.isna().any() for search in searches):
        legend.append(canvas.key("diverged", marker="x", **grey))
    return legend


def _placed(axis: Axis, search: Search, key: str, values: pd.Series, look: Look) -> pd.Series:
    """The trials' places along an axis, which is given the scale that suits the setting."""
    ax: Any = axis.axes
    space, upright = search.space[key], axis is ax.yaxis
    if not is_numeric(values) or search.settings[key].isna().any():
        codes, names = values.map(str).factorize()
        labels = [look.wrapped(x, 4 * look.em, look.small, 1) if upright else x for x in names]
        canvas.name_ticks(axis, range(len(names)), labels)
        (ax.set_ylim if upright else ax.set_xlim)(-0.5, len(names) - 0.5)
        return pd.Series(codes, values.index)
    given = space.get("log_uniform") or space.get("uniform") or []
    if "grid" in space:
        given = [min(space["grid"]), max(space["grid"])]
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
        (ax.axhline if upright else ax.axvline)(end, **_END)
    return values


def _record(
    sheet: Canvas, ax: Axes, panel: str, search: Search, key: str, places: pd.Series
) -> None:
    """The trials that have a place in a panel."""
    table = search.order.assign(
        setting=search.settings[key], value=search.values, diverged=search.values.isna()
    )
    facts = {"optimizer": search.optimizer, "panel": panel, "hyperparameter": key}
    sheet.record(ax, **facts, **table[places.notna()])


def _draw_path(sheet: Canvas, ax: Axes, search: Search, key: str, limits: Limits) -> None:
    colour, stroke = sheet.look.style(search.optimizer)["color"], sheet.look.stroke
    y = _placed(ax.yaxis, search, key, search.settings[key], sheet.look)
    _record(sheet, ax, "path", search, key, y)
    order, lost = search.order, np.isinf(search.losses)
    for _, own in order.groupby("repeat").trial:
        ax.plot(own, y[own.index], color=colour, lw=0.5, alpha=0.35)
    best, worst = limits or (0.0, 1.0)
    shade = 1 - 0.85 * ((search.losses[~lost] - best) / (worst - best)).clip(0, 1)
    shades = to_rgba_array([colour] * len(shade), shade)
    ax.scatter(order.trial[~lost], y[~lost], 12 * stroke**2, shades, lw=0)
    ax.plot(order.trial[lost], y[lost], "x", color=colour, markersize=4 * stroke)
    _mark_winners(ax, search, order.trial, y, stroke)
    ax.set_xlim(-1, order.trial.max() + 2)


def _mark_winners(ax: Axes, search: Search, x: pd.Series, y: pd.Series, stroke: float) -> None:
    winners = search.order.index[search.order.selected]
    ax.plot(x[winners], y[winners], "*", color="black", mfc="white", markersize=12 * stroke)


def _draw_trials(sheet: Canvas, ax: Axes, search: Search, key: str, limits: Limits) -> None:
    colour, stroke = sheet.look.style(search.optimizer)["color"], sheet.look.stroke
    values, sign, losses = search.settings[key], search.sign, search.losses
    best, worst = limits or (0.0, 1.0)
    if search.adaptive and key == "learning_rate" and is_numeric(values) and limits:
        # The scan's ten decades would squeeze the valley to a line. The path still has them all.
        good = values[losses <= worst]
        values = values.where(values.between(good.min() / 4, good.max() * 4))
    x = _placed(ax.xaxis, search, key, values, sheet.look)
    _record(sheet, ax, "result", search, key, x)
    span = worst - best
    ceiling = worst + 0.1 * span
    on_scale, lost = losses <= worst, np.isinf(losses)
    off = ~on_scale & ~lost
    ax.plot(
        x[on_scale],
        sign * losses[on_scale],
        "o",
        color=colour,
        markersize=(3 if search.adaptive else 4) * stroke,
    )
    ax.plot(x[off], np.full(off.sum(), sign * ceiling), "^" if sign > 0 else "v", color=colour)
    ax.plot(x[lost], np.full(lost.sum(), sign * ceiling), "x", color=colour)
    _mark_winners(ax, search, x, sign * losses, stroke)
    ax.set_ylim(*sorted((sign * (best - 0.08 * span), sign * (worst + 0.17 * span))))
    if limits is None:
        ax.set_yticks([])


def expected_best(finding: Finding, look: Look) -> Canvas | None:
    """The expected best of n trials, against n."""
    curves = {search.optimizer: search.expected_best for search in _shown(finding, look)}
    curves = {label: c for label, c in curves.items() if len(c) > 1 and abs(c[0]) < canvas.LARGEST}
    if not curves:
        return None
    sign = next(iter(finding.searches.values())).sign
    best = min(sign * curve[-1] for curve in curves.values())
    starts = [sign * curve[0] for curve in curves.values()]
    limits = _range(_shown(finding, look)) or (best, best)
    worst = min(max(starts), max(limits[1], min(starts) if min(starts) < 10 * abs(best) else best))
    keys = [
        canvas.optimizer_key(look, label, "off the scale" if sign * curve[-1] > worst else "")
        for label, curve in curves.items()
    ]
    sheet = Canvas(look, ("optimizer", "trials", "expected_best"), keys=keys)
    (ax,) = sheet.axes
    for label, curve in curves.items():
        counts = range(1, len(curve) + 1)
        ax.plot(
            counts, curve, markevery=canvas.marked(look, label, len(curve)), **look.style(label)
        )
        sheet.record(ax, optimizer=label, trials=counts, expected_best=curve)
    if worst - best > 1e-9 * abs(best):
        span = worst - best
        ax.set_ylim(*sorted((sign * (best - 0.06 * span), sign * (worst + 0.06 * span))))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(10, steps=[1, 2, 5, 10], integer=True))
    metric = look.presentation.title(finding.run_set.selection[0])
    ax.set(xlabel="tuning trials", ylabel=f"expected best {metric}")
    return sheet
