"""Figures of what changes with scale: the speed-up, the best rate and the steps to a target."""

import math
from collections.abc import Sequence
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from optbench.analysis.across import critical_batch, sizes, transfer
from optbench.analysis.across.section import titled
from optbench.analysis.finding import Finding
from optbench.analysis.resampling import Interval
from optbench.common.grouping import grouped
from optbench.common.phrases import magnitude
from optbench.report import canvas
from optbench.report.canvas import GREY, Canvas
from optbench.report.layout import Key
from optbench.report.style import Line, Style

_PALE = "#dddddd"


def _grid(style: Style, fields: Sequence[str], titles: Sequence[str], keys: list[Key]) -> Canvas:
    """A canvas with three panels in a row, or two by two, if the width allows."""
    wanted = 3
    if len(titles) == 4:
        wanted = 2
    columns = style.columns(wanted, 11.5)
    height = 2.8
    if len(titles) > columns:
        height = 1.7
    return Canvas(style, ("optimizer", "series", "mark", *fields), titles, columns, keys, height)


def _title(entry: sizes.Entry | transfer.Entry | critical_batch.Entry, style: Style) -> str:
    return titled(style.presentation.name(entry.optimizer), entry.series.replace("_", " "))


def _lines_by_size(counts: Sequence[int], style: Style) -> dict[int, Line]:
    """Darker for larger models, and each with a filled marker, as a hollow one is extrapolated."""
    counts = sorted(set(counts))
    colours = matplotlib.colormaps["viridis"](np.linspace(0.8, 0, len(counts)))
    lines = {}
    for index, (count, colour) in enumerate(zip(counts, colours, strict=True)):
        lines[count] = style.nth_line(index, colour) | {"markerfacecolor": colour}
    return lines


def _hollow_if(extrapolated: bool | None, colour: str) -> Line:
    if extrapolated:
        return {"color": colour, "mfc": "white"}
    return {"color": colour, "mfc": colour}


def _bounds(interval: Interval | None) -> dict[str, float | None]:
    """An interval as two columns of a figure's CSV."""
    low, high = interval or (None, None)
    return {"low": low, "high": high}


def _ends(interval: Interval | None, middle: float) -> list[float]:
    """The ends of the line that shows an interval, which may be open or missing."""
    if interval:
        return [interval[0] or 0, interval[1] or math.inf]
    return [middle, middle]


def speedups(found: list[sizes.Entry], findings: list[Finding], style: Style) -> Canvas:
    """The speed-up against the model's size."""
    keys = [
        canvas.key("speed-up, with any 95% interval", marker="o", color=GREY),
        canvas.key("extrapolated", color=GREY, marker="o", linestyle="", mfc="white"),
        canvas.key("each budget", linestyle="", **_budget_mark(False, style)),
        canvas.key("each, extrapolated", linestyle="", **_budget_mark(True, style)),
        Key(Patch(color=_PALE), "noise floor"),
    ]
    fields = ("workload", "parameters", "speedup", "low", "high", "extrapolated")
    titles = [f"{_title(entry, style)}: {entry.trend}" for entry in found]
    sheet = _grid(style, fields, titles, keys)

    # An interval may be open, and must not flatten all the rest. It then runs off the top.
    largest = 1.0
    for entry in found:
        for point in entry.points:
            largest = max(largest, point.speedup or 0)
    top = 1.5 * largest

    by_name = {finding.run_set.name: finding for finding in findings}
    drawn = [1.0]
    for ax, entry in zip(sheet.axes, found, strict=True):
        workloads = [by_name[name] for name in entry.workloads]
        drawn += _draw_sizes(sheet, ax, entry, top)
        drawn += _draw_budgets(sheet, ax, entry, workloads, top)
        counts = [point.parameters for point in entry.points]
        canvas.log_axis(ax.xaxis, counts[0], counts[-1])
        ax.set_xticks(counts, map(magnitude, counts))
        baseline = style.presentation.name(workloads[0].question.baseline)
        ax.set(xlabel="parameters", ylabel=f"speed-up over {baseline}")
    low = min(drawn)
    high = min(max(drawn), top)
    margin = 0.06 * (high - low) or 0.1
    for ax in sheet.axes:
        ax.set_ylim(low - margin, high + margin)
    return sheet


