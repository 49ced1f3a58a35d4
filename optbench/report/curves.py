"""Figures of training curves: the metric, and the diagnostics."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from optbench.analysis.across.grouping import labels_of
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.wording import short
from optbench.report import canvas
from optbench.report.bands import Band, Limits, bands, separating_range, whole_range
from optbench.report.canvas import GREY, Canvas
from optbench.report.layout import Key
from optbench.report.presentation import PLAIN
from optbench.report.remarks import outside_logs
from optbench.report.style import Line, Style, drawing
from optbench.store.atomic import write_bytes

_SELECTED: Line = {"marker": "*", "linestyle": "", "zorder": 3}
_FIELDS = ("optimizer", "metric", "mark", "seed", "step", "train_seconds", "value", "low", "high")
_MOST_CURVES = 6  # in a panel
_MOST_PLUGIN_PANELS = 8
_DIAGNOSTICS = ("grad_norm", "learning_rate", "unclipped_share", "loss_scale")
_NOT_DIAGNOSTICS = (
    "run",
    "step",
    "eval",
    "examples",
    "train_seconds",
    "wall_seconds",
    "skipped_steps",
)


def metric_curves(finding: Finding, style: Style) -> Canvas | None:
    """The metric against steps and against seconds."""
    found = _visible(finding, finding.run_set.curve_metric(finding.question.metric), style)
    if not found:
        return None
    limits = separating_range(found.values(), finding.question.sign, _drawn_target(finding))
    rows = {row.optimizer: row for row in finding.rows}
    keys = []
    for label, band in found.items():
        found[label] = band.with_seconds_times(_clock_factor(finding, rows[label]))
        note = _legend_note(finding, rows[label], band, limits)
        keys.append(canvas.optimizer_key(style, label, note))
    keys += _reference_keys([finding], style) + _diverged_key([finding], style)

    clocks = ["step"]
    if any(band.seeds.train_seconds.notna().any() for band in found.values()):
        clocks.append("train_seconds")
    panels = []
    for labels in _groups(finding, list(found)):
        panels += [(labels, clock) for clock in clocks]
    columns = style.columns(2, 16)
    if columns == 1:  # a tall figure then parts into one of steps and one of seconds
        panels.sort(key=lambda panel: panel[1])
    height = 2.8
    if len(panels) > 2 * columns:
        height = 2.4
    sheet = Canvas(style, _FIELDS, [""] * len(panels), columns, keys, height)
    for ax, (labels, clock) in zip(sheet.axes, panels, strict=True):
        _draw_metric(sheet, ax, finding, {label: found[label] for label in labels}, clock, limits)
    return sheet


def diagnostics(finding: Finding, style: Style) -> Canvas | None:
    """Gradient norm, rate, unclipped share, loss scale and whatever a plug-in logs."""
    panels = {}
    for name in _diagnostic_names(finding):
        found = _visible(finding, name, style)
        if found:
            panels[name] = found
    if not panels:
        return None
    keys = []
    for label in style.presentation.shown(finding.run_set.optimizers):
        if any(label in found for found in panels.values()):
            keys.append(canvas.optimizer_key(style, label))
    keys += _diverged_key([finding], style)
    columns = 2
    if len(panels) % 3 == 0:
        columns = 3
    titles = [style.presentation.title(name) for name in panels]
    sheet = Canvas(style, _FIELDS, titles, style.columns(columns, 14), keys, height=2.1)
    for ax, (name, found) in zip(sheet.axes, panels.items(), strict=True):
        for label, band in found.items():
            _draw_band(sheet, ax, label, band, name, "step")
        if name == "unclipped_share":
            _set_range(ax, (0.0, 1.0))
        else:
            _set_range(ax, whole_range(found.values()))
        _mark_divergences(ax, found, "step", style)
        ax.set_xlabel(style.presentation.titles.get("step", finding.run_set.step_unit))
    return sheet


def save_loss_curves(comparison: Comparison, path: Path) -> None:
    """Write the metric against steps as a PNG, with a panel for each workload."""
    findings = comparison.findings
    with drawing(PLAIN, labels_of(findings)) as style:
        keys = [canvas.optimizer_key(style, label) for label in style.labels]
        keys += _reference_keys(findings, style) + _diverged_key(findings, style)
        sheet = Canvas(style, _FIELDS, [finding.run_set.name for finding in findings], 2, keys)
        for ax, finding in zip(sheet.axes, findings, strict=True):
            found = bands(finding, finding.run_set.curve_metric(finding.question.metric))
            limits = separating_range(found.values(), finding.question.sign, _drawn_target(finding))
            _draw_metric(sheet, ax, finding, found, "step", limits)
        write_bytes(path, next(sheet.pages()).png)


def _visible(finding: Finding, column: str, style: Style) -> dict[str, Band]:
    """The bands that have any points and are not hidden, in the order that was chosen."""
    found = bands(finding, column)
    visible = {}
    for label in style.presentation.shown(found):
        if len(found[label].seeds) or found[label].diverged:
            visible[label] = found[label]
    return visible


def _diagnostic_names(finding: Finding) -> list[str]:
    """The columns that get a panel. A log's other columns get none, as they could be anything."""
    run_set = finding.run_set
    from_plugins = []
    if run_set.design:
        for name in run_set.curves.columns:
            is_metric = name.startswith(("val_", "test_", "train_"))
            if not is_metric and name not in (*_DIAGNOSTICS, *_NOT_DIAGNOSTICS):
                from_plugins.append(name)
    names = [*_DIAGNOSTICS, *from_plugins[:_MOST_PLUGIN_PANELS]]
    return [name for name in names if run_set.measures(name)]


