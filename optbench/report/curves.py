"""Figures of training curves: the metric, and the diagnostics."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.wording import short
from optbench.report import canvas
from optbench.report.canvas import Legend, Styles
from optbench.report.columns import joined
from optbench.store.atomic import write_bytes

_MOST_POINTS = 400
_SELECTED: dict[str, Any] = {"marker": "o", "linestyle": "", "mec": "white", "zorder": 3}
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
# Beyond this, matplotlib's arithmetic on limits overflows.
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Band:
    """An optimizer's finished seeds as mean and range, and its diverged ones as they ran."""

    seeds: pd.DataFrame  # step, train_seconds, mean, low, high
    diverged: list[pd.DataFrame]  # step, train_seconds, value
    selected: pd.DataFrame  # the same, with a row for each seed's best checkpoint


def styles_of(comparison: Comparison) -> Styles:
    return canvas.styles_for(row.optimizer for f in comparison.findings for row in f.rows)


def bands(finding: Finding, column: str) -> dict[str, Band]:
    finals, curves = finding.run_set.finals, finding.run_set.final_curves
    points = curves.reindex(columns=["run", "step", "train_seconds"])
    points = points.assign(value=curves.get(column, np.nan))
    points = points[points.value.abs() < _LARGEST].drop_duplicates(["run", "step"], keep="last")
    found, selects = {}, finding.run_set.selects_best
    for label in finding.run_set.optimizers:
        own = finals[finals.optimizer == label]
        finished = points[points.run.isin(own.index[own.status == "finished"])]
        lost = points[points.run.isin(own.index[own.status == "diverged"][:_MOST_DIVERGED])]
        best = finished.run.map(own.selected_step.astype(float)) if selects else np.nan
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
    return (low, high) if high - low > 1e-9 * abs(high) else None


def _set_range(ax: Axes, limits: tuple[float, float] | None) -> None:
    if limits is not None:
        low, high = limits
        if low > 0 and high > 30 * low:
            canvas.log_axis(ax.yaxis, low, high)
            ax.set_ylim(low / 1.3, high * 1.3)
        else:
            ax.set_ylim(low - (high - low) * 0.06, high + (high - low) * 0.08)


def _draw(ax: Axes, band: Band, x: str, style: dict) -> None:
    seeds = band.seeds
    if len(seeds):
        ax.plot(seeds[x], seeds["mean"], marker="o" if len(seeds) == 1 else "", **style)
        ax.fill_between(seeds[x], seeds.low, seeds.high, color=style["color"], alpha=0.16, lw=0)
    for run in band.diverged:
        ax.plot(run[x], run.value, ":", color=style["color"], lw=1)


def _mark_ends(ax: Axes, found: dict[str, Band], x: str, styles: Styles) -> None:
    """Put a cross where each diverged seed was last finite, on the frame if that is out of view."""
    limits = ax.get_ylim()
    for label, band in found.items():
        for run in band.diverged:
            last = np.clip(run.value.iloc[-1], *limits)
            ax.plot(run[x].iloc[-1], last, "x", color=styles[label]["color"], clip_on=False)
    ax.set_ylim(limits)


def _draw_metric(
    ax: Axes, finding: Finding, found: dict[str, Band], labels: list[str], x: str, styles: Styles
) -> None:
    target = _drawn_target(finding)
    limits = _crop(found.values(), finding.question.sign, target)
    for label in labels:
        _draw(ax, found[label], x, styles[label])
        if len(best := found[label].selected):
            ax.plot(best[x], best.value, color=styles[label]["color"], **_SELECTED)
    if target is not None:
        ax.axhline(target, color="#777777", linestyle="--", lw=1)
    _set_range(ax, limits)
    _mark_ends(ax, {label: found[label] for label in labels}, x, styles)
    ax.set_ylabel(canvas.wrapped(finding.run_set.curve_metric(finding.question.metric), 36, 1))
    ax.set_xlabel("step" if x == "step" else "training seconds")


def _drawn_target(finding: Finding) -> float | None:
    metric, target = finding.question.metric, finding.target
    drawable = target is not None and abs(target) < _LARGEST
    return target if drawable and finding.run_set.curve_metric(metric) == metric else None


def _marks(findings: list[Finding], target: bool = True) -> Legend:
    keys = []
    if target and any(_drawn_target(finding) is not None for finding in findings):
        given = {finding.question.target is not None for finding in findings}
        name = "baseline's worst final value" if given == {False} else "target"
        keys.append(canvas.key(name, color="#777777", linestyle="--", lw=1))
    if target and any(finding.run_set.selects_best for finding in findings):
        keys.append(canvas.key("a seed's best checkpoint", color="#777777", **_SELECTED))
    if any(row.diverged for finding in findings for row in finding.rows):
        keys.append(canvas.key("diverged seed", color="#777777", linestyle=":", marker="x", lw=1))
    return keys


