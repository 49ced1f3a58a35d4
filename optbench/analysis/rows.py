"""One optimizer's line of the table: its result, its verdict and its costs."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis import statistics
from optbench.analysis.targets import first_hits
from optbench.analysis.workload import ENDED, Question, Workload

_COSTS = ("step_seconds", "train_seconds", "examples_per_second", "tokens_per_second")
_COUNTS = ("peak_memory_bytes", "gradient_evaluations", "state_bytes", "parameters")


@dataclass(frozen=True)
class Row:
    """The fields are those of the JSON output, and docs/compare.md defines them."""

    optimizer: str
    seeds: int
    diverged: int
    mean: float | None
    sd: float | None
    delta: float | None = None
    delta_ci: tuple[float, float] | None = None
    p: float | None = None
    p_adjusted: float | None = None
    verdict: str = "inconclusive"
    test: str | None = None
    unit: str = "seed"
    seeds_needed: int | None = None
    reached: int | None = None
    steps_to_target: float | None = None
    mean_steps_to_target: float | None = None
    seconds_to_target: float | None = None
    speedup: float | None = None
    speedup_ci: tuple[float | None, float | None] | None = None
    speedup_extrapolated: bool | None = None
    speedup_in_seconds: float | None = None
    unfinished: int = 0
    failed: int = 0
    diverged_trials: int = 0
    trials: int | None = None
    repeats: int = 1
    steps: float | None = None
    step_seconds: float | None = None
    train_seconds: float | None = None
    examples_per_second: float | None = None
    tokens_per_second: float | None = None
    peak_memory_bytes: int | None = None
    gradient_evaluations: int | None = None
    state_bytes: int | None = None
    parameters: int | None = None
    skipped_steps: float | None = None
    hyperparameters: list[dict[str, Any]] = field(default_factory=list)
    exceptions: list[str] = field(default_factory=list)
    outside: bool = False

    @property
    def planned_seeds(self) -> int:
        return self.seeds + self.unfinished + self.failed

    @property
    def always_diverged(self) -> bool:
        """Whether divergence left no result, in the final runs or in every trial before them."""
        untried = (self.trials or 0) * self.repeats - self.diverged_trials
        return self.mean is None and bool(self.diverged or (self.diverged_trials and untried <= 0))


def final_values(workload: Workload, metric: str) -> dict[str, pd.DataFrame]:
    """Each optimizer's finished final runs, with the metric in a `value` column."""
    finals = workload.finals[["optimizer", "seed", "repeat"]]
    finals = finals.assign(value=workload.last(metric).reindex(finals.index)).dropna(subset="value")
    finals = finals.sort_values("seed")
    return {label: finals[finals.optimizer == label] for label in workload.optimizers}


def unit_of(workload: Workload, *labels: str) -> str:
    """`search` where a verdict on these optimizers must cover the luck of repeated searches."""
    entries = [workload.optimizers.get(label, {}) for label in labels]
    repeated = any(entry.get("trials") and entry.get("repeats", 1) > 1 for entry in entries)
    return "search" if repeated else "seed"


def gap(rival: pd.DataFrame, baseline: pd.DataFrame, unit: str) -> statistics.Difference:
    """Test two sets of `final_values`, in pairs if they share their seeds."""
    a, b = _units(rival, unit), _units(baseline, unit)
    paired = a.keys() == b.keys()
    return statistics.difference([a[key] for key in (b if paired else a)], list(b.values()), paired)


def _units(finals: pd.DataFrame, unit: str) -> dict[frozenset[Any], float]:
    searches = unit == "search" and finals.repeat.nunique() > 1
    if not searches:
        pairs = zip(finals.seed, finals.value, strict=True)
        return {frozenset([seed]): value for seed, value in pairs}
    return {frozenset(group.seed): group.value.mean() for _, group in finals.groupby("repeat")}


def build_rows(workload: Workload, question: Question) -> tuple[list[Row], float | None]:
    """Every optimizer's row, and the target that they were timed to."""
    values = final_values(workload, question.metric)
    baseline = values.get(question.baseline, pd.DataFrame())
    target = question.target
    if target is None and len(baseline):
        target = question.sign * float((question.sign * baseline.value).max())
    rows = {label: _summary(workload, label, finals) for label, finals in values.items()}
    if target is not None:
        for label, fields in _times_to_target(workload, question, target).items():
            rows[label] = replace(rows[label], **fields)
    gaps = {}
    for label, finals in values.items():
        if label == question.baseline:
            rows[label] = replace(rows[label], verdict="baseline")
        elif len(finals) and len(baseline):
            unit = unit_of(workload, label, question.baseline)
            gaps[label] = gap(finals, baseline, unit)
            # The seeds of one surviving search say nothing about the luck of searches.
            if any(
                unit_of(workload, name) == "search" and values[name].repeat.nunique() < 2
                for name in (label, question.baseline)
            ):
                gaps[label] = statistics.Difference(gaps[label].delta, gaps[label].paired)
            rows[label] = replace(rows[label], delta=gaps[label].delta, unit=unit)
    p_values = {label: found.p for label, found in gaps.items() if found.p is not None}
    for label, adjusted in zip(p_values, statistics.holm(list(p_values.values())), strict=True):
        have = min(len(_units(finals, rows[label].unit)) for finals in (values[label], baseline))
        rows[label] = _judge(rows[label], gaps[label], adjusted, question, len(p_values), have)
    return list(rows.values()), target