def _groups(finding: Finding, labels: list[str]) -> list[list[str]]:
    """A crowd as panels of a few curves, each with the baseline."""
    if len(labels) <= _MOST_CURVES:
        return [labels]
    baseline = [label for label in labels if label == finding.question.baseline]
    rivals = [label for label in labels if label not in baseline]
    panels = math.ceil(len(rivals) / (_MOST_CURVES - 2))
    size = math.ceil(len(rivals) / panels)
    return [baseline + rivals[start : start + size] for start in range(0, len(rivals), size)]


def _clock_factor(finding: Finding, row: Row) -> float:
    """The factor that puts a PyTorch class's seconds on a built-in baseline's clock."""
    if not row.bridge_step_seconds or finding.baseline is None:
        return 1
    built_in = finding.baseline.step_seconds
    through_pytorch = finding.baseline_step_seconds(row)
    if built_in and through_pytorch:
        return built_in / through_pytorch
    return 1


def _legend_note(finding: Finding, row: Row, band: Band, limits: Limits | None) -> str:
    """The cost of an optimizer's step, and what else a reader of its curve must know."""
    factor = _clock_factor(finding, row)
    notes = []
    if row.step_seconds:
        notes.append(f"{short(1000 * factor * row.step_seconds)} ms/step")
    if factor != 1:
        notes.append("without PyTorch's overhead")
    elif row.bridge_step_seconds:
        notes.append("through PyTorch")
    if row.shipped_cost_ratio:
        notes.append("scaled")
    if row.optimizer in outside_logs(finding):
        notes.append("outside log, not timed")
    if limits and len(band.seeds):
        last = band.seeds["mean"].iloc[-1]
        if not limits[0] <= last <= limits[1]:
            notes.append(f"ends off the scale at {last:.3g}")
    return ", ".join(notes)


def _drawn_target(finding: Finding) -> float | None:
    """The target, unless it is too large to draw or the curves are of another metric."""
    metric = finding.question.metric
    if finding.target is None or finding.run_set.curve_metric(metric) != metric:
        return None
    if abs(finding.target) < canvas.LARGEST:
        return finding.target
    return None