def _draw_sizes(sheet: Canvas, ax: Axes, entry: sizes.Entry, top: float) -> list[float]:
    """Draw the speed-up at each size over the noise floor. Returns the heights drawn at."""
    colour = sheet.style.colour(entry.optimizer)
    record = partial(sheet.record, ax, optimizer=entry.optimizer, series=entry.series)
    counts = [point.parameters for point in entry.points]
    floors = [np.minimum(_ends(point.noise_floor, 1), 2 * top) for point in entry.points]
    ax.axhline(1, **canvas.reference(sheet.style))
    ax.fill_between(counts, *np.transpose(floors), color=_PALE, lw=0)
    ax.plot(counts, [point.speedup or np.nan for point in entry.points], color=colour)
    heights = []
    for point, floor in zip(entry.points, floors, strict=True):
        size = point.parameters
        ends = np.minimum(_ends(point.speedup_ci, point.speedup or top), 2 * top)
        ax.plot([size, size], ends, color=colour)
        if point.speedup:
            ax.plot(size, point.speedup, "o", **_hollow_if(point.extrapolated, colour))
        else:
            ax.plot(size, top, "^", **_hollow_if(point.extrapolated, colour))
        heights += [*ends, *floor]
        facts = {"speedup": point.speedup, "extrapolated": point.extrapolated}
        record(mark="speedup", parameters=size, **facts, **_bounds(point.speedup_ci))
        if point.noise_floor:
            record(mark="noise_floor", parameters=size, **_bounds(point.noise_floor))
    return heights


def _draw_budgets(
    sheet: Canvas, ax: Axes, entry: sizes.Entry, workloads: list[Finding], top: float
) -> list[float]:
    """Draw each budget's own speed-up beside its size. Returns the heights drawn at."""
    record = partial(sheet.record, ax, optimizer=entry.optimizer, series=entry.series)
    heights = []
    for finding in workloads:
        speedup = finding.speedups.get(entry.optimizer)
        if speedup and speedup.value <= top:
            size = finding.run_set.parameters or 0
            ax.plot(1.04 * size, speedup.value, **_budget_mark(speedup.extrapolated, sheet.style))
            heights.append(speedup.value)
            facts = {"speedup": speedup.value, "extrapolated": speedup.extrapolated}
            record(mark="budget", workload=finding.run_set.name, parameters=size, **facts)
    return heights


def _budget_mark(extrapolated: bool, style: Style) -> Line:
    if extrapolated:
        return {"color": GREY, "marker": "x", "markersize": 4 * style.stroke}
    return {"color": GREY, "marker": "_"}


def rates(found: list[transfer.Entry], _: list[Finding], style: Style) -> Canvas:
    """Each trial's result against its rate, at each size."""
    widths = {}
    for entry in found:
        for point in entry.points:
            widths[point.parameters] = point.width
    lines = _lines_by_size(list(widths), style)
    keys = []
    for size, line in lines.items():
        line["markersize"] *= 0.7
        if widths[size]:
            keys.append(canvas.key(f"width {widths[size]}", **line))
        else:
            keys.append(canvas.key(f"{magnitude(size)} parameters", **line))
    keys.append(canvas.key("best rate", color="white", **_star(style)))
    keys.append(canvas.key("diverged, or off the scale", marker="x", linestyle="", color=GREY))

    entries = []
    for of_one_optimizer in grouped(found, lambda entry: entry.optimizer):
        entries += of_one_optimizer
    fields = ("workload", "parameters", "learning_rate", "value")
    sheet = _grid(style, fields, [_title(entry, style) for entry in entries], keys)
    for ax, entry in zip(sheet.axes, entries, strict=True):
        # An optimizer's panels share a scale.
        points = []
        for other in entries:
            if (other.optimizer, other.metric) == (entry.optimizer, entry.metric):
                points += other.points
        valley = _valley(points)
        _draw_rates(sheet, ax, entry, lines, valley)
        lowest, highest = _rates_near_the_best(entry)
        canvas.log_axis(ax.xaxis, lowest, highest, few=len(entries) > 4)
        ax.set(xlim=(lowest / 1.3, highest * 1.3), ylim=valley[:2])
        ax.set_xlabel(style.presentation.titles.get("learning_rate", "learning rate"))
        ax.set_ylabel(f"final {style.presentation.title(entry.metric)}")
    return sheet