def _groups(finding: Finding, labels: list[str]) -> list[list[str]]:
    """A crowd as panels of a few curves, each with the baseline."""
    if len(labels) <= _MOST_CURVES:
        return [labels]
    baseline = [label for label in labels if label == finding.question.baseline]
    rivals = [label for label in labels if label not in baseline]
    size = math.ceil(len(rivals) / math.ceil(len(rivals) / (_MOST_CURVES - 2)))
    return [baseline + rivals[start : start + size] for start in range(0, len(rivals), size)]


def metric_curves(finding: Finding, styles: Styles) -> Figure | None:
    """The metric against steps and against seconds."""
    found = bands(finding, finding.run_set.curve_metric(finding.question.metric))
    labels = [label for label, band in found.items() if len(band.seeds) or band.diverged]
    if not labels:
        return None
    limits = _crop(found.values(), finding.question.sign, _drawn_target(finding))
    legend = []
    for row in finding.rows:
        if row.optimizer in labels:
            means = found[row.optimizer].seeds["mean"]
            notes = [f"{short(1000 * row.step_seconds)} ms/step"] if row.step_seconds else []
            notes += ["through PyTorch"] * bool(row.bridge_step_seconds)
            if row.optimizer in joined(finding):
                notes.append("outside log, not timed")
            if limits and len(means) and not limits[0] <= means.iloc[-1] <= limits[1]:
                notes.append(f"ends off the scale at {means.iloc[-1]:.3g}")
            legend.append(canvas.key(row.optimizer, ", ".join(notes), **styles[row.optimizer]))
    timed = any(band.seeds.train_seconds.notna().any() for band in found.values())
    plots = [
        (g, x) for g in _groups(finding, labels) for x in ["step", "train_seconds"][: 1 + timed]
    ]
    figure, axes = canvas.panels(
        [""] * len(plots), min(2, len(plots)), [*legend, *_marks([finding])]
    )
    for ax, (group, x) in zip(axes, plots, strict=True):
        _draw_metric(ax, finding, found, group, x, styles)
    return figure


def diagnostics(finding: Finding, styles: Styles) -> Figure | None:
    """Gradient norm, rate, unclipped share, loss scale and whatever a plug-in logs."""
    run_set = finding.run_set
    own = [
        name
        for name in run_set.curves.columns
        if name not in (*_DIAGNOSTICS, *_NOT_DIAGNOSTICS)
        and not name.startswith(("val_", "test_", "train_"))
    ]
    names = [*_DIAGNOSTICS, *(own[:8] if run_set.design else [])]
    found = {name: bands(finding, name) for name in names if run_set.measures(name)}
    shown = {
        name: {label: band for label, band in by_label.items() if len(band.seeds) or band.diverged}
        for name, by_label in found.items()
    }
    shown = {name: by_label for name, by_label in shown.items() if by_label}
    if not shown:
        return None
    labels = [label for label in run_set.optimizers if any(label in b for b in shown.values())]
    legend = [*(canvas.key(label, **styles[label]) for label in labels), *_marks([finding], False)]
    figure, axes = canvas.panels(list(shown), 3 if len(shown) % 3 == 0 else 2, legend, height=2.1)
    for ax, (name, by_label) in zip(axes, shown.items(), strict=True):
        tables = [band.seeds[["low", "high"]] for band in by_label.values() if len(band.seeds)]
        limits = (0.0, 1.0) if name == "unclipped_share" else _extent(tables)
        for label, band in by_label.items():
            _draw(ax, band, "step", styles[label])
        _set_range(ax, limits)
        _mark_ends(ax, by_label, "step", styles)
        ax.set_xlabel("step")
    return figure


def _extent(tables: list[pd.DataFrame]) -> tuple[float, float] | None:
    values = np.concatenate([table.to_numpy().ravel() for table in tables] or [np.zeros(1)])
    # A schedule that ends at zero should not rule out a log axis.
    low = values[values > 0].min() if values.min() == 0 < values.max() else values.min()
    return (low, values.max()) if values.max() - low > 1e-9 * abs(low) else None


def save_loss_curves(comparison: Comparison, path: Path) -> None:
    """Write the metric against steps as a PNG, with a panel for each workload."""
    findings, styles = comparison.findings, styles_of(comparison)
    with canvas.drawing():
        legend = [
            *(canvas.key(label, **style) for label, style in styles.items()),
            *_marks(findings),
        ]
        titles = [finding.run_set.name for finding in findings]
        figure, axes = canvas.panels(titles, min(2, len(titles)), legend)
        for ax, finding in zip(axes, findings, strict=True):
            found = bands(finding, finding.run_set.curve_metric(finding.question.metric))
            _draw_metric(ax, finding, found, list(found), "step", styles)
        write_bytes(path, canvas.encode(figure, "png"))