def _reference_keys(findings: list[Finding], style: Style) -> list[Key]:
    """The legend's entries for the target and the best checkpoints, where those are drawn."""
    keys = []
    if any(_drawn_target(finding) is not None for finding in findings):
        name = "target"
        if all(finding.question.target is None for finding in findings):
            name = "baseline's worst final value"
        keys.append(canvas.key(name, **canvas.reference(style)))
    if any(finding.run_set.selects_best for finding in findings):
        keys.append(canvas.key("a seed's best checkpoint", color=GREY, **_SELECTED))
    return keys


def _diverged_key(findings: list[Finding], style: Style) -> list[Key]:
    diverged = []
    for finding in findings:
        diverged += [row.optimizer for row in finding.rows if row.diverged]
    if not style.presentation.shown(diverged):
        return []
    return [canvas.key("diverged seed", color=GREY, linestyle=":", marker="x", lw=style.stroke)]


def _draw_metric(
    sheet: Canvas,
    ax: Axes,
    finding: Finding,
    found: dict[str, Band],
    clock: str,
    limits: Limits | None,
) -> None:
    """One panel of the metric against `clock`, which is `step` or `train_seconds`."""
    style = sheet.style
    metric = finding.run_set.curve_metric(finding.question.metric)
    for label, band in found.items():
        _draw_band(sheet, ax, label, band, metric, clock)
        if len(band.selected):
            best = band.selected.drop(columns="run")
            colour = style.colour(label)
            ax.plot(best[clock], best.value, color=colour, ms=8 * style.stroke, **_SELECTED)
            sheet.record(ax, optimizer=label, metric=metric, mark="best_checkpoint", **best)
    target = _drawn_target(finding)
    if target is not None:
        ax.axhline(target, **canvas.reference(style))
        sheet.record(ax, metric=metric, mark="target", value=target)
    _set_range(ax, limits)
    _mark_divergences(ax, found, clock, style)
    titles = {"train_seconds": "training seconds", "step": finding.run_set.step_unit}
    titles |= style.presentation.titles
    ax.set(xlabel=titles[clock], ylabel=titles.get(metric, metric))


def _draw_band(sheet: Canvas, ax: Axes, label: str, band: Band, metric: str, clock: str) -> None:
    style = sheet.style
    line = style.line(label)
    seeds = band.seeds
    if len(seeds):
        marked = canvas.marked(style, label, len(seeds))
        ax.plot(seeds[clock], seeds["mean"], markevery=marked, **line)
        ax.fill_between(seeds[clock], seeds.low, seeds.high, color=line["color"], alpha=0.16, lw=0)
        points = seeds.rename(columns={"mean": "value"})
        sheet.record(ax, optimizer=label, metric=metric, mark="mean", **points)
    faint = style.line(label, linestyle=":", markersize=0.7 * line["markersize"], lw=style.stroke)
    for run in band.diverged:
        # Its marker says whose it is in grey print, and the cross takes the last point.
        marked = []
        if len(run) > 1:
            marked = canvas.marked(style, label, len(run) - 1)
        ax.plot(run[clock], run.value, markevery=marked, **faint)
        sheet.record(ax, optimizer=label, metric=metric, mark="diverged", **run.drop(columns="run"))


def _set_range(ax: Axes, limits: Limits | None) -> None:
    """Show this range with a margin, on a logarithmic axis if it is wide."""
    if limits is None:
        return
    low, high = limits
    if low > 0 and high > 30 * low:
        canvas.log_axis(ax.yaxis, low, high)
        ax.set_ylim(low / 1.3, high * 1.3)
    else:
        ax.set_ylim(low - (high - low) * 0.06, high + (high - low) * 0.08)


def _mark_divergences(ax: Axes, found: dict[str, Band], clock: str, style: Style) -> None:
    """Put a cross where each diverged seed was last finite, on the frame if that is out of view."""
    limits = ax.get_ylim()
    for label, band in found.items():
        for run in band.diverged:
            last = np.clip(run.value.iloc[-1], *limits)
            ax.plot(run[clock].iloc[-1], last, "x", color=style.colour(label), clip_on=False)
    ax.set_ylim(limits)
