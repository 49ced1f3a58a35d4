"""Figures of the tuning: each trial's result, and what more trials buy."""

import math
from typing import Any, NamedTuple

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
from optbench.report.style import Line, Style
from optbench.store.description import is_factor

# The best loss and the worst that is drawn to scale, or None if no trial has one.
Limits = tuple[float, float] | None
_FIELDS = (
    "optimizer",
    "panel",
    "hyperparameter",
    "repeat",
    "trial",
    "setting",
    "value",
    "diverged",
    "selected",
    "stopped",
)
_RANGE_END: Line = {"color": "#999999", "linestyle": ":", "lw": 1}
_STOPPED = "|"
_OFF_THE_SCALE = {1: "^", -1: "v"}  # the marker, by the metric's sign


class _Panel(NamedTuple):
    search: Search
    key: str  # the hyperparameter
    kind: str  # "result" against the setting, or "path": the setting against the trial's number


def trials(finding: Finding, style: Style) -> Canvas | None:
    """Every trial's result against each tuned setting, and the path of an adaptive search."""
    searches = _shown(finding, style)
    if not any(search.space for search in searches):
        return None
    most_columns = style.columns(4, 11.5)
    if any(search.adaptive for search in searches):
        panels, columns = _panels_with_paths(searches, most_columns)
        height = 1.4
        together = 2
    else:
        panels, columns = _result_panels(searches, most_columns)
        height = 1.9
        together = 1

    # One scale for all, unless that would put every trial of an optimizer off it.
    shared = _range(searches)
    scales: dict[Search, Limits] = {}
    for search in searches:
        if shared and search.losses.min() <= shared[1]:
            scales[search] = shared
        else:
            scales[search] = _range([search])

    titles = [panel and style.presentation.name(panel.search.optimizer) for panel in panels]
    keys = _legend(scales, style)
    sheet = Canvas(style, _FIELDS, titles, columns, keys, height, together=together)
    title = style.presentation.title
    for ax, panel in zip(sheet.axes, filter(None, panels), strict=True):
        if panel.kind == "path":
            _draw_path(sheet, ax, panel, scales[panel.search])
            ax.set(xlabel=title("trial"), ylabel=title(panel.key))
        else:
            _draw_results(sheet, ax, panel, scales[panel.search])
            ax.set(xlabel=title(panel.key), ylabel=title(finding.run_set.selection[0]))
    return sheet


def _shown(finding: Finding, style: Style) -> list[Search]:
    return [finding.searches[label] for label in style.presentation.shown(finding.searches)]


def _range(searches: list[Search]) -> Limits:
    """The best loss, and the worst that is worth drawing to scale."""
    losses = []
    for search in searches:
        finite = search.losses[np.isfinite(search.losses)]
        if len(finite) and finite.min() < canvas.LARGEST:
            losses.append(finite)
    if not losses:
        return None
    pooled = np.concatenate(losses)
    best = pooled.min()
    middle = np.quantile(pooled, 0.5, method="lower")
    reach = max(5 * (middle - best), abs(best) / 4)
    worst = pooled[pooled <= best + reach].max()
    if worst - best > 1e-9 * abs(best):
        return best, worst
    return best, best + (abs(best) or 1) * 0.01


def _result_panels(searches: list[Search], most_columns: int) -> tuple[list[_Panel | None], int]:
    """A panel for each setting of each search, and the number in a row."""
    panels: list[_Panel | None] = []
    for search in searches:
        panels += [_Panel(search, key, "result") for key in search.space]
    if len(panels) in (1, 2, 4):
        return panels, min(2, most_columns)
    return panels, min(3, most_columns)


def _panels_with_paths(
    searches: list[Search], most_columns: int
) -> tuple[list[_Panel | None], int]:
    """The panels in reading order, and the number in a row. A path lies under its results."""
    widest = max(len(_varied(search)) for search in searches)
    columns = min(max(widest, 2), most_columns)
    panels: list[_Panel | None] = []
    for search in searches:
        keys = _varied(search)
        kinds = ["result"]
        if search.adaptive:
            kinds.append("path")
        rows = []
        if len(keys) == 1 and columns > 1:  # there is room for the path beside the results
            rows.append([_Panel(search, keys[0], kind) for kind in kinds])
        else:
            for first in range(0, len(keys), columns):
                for kind in kinds:
                    rows.append([_Panel(search, key, kind) for key in keys[first:][:columns]])
        for row in rows:
            gaps = [None] * (columns - len(row))
            panels += [*row, *gaps]
    return panels, columns


def _varied(search: Search) -> list[str]:
    """The settings that get panels. A search that was cut short has not come to all of them."""
    varied = [key for key in search.space if search.settings[key].map(str).nunique() > 1]
    return varied or list(search.space)


