"""One optimizer's line of the table: its result and its costs."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis import statistics
from optbench.analysis.resampling import Array
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.tables import numbers, once_per_run_set
from optbench.analysis.time_to_target import times_to_target
from optbench.common.metrics import finite
from optbench.store.records import ENDED

# A row has the median of each of these columns, or None if its runs lack the column.
_COSTS = (
    "steps",
    "step_seconds",
    "train_seconds",
    "examples_per_second",
    "tokens_per_second",
    "bridge_step_seconds",
    "shipped_cost_ratio",
    "timing_error",
)
_COUNTS = ("peak_memory_bytes", "gradient_evaluations", "state_bytes", "parameters")

# An optimizer's independent results, each under the seeds of which it is the mean.
Units = dict[frozenset[Any], float]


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
    stopped_trials: int = 0
    search_cost: float | None = None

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
        """The same row without its verdicts, and with the reason."""
        return replace(
            self,
            verdict="inconclusive",
            verdict_at_settings="inconclusive",
            withheld=why,
            seeds_needed=None,
        )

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
    def within_search_noise(self) -> bool:
        """Whether no number of seeds could give it a verdict."""
        search_noise = (self.search_luck or 0) * (1 + 1e-9)
        return self.delta is not None and abs(self.delta) <= search_noise

    @property
    def always_diverged(self) -> bool:
        """Whether divergence left no result, in the final runs or in every trial before them."""
        if self.mean is not None:
            return False
        if self.diverged:
            return True
        planned_trials = (self.trials or 0) * self.repeats
        without_result = self.diverged_trials + self.stopped_trials
        return self.diverged_trials > 0 and without_result >= planned_trials


@once_per_run_set
def final_values(run_set: RunSet, metric: str) -> dict[str, pd.DataFrame]:
    """Each optimizer's finished final runs, with the metric in a `value` column."""
    finals = run_set.final_runs[["optimizer", "seed", "repeat"]]
    finals = finals.assign(value=run_set.last(metric).reindex(finals.index))
    finals = finals[finals.value.notna()].sort_values("seed")
    labels = finals.optimizer.to_numpy()
    return {label: finals[labels == label] for label in run_set.optimizers}


@once_per_run_set
def run_counts(run_set: RunSet) -> Counter[tuple[str, str, str]]:
    """How many runs there are of each optimizer, phase and status."""
    runs = run_set.runs
    return Counter(
        zip(runs.optimizer.tolist(), runs.phase.tolist(), runs.status.tolist(), strict=True)
    )


def unit_of(run_set: RunSet, *labels: str) -> str:
    """What a test of these optimizers counts: `search` if one's was repeated, or else `seed`."""
    for label in labels:
        optimizer = run_set.optimizers.get(label)
        if optimizer and optimizer.trials and optimizer.repeats > 1:
            return "search"
    return "seed"


def unit_column(run_set: RunSet, label: str) -> str:
    """The column of `runs` that tells an optimizer's independent results apart."""
    if unit_of(run_set, label) == "search":
        return "repeat"
    return "seed"


def units(finals: pd.DataFrame, unit: str) -> Units:
    """The independent results among one optimizer's `final_values`."""
    if unit == "search" and finals.repeat.nunique() > 1:
        return {frozenset(own.seed): own.value.mean() for _, own in finals.groupby("repeat")}
    pairs = zip(finals.seed, finals.value, strict=True)
    return {frozenset([seed]): value for seed, value in pairs}


def gap(
    rival: Units, baseline: Units, resolution: float = 0.0, paired: bool = True
) -> statistics.Difference:
    """Test two optimizers' results, in pairs if that is allowed and they share their seeds."""
    paired = paired and rival.keys() == baseline.keys()
    rival_values = list(rival.values())
    if paired:
        rival_values = [rival[seeds] for seeds in baseline]
    return statistics.difference(rival_values, list(baseline.values()), paired, resolution)