def _star(style: Style) -> Line:
    return {"marker": "*", "linestyle": "", "mec": "#222222", "markersize": 12 * style.stroke}


def _draw_rates(
    sheet: Canvas,
    ax: Axes,
    entry: transfer.Entry,
    lines: dict[int, Line],
    valley: tuple[float, float, float],
) -> None:
    low, high, poor_end = valley
    for point in entry.points:
        line = lines[point.parameters]
        if not entry.rate_alone:
            line = line | {"linestyle": ""}
        colour = line["color"]
        values = np.array(point.values, float)
        ax.plot(point.rates, values, **line)
        lost = np.array(point.rates)[~((low <= values) & (values <= high))]
        ax.plot(lost, [poor_end] * len(lost), "x", color=colour, ms=4 * sheet.style.stroke)
        ax.plot(point.best_rate, point.best, color=colour, zorder=3, **_star(sheet.style))
        record = partial(sheet.record, ax, optimizer=entry.optimizer, series=entry.series)
        where = {"workload": point.workload, "parameters": point.parameters}
        record(mark="trial", learning_rate=point.rates, value=values, **where)
        record(mark="best", learning_rate=point.best_rate, value=point.best, **where)


def _rates_near_the_best(entry: transfer.Entry) -> tuple[float, float]:
    """The lowest and highest rate that was tried within two decades of the best ones."""
    bests = [point.best_rate for point in entry.points]
    near = []
    for point in entry.points:
        near += [rate for rate in point.rates if min(bests) / 130 < rate < max(bests) * 130]
    return min(near), max(near)


def _valley(points: list[transfer.Point]) -> tuple[float, float, float]:
    """Limits that show every optimum and most of the results, and the height of the poor end."""
    results = []
    for point in points:
        results += [value for value in point.values if value is not None]
    values = np.array(results)
    bests = np.array([point.best for point in points])
    sign = 1
    if bests.mean() > values.mean():
        sign = -1
    least = min(*(sign * values), *(sign * bests))
    most = max(np.quantile(sign * values, 0.8, method="lower"), *(sign * bests))
    span = (most - least) or 1
    low, high = sorted((sign * (least - 0.08 * span), sign * (most + 0.2 * span)))
    return low, high, sign * (most + 0.16 * span)


