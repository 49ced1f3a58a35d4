"""A figure for each answer across workloads."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from optbench.analysis.across import critical_batch, overall, sizes, transfer
from optbench.analysis.across.section import titled
from optbench.analysis.finding import Finding
from optbench.grouping import grouped
from optbench.phrases import magnitude
from optbench.report import canvas
from optbench.report.canvas import Styles

_GREY, _PALE = "#777777", "#dddddd"
# A mark goes with each colour, so that nothing is said by colour alone.
_VERDICTS = {
    "better": ("#a9dcc9", " +"),
    "worse": ("#f3c3a0", " −"),
    "mixed": ("#f5e6a8", " ±"),
    "inconclusive": ("#f4f4f4", ""),
    "baseline": ("#d5dbe3", ""),
}
_HOLLOW: dict[str, Any] = {"marker": "o", "linestyle": "", "mfc": "white"}
_STAR: dict[str, Any] = {"marker": "*", "linestyle": "", "markersize": 12, "mec": "#222222"}
_MOST_ROWS = 100


def _grid(titles: Sequence[str], legend: canvas.Legend) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    return canvas.panels(titles, columns, legend, 2.8 if len(titles) <= columns else 1.7)


def _title(entry: sizes.Entry | transfer.Entry | critical_batch.Entry) -> str:
    """With spaces, at which a long name can wrap."""
    return titled(entry.optimizer, entry.series.replace("_", " "))


def _by_size(counts: Sequence[int]) -> dict[int, Any]:
    """Darker for larger models."""
    counts = sorted(set(counts))
    return dict(
        zip(counts, matplotlib.colormaps["viridis"](np.linspace(0.8, 0, len(counts))), strict=True)
    )


def _ranks(found: list[overall.Entry], findings: list[Finding], styles: Styles) -> Figure:
    findings = overall.comparable(findings)[:_MOST_ROWS]
    found = sorted(found, key=lambda entry: entry.mean_rank or 0)
    legend = [(Patch(color=colour), word + mark) for word, (colour, mark) in _VERDICTS.items()]
    figure, (ax,) = canvas.panels([""], 1, legend, height=0.3 * (len(findings) + 1) + 0.6)
    columns = {entry.optimizer: x for x, entry in enumerate(found)}

    def cell(label: str, y: float, verdict: str, text: str, **font: Any) -> None:
        colour, mark = _VERDICTS[verdict]
        ax.add_patch(Rectangle((columns[label] - 0.5, y - 0.5), 1, 1, fc=colour, ec="white", lw=2))
        ax.text(columns[label], y, text + mark, ha="center", va="center", **font)

    for y, finding in enumerate(findings):
        ranks = overall.ranks(finding)
        for row in (row for row in finding.rows if row.optimizer in ranks):
            cell(row.optimizer, y, row.verdict, f"{ranks[row.optimizer]:g}")
    last = len(findings) + 0.25
    for entry in found:
        text = f"{entry.mean_rank:.2f}" if entry.mean_rank else ""
        cell(entry.optimizer, last, entry.verdict, text, weight="bold")
    names = [canvas.wrapped(finding.run_set.name, 36, 1) for finding in findings]
    ax.set_yticks([*range(len(findings)), last], [*names, "mean rank, overall verdict"])
    labels = [canvas.wrapped(label, 24, 1) for label in columns]
    crowded = max(map(len, labels)) * len(labels) > 70
    slant: dict[str, Any] = {"rotation": 30, "ha": "left", "rotation_mode": "anchor"}
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.set_xticks(list(columns.values()), labels, **(slant if crowded else {}))
    ax.set(xlim=(-0.5, len(found) - 0.5), ylim=(last + 0.5, -0.5))
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return figure


def _sizes(found: list[sizes.Entry], findings: list[Finding], styles: Styles) -> Figure:
    named = {finding.run_set.name: finding for finding in findings}
    legend = [
        canvas.key("speed-up, with any 95% interval", marker="o", color=_GREY),
        canvas.key("extrapolated", color=_GREY, **_HOLLOW),
        canvas.key("each budget", marker="_", linestyle="", color=_GREY),
        canvas.key("each, extrapolated", marker="x", markersize=4, linestyle="", color=_GREY),
        (Patch(color=_PALE), "noise floor"),
    ]
    titles = [f"{_title(entry)}: {entry.trend}" for entry in found]
    figure, axes = _grid(titles, legend)
    shown = [x.speedup for entry in found for x in entry.points if x.speedup]
    # An interval may be open, and must not flatten all the rest. It then runs off the top.
    most = max([1, *shown]) * 1.5
    seen = [1.0]
    for ax, entry in zip(axes, found, strict=True):
        colour, counts = styles[entry.optimizer]["color"], [x.parameters for x in entry.points]
        ax.axhline(1, color=_GREY, linestyle="--", lw=1)
        floors = [np.minimum(_ends(x.noise_floor, 1), 2 * most) for x in entry.points]
        ax.fill_between(counts, *np.transpose(floors), color=_PALE, lw=0)
        ax.plot(counts, [x.speedup or np.nan for x in entry.points], color=colour)
        for point, floor in zip(entry.points, floors, strict=True):
            value = point.speedup or most
            ends = np.minimum(_ends(point.speedup_ci, value), 2 * most)
            ax.plot([point.parameters] * 2, ends, color=colour)
            fill = "white" if point.extrapolated else colour
            ax.plot(point.parameters, value, "o" if point.speedup else "^", color=colour, mfc=fill)
            seen += [*ends, *floor]
        for finding in map(named.__getitem__, entry.workloads):
            speedup = finding.speedups.get(entry.optimizer)
            if speedup and speedup.value <= most:
                mark: dict[str, Any] = (
                    {"marker": "x", "ms": 4} if speedup.extrapolated else {"marker": "_"}
                )
                ax.plot(
                    1.04 * (finding.run_set.parameters or 0), speedup.value, color=_GREY, **mark
                )
                seen.append(speedup.value)
        canvas.log_axis(ax.xaxis, counts[0], counts[-1])
        ax.set_xticks(counts, map(magnitude, counts))
        baseline = canvas.wrapped(named[entry.workloads[0]].question.baseline, 14, 1)
        ax.set(xlabel="parameters", ylabel=f"speed-up over {baseline}")
    low, high = min(seen), min(max(seen), most)
    margin = 0.06 * (high - low) or 0.1
    for ax in axes:
        ax.set_ylim(low - margin, high + margin)
    return figure


def _ends(interval: tuple[float | None, float | None] | None, middle: float) -> list[float]:
    return [interval[0] or 0, interval[1] or math.inf] if interval else [middle, middle]


def _transfer(found: list[transfer.Entry], findings: list[Finding], styles: Styles) -> Figure:
    points = {point.parameters: point for entry in found for point in entry.points}
    colours = _by_size(list(points))
    legend = [
        canvas.key(
            f"width {x.width}" if x.width else f"{magnitude(n)} parameters",
            color=colours[n],
            marker=".",
        )
        for n, x in sorted(points.items())
    ]
    legend += [
        canvas.key("best rate", color="white", **_STAR),
        canvas.key("diverged, or off the scale", marker="x", linestyle="", color=_GREY),
    ]
    found = [entry for own in grouped(found, lambda x: x.optimizer) for entry in own]
    figure, axes = _grid(list(map(_title, found)), legend)
    for ax, entry in zip(axes, found, strict=True):
        bests = [point.best_rate for point in entry.points]
        rates = [
            x
            for point in entry.points
            for x in point.rates
            if min(bests) / 130 < x < max(bests) * 130
        ]
        alike = [x for x in found if (x.optimizer, x.metric) == (entry.optimizer, entry.metric)]
        low, high, worst = _valley([point for other in alike for point in other.points])
        for point in entry.points:
            colour, values = colours[point.parameters], np.array(point.values, float)
            ax.plot(point.rates, values, ".-" if entry.rate_alone else ".", color=colour)
            lost = np.array(point.rates)[~((low <= values) & (values <= high))]
            ax.plot(lost, [worst] * len(lost), "x", color=colour, markersize=4)
            ax.plot(point.best_rate, point.best, color=colour, zorder=3, **_STAR)
        canvas.log_axis(ax.xaxis, min(rates), max(rates), few=len(found) > 4)
        ax.set(xlim=(min(rates) / 1.3, max(rates) * 1.3), ylim=(low, high), xlabel="learning rate")
        ax.set_ylabel(canvas.wrapped(f"final {entry.metric}", 24, 1))
    return figure


def _valley(points: list[transfer.Point]) -> tuple[float, float, float]:
    """Limits that show every optimum and most of the results, and the height of the poor end."""
    values = np.array([x for point in points for x in point.values if x is not None])
    bests = [point.best for point in points]
    sign = 1 if np.mean(bests) <= values.mean() else -1
    least = min(sign * x for x in (*values, *bests))
    most = max(np.quantile(sign * values, 0.8, method="lower"), *(sign * x for x in bests))
    span = (most - least) or 1
    ends = sign * (least - 0.08 * span), sign * (most + 0.2 * span)
    return min(ends), max(ends), sign * (most + 0.16 * span)


def _batches(found: list[critical_batch.Entry], _: list[Finding], styles: Styles) -> Figure | None:
    found = [entry for entry in found if any(point.steps for point in entry.points)]
    if not found:
        return None
    by_size = _by_size([entry.parameters or 0 for entry in found])
    legend = [
        canvas.key("each seed", marker=".", linestyle="", color=_GREY),
        canvas.key("fit of a + b/B", color=_GREY),
        canvas.key("extrapolated", color=_GREY, linestyle=":"),
        canvas.key("critical batch size, with any 95% interval", color=_GREY, marker="D"),
    ]
    if len(by_size) > 1:
        legend += [
            canvas.key(f"{magnitude(n)} parameters", color=x) for n, x in by_size.items() if n
        ]
    panels = grouped(found, lambda x: x.optimizer if len(by_size) > 1 else id(x))
    titles = [own[0].optimizer if len(own) > 1 else _title(own[0]) for own in panels]
    figure, axes = _grid(titles, legend)
    tried = [point.batch_size for entry in found for point in entry.points]
    span = [*tried, *(1.3 * x.batch_size for x in found if x.batch_size)]
    low, high = min(*span, *(x.batch_size or math.inf for x in found)) / 1.3, max(span) * 1.3
    for ax, own in zip(axes, panels, strict=True):
        for entry in own:
            colour = (
                by_size[entry.parameters or 0]
                if len(by_size) > 1
                else styles[entry.optimizer]["color"]
            )
            _draw_batches(ax, entry, colour, low, high)
    steps = [x for entry in found for point in entry.points for x in point.each_seed]
    least, most = min(steps + [x.min_steps for x in found if x.min_steps]) / 1.2, max(steps) * 1.3
    for ax in axes:
        canvas.log_axis(ax.xaxis, low, high)
        canvas.log_axis(ax.yaxis, least, most)
        ax.set(
            xlim=(low, high), ylim=(least, most), xlabel="batch size", ylabel="steps to the target"
        )
    return figure


def _draw_batches(
    ax: Axes, entry: critical_batch.Entry, colour: Any, low: float, high: float
) -> None:
    for point in entry.points:
        ax.plot([point.batch_size] * len(point.each_seed), point.each_seed, ".", color=colour)
    if entry.min_steps and entry.batch_size:
        fitted = [point.batch_size for point in entry.points if point.steps]
        for ends, dash in (((low, high), ":"), ((fitted[0], fitted[-1]), "-")):
            batches = np.geomspace(*ends)
            steps = entry.min_steps * (1 + entry.batch_size / batches)
            ax.plot(batches, steps, dash, color=colour, lw=1.2)
        bounds = np.clip(_ends(entry.batch_size_ci, entry.batch_size), low, high)
        ax.plot(bounds, [2 * entry.min_steps] * 2, "|-", color=colour, lw=1.5, ms=9)
        fill = "white" if entry.extrapolated else colour
        ax.plot(entry.batch_size, 2 * entry.min_steps, "D", color=colour, mfc=fill, ms=5)


FIGURES: dict[str, tuple[Callable[[Any, list[Finding], Styles], Figure | None], str]] = {
    "overall": (
        _ranks,
        "Each optimizer's rank on each workload, with its verdict against the baseline.",
    ),
    "sizes": (
        _sizes,
        "The speed-up against the model's size. A triangle marks a result that the baseline's law "
        "never reaches.",
    ),
    "transfer": (
        _transfer,
        "Each tuning trial's result against its rate, cropped to the valley. Where other settings "
        "were searched too, they vary between the points, which are then not joined.",
    ),
    "critical_batch": (_batches, "Steps to the target against the batch size, with the fit."),
}
