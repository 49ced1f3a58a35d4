"""Figures of training curves: the metric, and the diagnostics."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from optbench.analysis.across.grouping import labels_of
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.wording import short
from optbench.report import canvas
from optbench.report.canvas import GREY, Canvas
from optbench.report.layout import Key
from optbench.report.presentation import PLAIN
from optbench.report.remarks import outside_logs
from optbench.report.style import Look, drawing
from optbench.store.atomic import write_bytes

_MOST_POINTS = 400
_SELECTED: dict[str, Any] = {"marker": "*", "linestyle": "", "zorder": 3}
_FIELDS = ("optimizer", "metric", "mark", "seed", "step", "train_seconds", "value", "low", "high")
_MOST_CURVES = 6
_MOST_DIVERGED = 10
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


@dataclass(frozen=True, eq=False)
class Band:
    """An optimizer's finished seeds as mean and range, and its diverged ones as they ran."""

    seeds: pd.DataFrame  # step, train_seconds, mean, low, high
    diverged: list[pd.DataFrame]  # seed, step, train_seconds, value
    selected: pd.DataFrame  # the same, with a row for each seed's best checkpoint

    def at_pace(self, factor: float) -> "Band":
        seeds, selected, *diverged = (
            x.assign(train_seconds=factor * x.train_seconds)
            for x in (self.seeds, self.selected, *self.diverged)
        )
        return Band(seeds, diverged, selected)


def bands(finding: Finding, column: str) -> dict[str, Band]:
    finals, curves = finding.run_set.finals, finding.run_set.final_curves
    points = curves.reindex(columns=["run", "step", "train_seconds"])
    points = points.assign(value=curves.get(column, np.nan))
    points = points[points.value.abs() < canvas.LARGEST].drop_duplicates(
        ["run", "step"], keep="last"
    )
    # A run that names no seed has its own name for one, and a number that makes that unique.
    seeds = finals.seed.astype(str)
    points = points.assign(seed=points.run.map(seeds.str.replace(r"#\d+$", "", regex=True)))
    found, selects = {}, finding.run_set.selects_best
    for label in finding.run_set.optimizers:
        own = finals[finals.optimizer == label]
        finished = points[points.run.isin(own.index[own.status == "finished"])]
        lost = points[points.run.isin(own.index[own.status == "diverged"][:_MOST_DIVERGED])]
        if selects:
            best = finished.run.map(own.selected_step.astype(float))
        else:
            best = np.nan
        diverged = [run for _, run in lost.groupby("run")]
        found[label] = Band(_over_seeds(finished), diverged, finished[finished.step == best])
    return found


def _over_seeds(points: pd.DataFrame) -> pd.DataFrame:
    if points.empty:
        return pd.DataFrame(columns=["step", "train_seconds", "mean", "low", "high"], dtype=float)
    points = points.sort_values(["run", "step"])
    cuts = np.flatnonzero(np.diff(points.run)) + 1
    runs = np.split(points[["step", "value", "train_seconds"]].to_numpy(float), cuts)
    # Only steps that every seed passed, so that the mean is always of the same seeds.
    steps = np.unique(points.step)
    steps = steps[(steps >= max(r[0, 0] for r in runs)) & (steps <= min(r[-1, 0] for r in runs))]
    if len(steps) > _MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int)]
    values, seconds = (np.array([np.interp(steps, r[:, 0], r[:, i]) for r in runs]) for i in (1, 2))
    columns = {"mean": values.mean(0), "low": values.min(0), "high": values.max(0)}
    return pd.DataFrame({"step": steps, "train_seconds": seconds.mean(0), **columns})


def _crop(found: Collection[Band], sign: int, target: float | None) -> tuple[float, float] | None:
    """The range in which the curves separate: from a fifth of the way through, to the best."""
    tables = [band.seeds for band in found if len(band.seeds)]
    if not tables:
        return None
    best = min((sign * table[["low", "high"]]).min().min() for table in tables)
    best = min([best, *(value for band in found for value in sign * band.selected.value)])
    fifths = [np.interp(t.step.iloc[-1] / 5, t.step, sign * t["mean"]) for t in tables]
    early = float(np.quantile(fifths, 0.5, method="lower"))
    ends = [(sign * table[["low", "high"]]).iloc[-1].max() for table in tables]
    # One optimizer that blew up, or a far target, must not flatten the rest.
    reach = 4 * max(early - best, float(np.quantile(ends, 0.5, method="lower")) - best) or np.inf
    marks = [*ends, *([sign * target] if target is not None else [])]
    marks = [best, early, *(mark for mark in marks if abs(mark - best) <= reach)]
    low, high = sorted((sign * min(marks), sign * max(marks)))
    if high - low > 1e-9 * abs(high):
        return (low, high)
    return None