def batches(found: list[critical_batch.Entry], _: list[Finding], style: Style) -> Canvas | None:
    """Steps to the target against the batch size."""
    entries = [entry for entry in found if any(point.steps for point in entry.points)]
    if not entries:
        return None
    lines = _lines_by_size([entry.parameters or 0 for entry in entries], style)
    keys = [
        canvas.key("each seed", marker=".", linestyle="", color=GREY),
        canvas.key("fit of a + b/B", color=GREY),
        canvas.key("extrapolated", color=GREY, linestyle=":"),
        canvas.key("critical batch size, with any 95% interval", color=GREY, marker="D"),
    ]
    several_sizes = len(lines) > 1
    if several_sizes:
        panels = grouped(entries, lambda entry: entry.optimizer)
        for size, line in lines.items():
            if size:
                keys.append(canvas.key(f"{magnitude(size)} parameters", **line))
    else:
        panels = [[entry] for entry in entries]
    titles = []
    for first, *others in panels:
        if others:
            titles.append(style.presentation.name(first.optimizer))
        else:
            titles.append(_title(first, style))

    fields = ("parameters", "batch_size", "steps", "low", "high", "extrapolated")
    sheet = _grid(style, fields, titles, keys)
    batch_limits, step_limits = _batch_axes(entries)
    unit = style.presentation.titles.get("step", "steps")
    for ax, panel in zip(sheet.axes, panels, strict=True):
        for entry in panel:
            if several_sizes:
                line = lines[entry.parameters or 0]
            else:
                line = style.nth_line(0, style.colour(entry.optimizer))
            _draw_batches(sheet, ax, entry, line, batch_limits)
        canvas.log_axis(ax.xaxis, *batch_limits)
        canvas.log_axis(ax.yaxis, *step_limits)
        ax.set(xlim=batch_limits, ylim=step_limits)
        ax.set(xlabel="batch size", ylabel=f"{unit} to the target")
    return sheet


def _batch_axes(
    entries: list[critical_batch.Entry],
) -> tuple[tuple[float, float], tuple[float, float]]:
    """The limits of the batch size and of the steps, which show every seed and every fit."""
    batch_sizes: list[float] = []
    steps: list[float] = []
    fitted_minimums = []
    for entry in entries:
        for point in entry.points:
            batch_sizes.append(point.batch_size)
            steps += point.each_seed
        if entry.batch_size:
            batch_sizes += [entry.batch_size, 1.3 * entry.batch_size]
        if entry.min_steps:
            fitted_minimums.append(entry.min_steps)
    batch_limits = (min(batch_sizes) / 1.3, max(batch_sizes) * 1.3)
    step_limits = (min(steps + fitted_minimums) / 1.2, max(steps) * 1.3)
    return batch_limits, step_limits


def _draw_batches(
    sheet: Canvas, ax: Axes, entry: critical_batch.Entry, line: Line, limits: tuple[float, float]
) -> None:
    """Draw each seed's steps, and any fit with its critical batch size."""
    colour = line["color"]
    stroke = sheet.style.stroke
    facts = {"optimizer": entry.optimizer, "series": entry.series, "parameters": entry.parameters}
    record = partial(sheet.record, ax, **facts)
    dots: Line = line | {"linestyle": "", "markersize": 0.55 * line["markersize"]}
    for point in entry.points:
        ax.plot([point.batch_size] * len(point.each_seed), point.each_seed, **dots)
        record(mark="seed", batch_size=point.batch_size, steps=point.each_seed)
    if not entry.min_steps or not entry.batch_size:
        return

    fitted = [point.batch_size for point in entry.points if point.steps]
    stretches = [
        (limits[0], fitted[0], ":", True),
        (fitted[0], fitted[-1], line["linestyle"], False),
        (fitted[-1], limits[1], ":", True),
    ]
    for start, end, dash, extrapolated in stretches:
        batch_sizes = np.geomspace(start, end, 30)
        steps = entry.min_steps * (1 + entry.batch_size / batch_sizes)
        ax.plot(batch_sizes, steps, color=colour, linestyle=dash, lw=1.2 * stroke)
        record(mark="fit", batch_size=batch_sizes, steps=steps, extrapolated=extrapolated)

    knee = 2 * entry.min_steps
    bounds = np.clip(_ends(entry.batch_size_ci, entry.batch_size), *limits)
    ax.plot(bounds, [knee, knee], "|-", color=colour, ms=9 * stroke)
    ax.plot(entry.batch_size, knee, "D", ms=5 * stroke, **_hollow_if(entry.extrapolated, colour))
    record(
        mark="critical",
        batch_size=entry.batch_size,
        steps=knee,
        extrapolated=entry.extrapolated,
        **_bounds(entry.batch_size_ci),
    )
