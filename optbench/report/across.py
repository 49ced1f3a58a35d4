"""Figures of what changes with scale: the speed-up, the best rate and the steps to a target."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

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
from optbench.report.style import Look, Style

_PALE = "#dddddd"
_STAR: dict[str, Any] = {"marker": "*", "linestyle": "", "mec": "#222222"}


def _grid(look: Look, fields: Sequence[str], titles: Sequence[str], keys: list[Key]) -> Canvas:
    columns = look.columns(2 if len(titles) == 4 else 3, 11.5)
    return Canvas(look, fields, titles, columns, keys, 2.8 if len(titles) <= columns else 1.7)


def _title(entry: sizes.Entry | transfer.Entry | critical_batch.Entry, look: Look) -> str:
    return titled(look.presentation.name(entry.optimizer), entry.series.replace("_", " "))


def _by_size(counts: Sequence[int], look: Look) -> dict[int, Style]:
    """Darker for larger models, and each with a filled marker, as a hollow one is extrapolated."""
    counts = sorted(set(counts))
    colours = matplotlib.colormaps["viridis"](np.linspace(0.8, 0, len(counts)))
    return {
        count: look.nth_style(index, colour) | {"markerfacecolor": colour}
        for index, (count, colour) in enumerate(zip(counts, colours, strict=True))
    }


def speedups(found: list[sizes.Entry], findings: list[Finding], look: Look) -> Canvas:
    """The speed-up against the model's size."""
    named, small = {finding.run_set.name: finding for finding in findings}, 4 * look.stroke
    keys = [
        canvas.key("speed-up, with any 95% interval", marker="o", color=GREY),
        canvas.key("extrapolated", color=GREY, marker="o", linestyle="", mfc="white"),
        canvas.key("each budget", marker="_", linestyle="", color=GREY),
        canvas.key("each, extrapolated", marker="x", markersize=small, linestyle="", color=GREY),
        Key(Patch(color=_PALE), "noise floor"),
    ]
    fields = ("optimizer", "series", "mark", "workload", "parameters", "speedup", "low", "high")
    titles = [f"{_title(entry, look)}: {entry.trend}" for entry in found]
    sheet = _grid(look, (*fields, "extrapolated"), titles, keys)
    shown = [x.speedup for entry in found for x in entry.points if x.speedup]
    # An interval may be open, and must not flatten all the rest. It then runs off the top.
    most = max([1, *shown]) * 1.5
    seen = [1.0]
    for ax, entry in zip(sheet.axes, found, strict=True):
        colour, counts = look.style(entry.optimizer)["color"], [x.parameters for x in entry.points]
        record = partial(sheet.record, ax, optimizer=entry.optimizer, series=entry.series)
        ax.axhline(1, **canvas.reference(look))
        floors = [np.minimum(_ends(x.noise_floor, 1), 2 * most) for x in entry.points]
        ax.fill_between(counts, *np.transpose(floors), color=_PALE, lw=0)
        ax.plot(counts, [x.speedup or np.nan for x in entry.points], color=colour)
        for point, floor in zip(entry.points, floors, strict=True):
            value, size = point.speedup or most, point.parameters
            ends = np.minimum(_ends(point.speedup_ci, value), 2 * most)
            ax.plot([size] * 2, ends, color=colour)
            if point.extrapolated:
                fill = "white"
            else:
                fill = colour
            ax.plot(size, value, "o" if point.speedup else "^", color=colour, mfc=fill)
            seen += [*ends, *floor]
            facts = {"speedup": point.speedup, "extrapolated": point.extrapolated}
            record(mark="speedup", parameters=size, **facts, **_bounds(point.speedup_ci))
            if point.noise_floor:
                record(mark="noise_floor", parameters=size, **_bounds(point.noise_floor))
        for name in entry.workloads:
            speedup = named[name].speedups.get(entry.optimizer)
            if speedup and speedup.value <= most:
                size = named[name].run_set.parameters or 0
                mark: Style = (
                    {"marker": "x", "ms": small} if speedup.extrapolated else {"marker": "_"}
                )
                ax.plot(1.04 * size, speedup.value, color=GREY, **mark)
                seen.append(speedup.value)
                facts = {"speedup": speedup.value, "extrapolated": speedup.extrapolated}
                record(mark="budget", workload=name, parameters=size, **facts)
        canvas.log_axis(ax.xaxis, counts[0], counts[-1])
        ax.set_xticks(counts, map(magnitude, counts))
        baseline = look.presentation.name(named[entry.workloads[0]].question.baseline)
        ax.set(xlabel="parameters", ylabel=f"speed-up over {baseline}")
    low, high = min(seen), min(max(seen), most)
    margin = 0.06 * (high - low) or 0.1
    for ax in sheet.axes:
        ax.set_ylim(low - margin, high + margin)
    return sheet


