"""Figures of the conclusions: differences, speed-up and the performance profile."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.score import RATIOS, Scores
from optbench.analysis.wording import direction
from optbench.report import canvas
from optbench.report.canvas import Canvas
from optbench.report.style import Style


class _Difference(NamedTuple):
    row: Row
    delta: float
    span: tuple[float, float]  # its interval, or the difference twice if it has none


def differences(finding: Finding, style: Style) -> Canvas | None:
    """Each optimizer's difference from the baseline, with its interval."""
    by_label = {}
    for row in finding.rows:
        if row.delta is not None:
            span = row.delta_ci or (row.delta, row.delta)
            by_label[row.optimizer] = _Difference(row, row.delta, span)
    shown = [by_label[label] for label in style.presentation.shown(by_label)]
    if not shown:
        return None
    low, high = _range_around_zero([difference.span for difference in shown])
    labels = [_row_label(difference, low, high, style) for difference in shown]
    # Each row is as tall as its label, so that one long name does not stretch them all.
    heights = np.array([style.tall(label, style.small) + 0.5 * style.em for label in labels])
    heights *= max(1, 3 * style.em / heights.sum())
    places = np.cumsum(heights) - heights / 2

    fields = ("optimizer", "delta", "delta_ci_low", "delta_ci_high", "verdict")
    sheet = Canvas(style, fields, height=heights.sum(), exact=True)
    (ax,) = sheet.axes
    for place, (row, delta, span) in zip(places, shown, strict=True):
        line = style.line(row.optimizer)
        ax.plot(np.clip(span, low, high), [place, place], color=line["color"])
        if delta > high:
            line["marker"] = ">"
        elif delta < low:
            line["marker"] = "<"
        ax.plot(np.clip(delta, low, high), place, clip_on=False, **line)
        interval = row.delta_ci or (None, None)
        values = (row.optimizer, delta, *interval, row.verdict)
        sheet.record(ax, **dict(zip(fields, values, strict=True)))
    ax.axvline(0, **canvas.reference(style))
    ax.set_yticks(places, labels)
    ax.set(xlim=(low, high), ylim=(heights.sum(), 0))
    way = direction(finding.question, ("left", "right"))
    metric = style.presentation.title(finding.question.metric)
    ax.set_xlabel(f"{metric} minus the baseline's ({way})")
    return sheet


def _range_around_zero(spans: list[tuple[float, float]]) -> tuple[float, float]:
    """Limits that show zero and the intervals, but for any that is far beyond the others."""
    sizes = np.abs(spans).max(axis=1)
    usual_size = float(np.quantile(sizes, 0.5, method="lower"))
    # One optimizer that blew up must not shrink every other interval to a dot.
    reach = min(30 * (usual_size or np.inf), canvas.LARGEST)
    ends = [0.0]
    for span, size in zip(spans, sizes, strict=True):
        if size <= reach:
            ends += span
    margin = 0.08 * ((max(ends) - min(ends)) or 1)
    return min(ends) - margin, max(ends) + margin


def _row_label(difference: _Difference, low: float, high: float, style: Style) -> str:
    """An optimizer's name and verdict, on one line if they fit."""
    room = min(0.42 * style.width, 24 * style.em)
    name = style.presentation.name(difference.row.optimizer)
    note = difference.row.verdict
    if not low <= difference.delta <= high:
        note += f", off the scale at {difference.delta:+.2g}"
    return style.annotated(name, note, room)


def budgets(family: list[Finding], style: Style) -> Canvas:
    """Final results against the budget, with the law fitted to the baseline."""
    points = defaultdict(list)
    for finding in sorted(family, key=lambda finding: finding.budget() or 0):
        for row in finding.rows:
            budget = finding.budget(row.optimizer)
            drawable = row.mean is not None and abs(row.mean) < canvas.LARGEST
            if budget and drawable and not row.diverged:
                points[row.optimizer].append((budget, row.mean, row.sd))
    law = family[0].law or {}
    question = family[0].question
    labels = style.presentation.shown(points)
    keys = [canvas.optimizer_key(style, label, linestyle="") for label in labels]
    keys.append(canvas.key("power law fitted to the baseline", **canvas.reference(style)))

    sheet = Canvas(style, ("optimizer", "mark", "steps", "value", "sd"), keys=keys)
    (ax,) = sheet.axes
    steps = np.geomspace(law["steps"][0], law["steps"][-1])
    values = law["a"] * steps ** -law["b"] + law["c"]
    ax.plot(steps, values, **canvas.reference(style))
    sheet.record(ax, optimizer=question.baseline, mark="fit", steps=steps, value=values)
    for label in labels:
        lengths, means, deviations = zip(*points[label], strict=True)
        errors = [deviation or 0 for deviation in deviations]
        ax.errorbar(lengths, means, errors, **style.line(label, linestyle=""))
        sheet.record(ax, optimizer=label, mark="mean", steps=lengths, value=means, sd=deviations)
    canvas.log_axis(ax.xaxis, steps[0], steps[-1])
    ax.set_xticks(law["steps"])
    unit = style.presentation.titles.get("step", "steps")
    metric = style.presentation.title(question.metric)
    ax.set(xlabel=f"{unit} in the run", ylabel=f"final {metric}")
    return sheet


def profile(scores: Scores, style: Style) -> Canvas:
    """The share of workloads that each optimizer solves within a factor of the fastest."""
    labels = [str(label) for label in scores.scores.index]
    keys = [canvas.optimizer_key(style, label, f"{scores.scores[label]:.4f}") for label in labels]
    sheet = Canvas(style, ("optimizer", "ratio", "share"), keys=keys, height=3.8)
    (ax,) = sheet.axes
    for label in labels:
        # Where shares are equal the lines coincide, and the markers, which do not, tell whose.
        shares = scores.profile.loc[label]
        ax.step(RATIOS, shares, where="post", **style.line(label, marker=""))
        dots = style.line(label, linestyle="", zorder=3, clip_on=False)
        ax.plot(RATIOS, shares, markevery=canvas.marked(style, label, len(RATIOS)), **dots)
        sheet.record(ax, optimizer=label, ratio=RATIOS, share=shares)
    clock = "seconds"
    if scores.clock == "step":
        clock = "steps"
    ax.set(xlim=(RATIOS[0], RATIOS[-1]), ylim=(-0.04, 1.04))
    ax.set(xlabel=f"{clock} to target, as a multiple of the fastest", ylabel="share of workloads")
    return sheet
