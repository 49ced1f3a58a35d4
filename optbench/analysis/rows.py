"""One optimizer's line of the table: its result and its costs."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis import statistics
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.time_to_target import times_to_target
from optbench.common.metrics import finite
from optbench.store.records import ENDED

_COSTS = (
    *("step_seconds", "train_seconds", "examples_per_second", "tokens_per_second"),
    *("bridge_step_seconds", "shipped_cost_ratio", "timing_error"),
)
_COUNTS = ("peak_memory_bytes", "gradient_evaluations", "state_bytes", "parameters")


@dataclass(frozen=True)
class Row:
    """The fields are those of the JSON output, and docs/reference/compare.md defines them."""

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
    verdict_at_settings: str = "inconclusive"
    search_luck: float | None = None
    resolution: float | None = None
    converged: bool | None = None
    not_searched: list[str] | None = None
    parameter_shares: dict[str, float] | None = None
    bridge_step_seconds: float | None = None
    shipped_cost_ratio: float | None = None
    timing_error: float | None = None
    withheld: str | None = None

    @property
    def gradients_per_step(self) -> float | None:
        if not self.gradient_evaluations or not self.steps:
            return None
        return self.gradient_evaluations / self.steps

    def leaning(self, sign: int) -> str | None:
        """The verdict toward which its gap points, however small that is."""
        if self.verdict in ("better", "worse"):
            return self.verdict
        if not self.delta:
            return None
        if sign * self.delta < 0:
            return "better"
        return "worse"

    def withholding(self, why: str) -> "Row":
        unsure = replace(self, verdict="inconclusive", verdict_at_settings="inconclusive")
        return replace(unsure, withheld=why, seeds_needed=None)

    def seconds_for(self, steps: int | None) -> float | None:
        """The time that some steps take. A PyTorch class's would count the exchange with JAX."""
        if not steps or not self.step_seconds or self.bridge_step_seconds:
            return None
        return steps * self.step_seconds

    @property
    def planned_seeds(self) -> int:
        return self.seeds + self.unfinished + self.failed

    @property
    def within_rounding(self) -> bool:
        return self.delta is not None and abs(self.delta) <= (self.resolution or 0)

    @property
    def within_luck(self) -> bool:
        """Whether no number of seeds could give it a verdict."""
        luck = (self.search_luck or 0) * (1 + 1e-9)
        return self.delta is not None and abs(self.delta) <= luck

    @property
    def always_diverged(self) -> bool:
        """Whether divergence left no result, in the final runs or in every trial before them."""
        untried = (self.trials or 0) * self.repeats - self.diverged_trials
        return self.mean is None and bool(self.diverged or (self.diverged_trials and untried <= 0))


def final_values(run_set: RunSet, metric: str) -> dict[str, pd.DataFrame]:
    """Each optimizer's finished final runs, with the metric in a `value` column."""
    finals = run_set.finals[["optimizer", "seed", "repeat"]]
    finals = finals.assign(value=run_set.last(metric).reindex(finals.index)).dropna(subset="value")
    finals = finals.sort_values("seed")
    return {label: finals[finals.optimizer == label] for label in run_set.optimizers}


def unit_of(run_set: RunSet, *labels: str) -> str:
    """`search` where a verdict on these optimizers must cover the luck of repeated searches."""
    entrants = [run_set.optimizers[label] for label in labels if label in run_set.optimizers]
    repeated = any(entrant.trials and entrant.repeats > 1 for entrant in entrants)
    if repeated:
        return "search"
    return "seed"


def gap(
    rival: pd.DataFrame,
    baseline: pd.DataFrame,
    unit: str,
    resolution: float = 0.0,
    paired: bool = True,
) -> statistics.Difference:
    """Test two sets of `final_values`, in pairs if they may be and share their seeds."""
    a, b = units(rival, unit), units(baseline, unit)
    paired &= a.keys() == b.keys()
    ordered = [a[key] for key in (b if paired else a)]
    return statistics.difference(ordered, list(b.values()), paired, resolution)


def units(finals: pd.DataFrame, unit: str) -> dict[frozenset[Any], float]:
    searches = unit == "search" and finals.repeat.nunique() > 1
    if not searches:
        pairs = zip(finals.seed, finals.value, strict=True)
        return {frozenset([seed]): value for seed, value in pairs}
    return {frozenset(group.seed): group.value.mean() for _, group in finals.groupby("repeat")}


def build_rows(run_set: RunSet, question: Question) -> tuple[list[Row], float | None]:
    """Every optimizer's row before its verdict, and the target that they were timed to."""
    values = final_values(run_set, question.metric)
    baseline = values.get(question.baseline, pd.DataFrame())
    target = question.target
    if target is None and len(baseline) and not question.goal_assumed:
        target = question.sign * float((question.sign * baseline.value).max())
    rows = {label: _summary(run_set, label, finals) for label, finals in values.items()}
    if target is not None:
        for label, fields in times_to_target(run_set, question, target).items():
            rows[label] = replace(rows[label], **fields)
    return list(rows.values()), target


def _summary(run_set: RunSet, label: str, values: pd.DataFrame) -> Row:
    entrant, runs = run_set.optimizers[label], run_set.runs
    own = runs[runs.optimizer == label]
    planned = own[own.phase == "final"]
    ended = planned[planned.status.isin(ENDED)]
    finished = ended[ended.status == "finished"]
    costs: dict[str, Any] = {name: _median(finished, name) for name in ("steps", *_COSTS)}
    for name in _COUNTS:
        median = _median(finished, name)
        if median is None:
            costs[name] = None
        else:
            costs[name] = round(median)
    winners = ended.sort_values("repeat").drop_duplicates("repeat").hyperparameters.dropna()
    settings = [json.loads(text) for text in winners]
    skipped = ended.get("skipped_steps", pd.Series(dtype=float)).dropna()
    return Row(
        label,
        len(ended),
        int((ended.status == "diverged").sum()),
        *statistics.mean_and_sd(values.value),
        unfinished=int((planned.status == "unfinished").sum()),
        failed=int((planned.status == "failed").sum()),
        diverged_trials=int(((own.phase != "final") & (own.status == "diverged")).sum()),
        trials=entrant.trials,
        repeats=entrant.repeats,
        skipped_steps=float(skipped.mean()) if len(skipped) else None,
        hyperparameters=settings if entrant.trials else settings[:1],
        exceptions=list(entrant.exceptions),
        outside=entrant.log is not None,
        converged=entrant.converged,
        not_searched=entrant.not_searched,
        parameter_shares=dict(entrant.shares) or None,
        **costs,
    )


def _median(runs: pd.DataFrame, column: str) -> float | None:
    values = runs.get(column, pd.Series(dtype=float)).dropna().astype(float)
    if len(values):
        return finite(np.median(values))
    return None