def _legend(scales: dict[Search, Limits], style: Style) -> list[Key]:
    has_ranges = False
    off_the_scale = False
    for search, limits in scales.items():
        if any("auto" not in axis for axis in search.space.values()):
            has_ranges = True
        if limits and (search.losses[search.values.notna()] > limits[1]).any():
            off_the_scale = True
    grey = {"color": "#555555", "linestyle": ""}
    keys = [
        canvas.key("trial", marker="o", markersize=4 * style.stroke, **grey),
        canvas.key("selected", marker="*", mfc="white", markersize=11 * style.stroke, **grey),
    ]
    if has_ranges:
        keys.append(canvas.key("end of the range", **_RANGE_END))
    if off_the_scale:
        sign = next(iter(scales)).sign
        keys.append(canvas.key("off the scale", marker=_OFF_THE_SCALE[sign], **grey))
    if any(search.order.stopped.any() for search in scales):
        keys.append(canvas.key("stopped early", marker=_STOPPED, **grey))
    if any(search.diverged.any() for search in scales):
        keys.append(canvas.key("diverged", marker="x", **grey))
    return keys


def _placed(axis: Axis, panel: _Panel, values: pd.Series, style: Style) -> pd.Series:
    """The trials' places along an axis, which is given the scale that suits the setting."""
    search, key, _ = panel
    if not is_numeric(values) or search.settings[key].isna().any():
        return _placed_by_name(axis, values, style)
    space = search.space[key]
    ends = space.get("log_uniform") or space.get("uniform") or []
    if "grid" in space:
        ends = [min(space["grid"]), max(space["grid"])]
    if search.adaptive and "grid" not in space:
        # Scans run without decay, which a logarithmic axis cannot show.
        values = values.where(values != 0)
        ends = [end for end in ends if end]
        low = min([*values.dropna(), *ends], default=0)
        high = max([values.max(), *ends])
        is_averaging = is_factor(key, search.averaging_factors) and 0 < low <= high < 1
        logarithmic = 0 < 10 * low < high and not is_averaging
        if is_averaging:
            _logit_axis(axis, low, high)
    else:
        low, high = ends
        logarithmic = "log_uniform" in space or ("grid" in space and 0 < 4 * low <= high)

    ax: Any = axis.axes
    upright = axis is ax.yaxis
    # Invisible, but it keeps the whole range in view.
    if upright:
        ax.plot(np.zeros(len(ends)), ends, " ")
    else:
        ax.plot(ends, np.zeros(len(ends)), " ")
    if logarithmic:
        canvas.log_axis(axis, low, high, few=search.adaptive and not upright)
    for end in ends:
        if upright:
            ax.axhline(end, **_RANGE_END)
        else:
            ax.axvline(end, **_RANGE_END)
    return values


def _placed_by_name(axis: Axis, values: pd.Series, style: Style) -> pd.Series:
    """The places of settings that are not numbers, which get a tick each."""
    ax: Any = axis.axes
    codes, names = values.map(str).factorize()
    places = range(len(names))
    if axis is ax.yaxis:
        labels = [style.wrapped(name, 4 * style.em, style.small, 1) for name in names]
        canvas.name_ticks(axis, places, labels)
        ax.set_ylim(-0.5, len(names) - 0.5)
    else:
        canvas.name_ticks(axis, places, list(names))
        ax.set_xlim(-0.5, len(names) - 0.5)
    return pd.Series(codes, values.index)


def _logit_axis(axis: Axis, low: float, high: float) -> None:
    """Give an axis the scale on which 0.99 and 0.999 differ as much as 0.9 and 0.99."""
    ax: Any = axis.axes
    ticks = [tick for tick in (0.1, 0.5, 0.9, 0.99, 0.999, 0.9999) if low <= tick <= high] or [low]
    if axis is ax.yaxis:
        ax.set_yscale("logit")
    else:
        ax.set_xscale("logit")
        ticks = ticks[:: math.ceil(len(ticks) / 3)]
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_minor_locator(ticker.NullLocator())


def _record(sheet: Canvas, ax: Axes, panel: _Panel, places: pd.Series) -> None:
    """Note the trials that have a place in a panel."""
    search, key, kind = panel
    table = search.order.assign(
        setting=search.settings[key], value=search.values, diverged=search.diverged
    )
    facts = {"optimizer": search.optimizer, "panel": kind, "hyperparameter": key}
    sheet.record(ax, **facts, **table[places.notna()])