def _set_range(ax: Axes, limits: tuple[float, float] | None) -> None:
    if limits is not None:
        low, high = limits
        if low > 0 and high > 30 * low:
            canvas.log_axis(ax.yaxis, low, high)
            ax.set_ylim(low / 1.3, high * 1.3)
        else:
            ax.set_ylim(low - (high - low) * 0.06, high + (high - low) * 0.08)


def _draw(sheet: Canvas, ax: Axes, label: str, band: Band, metric: str, x: str) -> None:
    look, seeds = sheet.look, band.seeds
    style, facts = look.style(label), {"optimizer": label, "metric": metric}
    colour = style["color"]
    if len(seeds):
        ax.plot(seeds[x], seeds["mean"], markevery=canvas.marked(look, label, len(seeds)), **style)
        ax.fill_between(seeds[x], seeds.low, seeds.high, color=colour, alpha=0.16, lw=0)
        sheet.record(ax, **facts, mark="mean", **seeds.rename(columns={"mean": "value"}))
    for run in band.diverged:
        # Its marker says whose it is in grey print, and the cross takes the last point.
        marks = []
        if len(run) > 1:
            marks = canvas.marked(look, label, len(run) - 1)
        faint = {"linestyle": ":", "markersize": 0.7 * style["markersize"], "lw": look.stroke}
        ax.plot(run[x], run.value, markevery=marks, **style | faint)
        sheet.record(ax, **facts, mark="diverged", **run.drop(columns="run"))


def _mark_ends(ax: Axes, found: dict[str, Band], x: str, look: Look) -> None:
    """Put a cross where each diverged seed was last finite, on the frame if that is out of view."""
    limits = ax.get_ylim()
    for label, band in found.items():
        for run in band.diverged:
            last = np.clip(run.value.iloc[-1], *limits)
            ax.plot(run[x].iloc[-1], last, "x", color=look.style(label)["color"], clip_on=False)
    ax.set_ylim(limits)


def _draw_metric(
    sheet: Canvas, ax: Axes, finding: Finding, found: dict[str, Band], labels: list[str], x: str
) -> None:
    look, target = sheet.look, _drawn_target(finding)
    metric = finding.run_set.curve_metric(finding.question.metric)
    for label in labels:
        _draw(sheet, ax, label, found[label], metric, x)
        if len(best := found[label].selected):
            colour = look.style(label)["color"]
            ax.plot(best[x], best.value, color=colour, ms=8 * look.stroke, **_SELECTED)
            points = best.drop(columns="run")
            sheet.record(ax, optimizer=label, metric=metric, mark="best_checkpoint", **points)
    if target is not None:
        ax.axhline(target, **canvas.reference(look))
        sheet.record(ax, metric=metric, mark="target", value=target)
    _set_range(ax, _crop(found.values(), finding.question.sign, target))
    _mark_ends(ax, {label: found[label] for label in labels}, x, look)
    titles = {"train_seconds": "training seconds", "step": finding.run_set.step_unit}
    titles |= look.presentation.titles
    ax.set(xlabel=titles.get(x, x), ylabel=titles.get(metric, metric))


def _drawn_target(finding: Finding) -> float | None:
    metric, target = finding.question.metric, finding.target
    drawable = target is not None and abs(target) < canvas.LARGEST
    if drawable and finding.run_set.curve_metric(metric) == metric:
        return target
    return None


def _marks(findings: list[Finding], look: Look, target: bool = True) -> list[Key]:
    keys = []
    if target and any(_drawn_target(finding) is not None for finding in findings):
        given = {finding.question.target is not None for finding in findings}
        name = "baseline's worst final value" if given == {False} else "target"
        keys.append(canvas.key(name, **canvas.reference(look)))
    if target and any(finding.run_set.selects_best for finding in findings):
        keys.append(canvas.key("a seed's best checkpoint", color=GREY, **_SELECTED))
    hidden = look.presentation.hidden
    if any(row.diverged for x in findings for row in x.rows if row.optimizer not in hidden):
        keys.append(
            canvas.key("diverged seed", color=GREY, linestyle=":", marker="x", lw=look.stroke)
        )
    return keys


def _groups(finding: Finding, labels: list[str]) -> list[list[str]]:
    """A crowd as panels of a few curves, each with the baseline."""
    if len(labels) <= _MOST_CURVES:
        return [labels]
    baseline = [label for label in labels if label == finding.question.baseline]
    rivals = [label for label in labels if label not in baseline]
    size = math.ceil(len(rivals) / math.ceil(len(rivals) / (_MOST_CURVES - 2)))
    return [baseline + rivals[start : start + size] for start in range(0, len(rivals), size)]


def _visible(finding: Finding, column: str, look: Look) -> dict[str, Band]:
    found = bands(finding, column)
    shown = {label: found[label] for label in look.presentation.shown(found)}
    return {label: band for label, band in shown.items() if len(band.seeds) or band.diverged}


def _without_exchange(finding: Finding, row: Row) -> float:
    """The factor that puts a PyTorch class's seconds on a built-in baseline's clock."""
    ours = finding.baseline and finding.baseline.step_seconds
    theirs = row.bridge_step_seconds and finding.baseline_step_seconds(row)
    if ours and theirs:
        return ours / theirs
    return 1