def _bounds(interval: Interval | None) -> dict[str, float | None]:
    return dict(zip(("low", "high"), interval or (None, None), strict=True))


def _ends(interval: Interval | None, middle: float) -> list[float]:
    if interval:
        return [interval[0] or 0, interval[1] or math.inf]
    return [middle, middle]


def rates(found: list[transfer.Entry], _: list[Finding], look: Look) -> Canvas:
    """Each trial's result against its rate, at each size."""
    points = {point.parameters: point for entry in found for point in entry.points}
    star: Style = _STAR | {"markersize": 12 * look.stroke}
    styles = _by_size(list(points), look)
    styles = {n: x | {"markersize": 0.7 * x["markersize"]} for n, x in styles.items()}
    keys = [
        canvas.key(f"width {x.width}" if x.width else f"{magnitude(n)} parameters", **styles[n])
        for n, x in sorted(points.items())
    ]
    keys += [
        canvas.key("best rate", color="white", **star),
        canvas.key("diverged, or off the scale", marker="x", linestyle="", color=GREY),
    ]
    found = [entry for own in grouped(found, lambda x: x.optimizer) for entry in own]
    fields = ("optimizer", "series", "mark", "workload", "parameters", "learning_rate", "value")
    sheet = _grid(look, fields, [_title(entry, look) for entry in found], keys)
    for ax, entry in zip(sheet.axes, found, strict=True):
        bests = [point.best_rate for point in entry.points]
        near = [
            x
            for point in entry.points
            for x in point.rates
            if min(bests) / 130 < x < max(bests) * 130
        ]
        alike = [x for x in found if (x.optimizer, x.metric) == (entry.optimizer, entry.metric)]
        low, high, worst = _valley([point for other in alike for point in other.points])
        for point in entry.points:
            style, values = styles[point.parameters], np.array(point.values, float)
            line: Style = style if entry.rate_alone else style | {"linestyle": ""}
            ax.plot(point.rates, values, **line)
            lost = np.array(point.rates)[~((low <= values) & (values <= high))]
            ax.plot(lost, [worst] * len(lost), "x", color=style["color"], ms=4 * look.stroke)
            ax.plot(point.best_rate, point.best, color=style["color"], zorder=3, **star)
            record = partial(sheet.record, ax, optimizer=entry.optimizer, series=entry.series)
            record = partial(record, workload=point.workload, parameters=point.parameters)
            record(mark="trial", learning_rate=point.rates, value=values)
            record(mark="best", learning_rate=point.best_rate, value=point.best)
        canvas.log_axis(ax.xaxis, min(near), max(near), few=len(found) > 4)
        ax.set(xlim=(min(near) / 1.3, max(near) * 1.3), ylim=(low, high))
        ax.set_xlabel(look.presentation.titles.get("learning_rate", "learning rate"))
        ax.set_ylabel(f"final {look.presentation.title(entry.metric)}")
    return sheet


def _valley(points: list[transfer.Point]) -> tuple[float, float, float]:
    """Limits that show every optimum and most of the results, and the height of the poor end."""
    values = np.array([x for point in points for x in point.values if x is not None])
    bests = [point.best for point in points]
    if np.mean(bests) <= values.mean():
        sign = 1
    else:
        sign = -1
    least = min(sign * x for x in (*values, *bests))
    most = max(np.quantile(sign * values, 0.8, method="lower"), *(sign * x for x in bests))
    span = (most - least) or 1
    ends = sign * (least - 0.08 * span), sign * (most + 0.2 * span)
    return min(ends), max(ends), sign * (most + 0.16 * span)