def _draw_path(sheet: Canvas, ax: Axes, panel: _Panel, limits: Limits) -> None:
    """A setting against the trial's number, darker where the result was better."""
    search = panel.search
    colour = sheet.style.colour(search.optimizer)
    stroke = sheet.style.stroke
    places = _placed(ax.yaxis, panel, search.settings[panel.key], sheet.style)
    _record(sheet, ax, panel, places)
    for _, numbers in search.order.groupby("repeat").trial:
        ax.plot(numbers, places[numbers.index], color=colour, lw=0.5, alpha=0.35)
    numbers = search.order.trial
    lost = np.isinf(search.losses)
    best, worst = limits or (0.0, 1.0)
    opacity = 1 - 0.85 * ((search.losses[~lost] - best) / (worst - best)).clip(0, 1)
    shades = to_rgba_array([colour] * len(opacity), opacity)
    ax.scatter(numbers[~lost], places[~lost], 12 * stroke**2, shades, lw=0)
    for chosen, marker in ((search.diverged, "x"), (search.order.stopped, _STOPPED)):
        ax.plot(numbers[chosen], places[chosen], marker, color=colour, markersize=4 * stroke)
    _mark_winners(ax, search, numbers, places, stroke)
    ax.set_xlim(-1, numbers.max() + 2)


def _draw_results(sheet: Canvas, ax: Axes, panel: _Panel, limits: Limits) -> None:
    """Each trial's result against a setting. Those off the scale lie along the poor end."""
    search, key, _ = panel
    colour = sheet.style.colour(search.optimizer)
    stroke = sheet.style.stroke
    sign = search.sign
    losses = search.losses
    best, worst = limits or (0.0, 1.0)
    on_scale = losses <= worst
    lost = np.isinf(losses)
    off_scale = ~on_scale & ~lost

    values = search.settings[key]
    if search.adaptive and key == "learning_rate" and is_numeric(values) and limits:
        # The first trials' decades would squeeze the valley to a line. The path still has them all.
        good = values[on_scale]
        values = values.where(values.between(good.min() / 4, good.max() * 4))
    places = _placed(ax.xaxis, panel, values, sheet.style)
    _record(sheet, ax, panel, places)

    span = worst - best
    poor_end = sign * (worst + 0.1 * span)
    dot_size = 4 * stroke
    if search.adaptive:
        dot_size = 3 * stroke
    ax.plot(places[on_scale], sign * losses[on_scale], "o", color=colour, markersize=dot_size)
    at_poor_end = {
        _OFF_THE_SCALE[sign]: off_scale,
        "x": search.diverged,
        _STOPPED: search.order.stopped,
    }
    for marker, chosen in at_poor_end.items():
        ax.plot(places[chosen], np.full(chosen.sum(), poor_end), marker, color=colour)
    _mark_winners(ax, search, places, sign * losses, stroke)
    ax.set_ylim(*sorted((sign * (best - 0.08 * span), sign * (worst + 0.17 * span))))
    if limits is None:
        ax.set_yticks([])


def _mark_winners(ax: Axes, search: Search, x: pd.Series, y: pd.Series, stroke: float) -> None:
    winners = search.order.index[search.order.selected]
    ax.plot(x[winners], y[winners], "*", color="black", mfc="white", markersize=12 * stroke)


def expected_best(finding: Finding, style: Style) -> Canvas | None:
    """The expected best of n trials, against n."""
    searches = _shown(finding, style)
    curves = {}
    for search in searches:
        curve = search.expected_best
        if len(curve) > 1 and abs(curve[0]) < canvas.LARGEST:
            curves[search.optimizer] = curve
    if not curves:
        return None

    # The axis ends where the trials' own figure does, or at the best start if that is not absurd.
    sign = searches[0].sign
    best = min(sign * curve[-1] for curve in curves.values())
    starts = [sign * curve[0] for curve in curves.values()]
    _, worst = _range(searches) or (best, best)
    if min(starts) < 10 * abs(best):
        worst = max(worst, min(starts))
    worst = min(max(worst, best), max(starts))

    keys = []
    for label, curve in curves.items():
        note = ""
        if sign * curve[-1] > worst:
            note = "off the scale"
        keys.append(canvas.optimizer_key(style, label, note))
    sheet = Canvas(style, ("optimizer", "trials", "expected_best"), keys=keys)
    (ax,) = sheet.axes
    for label, curve in curves.items():
        counts = range(1, len(curve) + 1)
        marked = canvas.marked(style, label, len(curve))
        ax.plot(counts, curve, markevery=marked, **style.line(label))
        sheet.record(ax, optimizer=label, trials=counts, expected_best=curve)
    span = worst - best
    if span > 1e-9 * abs(best):
        ax.set_ylim(*sorted((sign * (best - 0.06 * span), sign * (worst + 0.06 * span))))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(10, steps=[1, 2, 5, 10], integer=True))
    metric = style.presentation.title(finding.run_set.selection[0])
    ax.set(xlabel="tuning trials", ylabel=f"expected best {metric}")
    return sheet