def _judge(
    row: Row,
    found: statistics.Difference,
    adjusted: float,
    question: Question,
    comparisons: int,
    have: int,
) -> Row:
    verdict, needed = "inconclusive", None
    if adjusted >= statistics.ALPHA:
        if found.spread and not row.diverged:
            needed = statistics.seeds_needed(found.delta, found.spread, comparisons, have)
    elif question.sign * found.delta > 0:
        verdict = "worse"
    elif not row.diverged:
        verdict = "better"
    return replace(
        row,
        delta_ci=found.interval,
        p=found.p,
        p_adjusted=adjusted,
        verdict=verdict,
        test="paired" if found.paired else "welch",
        seeds_needed=needed,
    )


def _summary(workload: Workload, label: str, values: pd.DataFrame) -> Row:
    entry, runs = workload.optimizers[label], workload.runs
    own = runs[runs.optimizer == label]
    planned = own[own.phase == "final"]
    ended = planned[planned.status.isin(ENDED)]
    finished = ended[ended.status == "finished"]
    if workload.outside:
        seconds = workload.last("train_seconds").reindex(finished.index)
        finished = finished.assign(train_seconds=seconds, step_seconds=seconds / finished.steps)
    costs: dict[str, Any] = {name: _median(finished, name) for name in ("steps", *_COSTS)}
    for name in _COUNTS:
        median = _median(finished, name)
        costs[name] = None if median is None else round(median)
    winners = ended.sort_values("repeat").drop_duplicates("repeat").hyperparameters.dropna()
    settings = [json.loads(text) for text in winners] if not workload.from_logs(label) else []
    skipped = ended.get("skipped_steps", pd.Series(dtype=float)).dropna()
    return Row(
        label,
        len(ended),
        int((ended.status == "diverged").sum()),
        *statistics.mean_and_sd(values.value),
        unfinished=int((planned.status == "unfinished").sum()),
        failed=int((planned.status == "failed").sum()),
        diverged_trials=int(((own.phase == "tune") & (own.status == "diverged")).sum()),
        trials=entry.get("trials"),
        repeats=entry.get("repeats", 1),
        skipped_steps=float(skipped.mean()) if len(skipped) else None,
        hyperparameters=settings if entry.get("trials") else settings[:1],
        exceptions=list(entry.get("exceptions", ())),
        outside=workload.from_logs(label),
        **costs,
    )


def _median(runs: pd.DataFrame, column: str) -> float | None:
    values = runs.get(column, pd.Series(dtype=float)).dropna().astype(float)
    return _finite(np.median(values)) if len(values) else None


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _times_to_target(
    workload: Workload, question: Question, target: float
) -> dict[str, dict[str, Any]]:
    runs, curves = workload.runs, workload.curves
    runs = runs[(runs.phase != "tune") & runs.status.isin(ENDED)]
    if runs.empty or question.metric not in curves:
        return {}
    hits = first_hits(runs, curves, question.metric, question.goal, target)
    timed = workload.has_curve(question.metric)
    evaluated = curves.loc[curves.run.isin(runs.index) & curves[question.metric].notna()]
    by_run = evaluated.groupby("run").step
    # A run that diverged early must not make its miss look quick.
    end = by_run.max().reindex(runs.index)
    longest = workload.entry.get("steps") or end.max()
    logged_end = end.groupby(runs.optimizer).transform("max").clip(lower=longest)
    full = logged_end.where(runs.optimizer.isin(list(workload.joined)), longest)
    end = end.where(runs.status == "finished", full)
    spacing = by_run.diff().groupby(evaluated.run).median().reindex(runs.index)
    spacing = spacing.where(runs.status == "finished").fillna(by_run.diff().median())
    capped = hits.step.where(np.isfinite(hits.step), (end + spacing).reindex(hits.index))
    followed = set(runs.optimizer[evaluated.run[evaluated.run.duplicated()].unique()])
    times = {}
    for label, own in hits.groupby("optimizer"):
        times[str(label)] = {"reached": int(np.isfinite(own.step).sum())} | (
            {
                "steps_to_target": _finite(np.median(own.step)),
                "mean_steps_to_target": _finite(capped[own.index].mean(skipna=False)),
                "seconds_to_target": _finite(np.median(own.train_seconds)),
            }
            if timed and (label in followed or label not in workload.joined)
            else {}
        )
    return times