def batches(found: list[critical_batch.Entry], _: list[Finding], look: Look) -> Canvas | None:
    """Steps to the target against the batch size."""
    found = [entry for entry in found if any(point.steps for point in entry.points)]
    if not found:
        return None
    by_size = _by_size([entry.parameters or 0 for entry in found], look)
    keys = [
        canvas.key("each seed", marker=".", linestyle="", color=GREY),
        canvas.key("fit of a + b/B", color=GREY),
        canvas.key("extrapolated", color=GREY, linestyle=":"),
        canvas.key("critical batch size, with any 95% interval", color=GREY, marker="D"),
    ]
    several = len(by_size) > 1
    if several:
        keys += [canvas.key(f"{magnitude(n)} parameters", **x) for n, x in by_size.items() if n]
    panels = grouped(found, lambda x: x.optimizer if several else id(x))
    name = look.presentation.name
    titles = [name(own[0].optimizer) if len(own) > 1 else _title(own[0], look) for own in panels]
    fields = ("optimizer", "series", "mark", "parameters", "batch_size", "steps", "low", "high")
    sheet = _grid(look, (*fields, "extrapolated"), titles, keys)
    tried = [point.batch_size for entry in found for point in entry.points]
    span = [*tried, *(1.3 * x.batch_size for x in found if x.batch_size)]
    low, high = min(*span, *(x.batch_size or math.inf for x in found)) / 1.3, max(span) * 1.3
    for ax, own in zip(sheet.axes, panels, strict=True):
        for entry in own:
            alone = look.nth_style(0, look.style(entry.optimizer)["color"])
            if several:
                style = by_size[entry.parameters or 0]
            else:
                style = alone
            _draw_batches(sheet, ax, entry, style, (low, high))
    steps = [x for entry in found for point in entry.points for x in point.each_seed]
    least, most = min(steps + [x.min_steps for x in found if x.min_steps]) / 1.2, max(steps) * 1.3
    unit = look.presentation.titles.get("step", "steps")
    for ax in sheet.axes:
        canvas.log_axis(ax.xaxis, low, high)
        canvas.log_axis(ax.yaxis, least, most)
        ax.set(xlim=(low, high), ylim=(least, most))
        ax.set(xlabel="batch size", ylabel=f"{unit} to the target")
    return sheet


def _draw_batches(
    sheet: Canvas, ax: Axes, entry: critical_batch.Entry, style: Style, limits: tuple[float, float]
) -> None:
    colour, stroke = style["color"], sheet.look.stroke
    facts = {"optimizer": entry.optimizer, "series": entry.series, "parameters": entry.parameters}
    record = partial(sheet.record, ax, **facts)
    for point in entry.points:
        dots: Style = style | {"linestyle": "", "markersize": 0.55 * style["markersize"]}
        ax.plot([point.batch_size] * len(point.each_seed), point.each_seed, **dots)
        record(mark="seed", batch_size=point.batch_size, steps=point.each_seed)
    if entry.min_steps and entry.batch_size:
        fitted = [point.batch_size for point in entry.points if point.steps]
        inside = fitted[0], fitted[-1]
        for ends in ((limits[0], inside[0]), inside, (inside[1], limits[1])):
            tried, beyond = np.geomspace(ends[0], ends[1], 30), ends is not inside
            steps = entry.min_steps * (1 + entry.batch_size / tried)
            if beyond:
                dash = ":"
            else:
                dash = style["linestyle"]
            ax.plot(tried, steps, color=colour, linestyle=dash, lw=1.2 * stroke)
            record(mark="fit", batch_size=tried, steps=steps, extrapolated=beyond)
        bounds = np.clip(_ends(entry.batch_size_ci, entry.batch_size), *limits)
        knee, fill = 2 * entry.min_steps, "white" if entry.extrapolated else colour
        ax.plot(bounds, [knee] * 2, "|-", color=colour, ms=9 * stroke)
        ax.plot(entry.batch_size, knee, "D", color=colour, mfc=fill, ms=5 * stroke)
        record = partial(record, extrapolated=entry.extrapolated, **_bounds(entry.batch_size_ci))
        record(mark="critical", batch_size=entry.batch_size, steps=knee)