def build_rows(run_set: RunSet, question: Question) -> tuple[list[Row], float | None]:
    """Every optimizer's row before its verdict, and the target that they were timed to."""
    finals = final_values(run_set, question.metric)
    baseline = finals.get(question.baseline, pd.DataFrame())
    target = question.target
    if target is None and len(baseline) and not question.goal_assumed:
        target = question.sign * float((question.sign * baseline.value).max())
    times = {}
    if target is not None:
        times = times_to_target(run_set, question, target)

    counts = _count_fields(run_set)
    costs = _cost_fields(run_set)
    settings = _selected_settings(run_set)
    rows = []
    for label, optimizer in run_set.optimizers.items():
        mean, sd = statistics.mean_and_sd(finals[label].value)
        hyperparameters = settings[label]
        if not optimizer.trials:
            hyperparameters = hyperparameters[:1]
        row = Row(
            optimizer=label,
            mean=mean,
            sd=sd,
            trials=optimizer.trials,
            repeats=optimizer.repeats,
            hyperparameters=hyperparameters,
            exceptions=list(optimizer.exceptions),
            outside=optimizer.log is not None,
            converged=optimizer.converged,
            search_cost=_search_cost(run_set, label),
            not_searched=optimizer.not_searched,
            parameter_shares=dict(optimizer.shares) or None,
            **counts[label],
            **costs[label],
            **times.get(label, {}),
        )
        rows.append(row)
    return rows, target


def _search_cost(run_set: RunSet, label: str) -> float | None:
    """The steps of all an optimizer's trials here, in whole runs."""
    optimizer = run_set.optimizers[label]
    steps = run_set.planned_steps(label)
    if optimizer.log or optimizer.tuned_on or not steps:
        return None
    runs = run_set.runs
    is_trial = ((runs.optimizer == label) & (runs.phase == "tune")).to_numpy(bool)
    return float(np.nansum(numbers(runs, "steps")[is_trial])) / steps


def _count_fields(run_set: RunSet) -> dict[str, dict[str, Any]]:
    """The fields of each optimizer's row that count its runs."""
    names = ("seeds", "diverged", "unfinished", "failed", "diverged_trials", "stopped_trials")
    fields = {label: dict.fromkeys(names, 0) for label in run_set.optimizers}
    for (label, phase, status), number in run_counts(run_set).items():
        if phase != "final":
            if status in ("diverged", "stopped"):
                fields[label][f"{status}_trials"] += number
            continue
        if status in ENDED:
            fields[label]["seeds"] += number
        if status in ("diverged", "unfinished", "failed"):
            fields[label][status] += number
    return fields


def _cost_fields(run_set: RunSet) -> dict[str, dict[str, Any]]:
    """The fields of each optimizer's row that say what its final runs cost."""
    finals = run_set.final_runs
    labels = finals.optimizer.to_numpy()
    is_finished = finals.status.to_numpy() == "finished"
    columns = {name: numbers(finals, name) for name in (*_COSTS, *_COUNTS, "skipped_steps")}
    fields = {}
    for label in run_set.optimizers:
        is_own = labels == label
        costs = {name: _median(columns[name][is_own & is_finished]) for name in (*_COSTS, *_COUNTS)}
        for name in _COUNTS:
            median = costs[name]
            if median is not None:
                costs[name] = round(median)
        skipped = columns["skipped_steps"][is_own]
        skipped = skipped[~np.isnan(skipped)]
        if len(skipped):
            costs["skipped_steps"] = float(skipped.mean())
        fields[label] = costs
    return fields


def _median(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    if not len(known):
        return None
    return finite(np.median(known))


def _selected_settings(run_set: RunSet) -> dict[str, list[dict[str, Any]]]:
    """The settings of each optimizer's final runs, once for each of its searches."""
    winners = run_set.final_runs[["optimizer", "repeat", "hyperparameters"]]
    winners = winners.sort_values("repeat", kind="stable").drop_duplicates(["optimizer", "repeat"])
    settings: dict[str, list[dict[str, Any]]] = {label: [] for label in run_set.optimizers}
    for label, text in zip(winners.optimizer, winners.hyperparameters, strict=True):
        if not pd.isna(text):
            settings[label].append(json.loads(text))
    return settings