def metric_curves(finding: Finding, look: Look) -> Canvas | None:
    """The metric against steps and against seconds."""
    found = _visible(finding, finding.run_set.curve_metric(finding.question.metric), look)
    if not found:
        return None
    limits = _crop(found.values(), finding.question.sign, _drawn_target(finding))
    keys, rows = [], {row.optimizer: row for row in finding.rows}
    for label, band in found.items():
        row, means = rows[label], band.seeds["mean"]
        pace = _without_exchange(finding, row)
        found[label] = band.at_pace(pace)
        notes = []
        if row.step_seconds:
            notes = [f"{short(1000 * pace * row.step_seconds)} ms/step"]
        if row.bridge_step_seconds:
            notes.append("through PyTorch" if pace == 1 else "without PyTorch's overhead")
        notes += ["scaled"] * bool(row.shipped_cost_ratio)
        if label in outside_logs(finding):
            notes.append("outside log, not timed")
        if limits and len(means) and not limits[0] <= means.iloc[-1] <= limits[1]:
            notes.append(f"ends off the scale at {means.iloc[-1]:.3g}")
        keys.append(canvas.optimizer_key(look, label, ", ".join(notes)))
    timed = any(band.seeds.train_seconds.notna().any() for band in found.values())
    clocks, columns = ["step", "train_seconds"][: 1 + timed], look.columns(2, 16)
    plots = [(group, x) for group in _groups(finding, list(found)) for x in clocks]
    if columns == 1:  # a tall figure then parts into one of steps and one of seconds
        plots.sort(key=lambda plot: plot[1])
    keys += _marks([finding], look)
    height = 2.4 if len(plots) > 2 * columns else 2.8
    sheet = Canvas(look, _FIELDS, [""] * len(plots), columns, keys, height)
    for ax, (group, x) in zip(sheet.axes, plots, strict=True):
        _draw_metric(sheet, ax, finding, found, group, x)
    return sheet


def diagnostics(finding: Finding, look: Look) -> Canvas | None:
    """Gradient norm, rate, unclipped share, loss scale and whatever a plug-in logs."""
    run_set = finding.run_set
    own = [
        name
        for name in run_set.curves.columns
        if name not in (*_DIAGNOSTICS, *_NOT_DIAGNOSTICS)
        and not name.startswith(("val_", "test_", "train_"))
    ]
    names = [*_DIAGNOSTICS, *(own[:8] if run_set.design else [])]
    found = {name: _visible(finding, name, look) for name in names if run_set.measures(name)}
    shown = {name: by_label for name, by_label in found.items() if by_label}
    if not shown:
        return None
    labels = [label for label in run_set.optimizers if any(label in b for b in shown.values())]
    keys = [canvas.optimizer_key(look, label) for label in look.presentation.shown(labels)]
    title, columns = look.presentation.title, look.columns(3 if len(shown) % 3 == 0 else 2, 14)
    keys += _marks([finding], look, target=False)
    sheet = Canvas(look, _FIELDS, list(map(title, shown)), columns, keys, height=2.1)
    for ax, (name, by_label) in zip(sheet.axes, shown.items(), strict=True):
        tables = [band.seeds[["low", "high"]] for band in by_label.values() if len(band.seeds)]
        if name == "unclipped_share":
            limits = (0.0, 1.0)
        else:
            limits = _extent(tables)
        for label, band in by_label.items():
            _draw(sheet, ax, label, band, name, "step")
        _set_range(ax, limits)
        _mark_ends(ax, by_label, "step", look)
        ax.set_xlabel(look.presentation.titles.get("step", finding.run_set.step_unit))
    return sheet


def _extent(tables: list[pd.DataFrame]) -> tuple[float, float] | None:
    values = np.concatenate([table.to_numpy().ravel() for table in tables] or [np.zeros(1)])
    # A schedule that ends at zero should not rule out a log axis.
    if values.min() == 0 < values.max():
        low = values[values > 0].min()
    else:
        low = values.min()
    if values.max() - low > 1e-9 * abs(low):
        return (low, values.max())
    return None


def save_loss_curves(comparison: Comparison, path: Path) -> None:
    """Write the metric against steps as a PNG, with a panel for each workload."""
    findings = comparison.findings
    with drawing(PLAIN, labels_of(findings)) as look:
        keys = [canvas.optimizer_key(look, label) for label in look.labels] + _marks(findings, look)
        sheet = Canvas(look, _FIELDS, [finding.run_set.name for finding in findings], 2, keys)
        for ax, finding in zip(sheet.axes, findings, strict=True):
            found = bands(finding, finding.run_set.curve_metric(finding.question.metric))
            _draw_metric(sheet, ax, finding, found, list(found), "step")
        write_bytes(path, next(sheet.pages()).png)
