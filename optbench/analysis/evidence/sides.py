"""What the gate knows about each optimizer on one workload."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from optbench.analysis.rows import Row, run_counts
from optbench.analysis.run_sets.run_set import OptimizerInfo, Question, RunSet
from optbench.analysis.tables import numbers, once_per_run_set
from optbench.analysis.tuning import idle_searches

_RATES_OF_A_SWEEP = 3  # in a recipe, where two labels are a comparison that the user has chosen


class Final(NamedTuple):
    """A final run that has a result."""

    run: int
    seed: int | str
    value: float
    peak: float  # the highest value on its curve
    start: float  # the steps of its first and its last evaluation
    end: float
    seconds: float
    in_epochs: bool
    had_patience: bool


class Tuning(NamedTuple):
    settings: int  # how many it was tried with, as trials or as labels of one sweep
    failed_trials: int
    best_of: int  # the trials of which each seed's result is the best, on the reported value


@dataclass(frozen=True)
class Side:
    row: Row
    optimizer: OptimizerInfo
    is_baseline: bool
    seeds: frozenset[int | str]  # of all its final runs, however they ended
    final_runs: list[Final]
    tuning: Tuning

    @property
    def name(self) -> str:
        """What a flaw's reason calls it."""
        if self.is_baseline:
            return "the baseline"
        return "it"

    @property
    def length(self) -> float:
        return float(np.mean([final.end for final in self.final_runs]))


def sides_of(run_set: RunSet, question: Question, rows: list[Row]) -> dict[str, Side]:
    """What the gate knows about the optimizer of each row."""
    seeds = _final_seeds(run_set)
    finals = _finals(run_set, question.metric)
    tunings = _tunings(run_set, rows, question.baseline)
    sides = {}
    for row in rows:
        label = row.optimizer
        sides[label] = Side(
            row=row,
            optimizer=run_set.optimizers[label],
            is_baseline=label == question.baseline,
            seeds=frozenset(seeds[label]),
            final_runs=finals.get(label, []),
            tuning=tunings[label],
        )
    return sides


@once_per_run_set
def _final_seeds(run_set: RunSet) -> dict[str, set[int | str]]:
    """The seeds of each optimizer's final runs, however they ended."""
    runs = run_set.runs
    seeds: dict[str, set[int | str]] = {label: set() for label in run_set.optimizers}
    for label, phase, seed in zip(runs.optimizer, runs.phase, runs.seed, strict=True):
        if phase == "final":
            seeds[label].add(seed)
    return seeds


@once_per_run_set
def _finals(run_set: RunSet, metric: str) -> dict[str, list[Final]]:
    """Each optimizer's final runs that have a value of the metric."""
    runs = run_set.final_runs
    peaks, starts, ends = run_set.extents(metric)
    values = run_set.last(metric).to_dict()
    labels = runs.optimizer.tolist()
    seeds = runs.seed.tolist()
    seconds = numbers(runs, "train_seconds")
    in_epochs = _flags(runs, "in_epochs")
    had_patience = _flags(runs, "ended_by_patience")
    finals: dict[str, list[Final]] = {}
    for place, run in enumerate(runs.index):
        if np.isnan(values[run]):
            continue
        final = Final(
            run=run,
            seed=seeds[place],
            value=values[run],
            peak=peaks[run],
            start=starts[run],
            end=ends[run],
            seconds=float(seconds[place]),
            in_epochs=in_epochs[place],
            had_patience=had_patience[place],
        )
        finals.setdefault(labels[place], []).append(final)
    return finals


def _flags(runs: pd.DataFrame, column: str) -> list[bool]:
    """Whether each run has `True` in a column, which may have empty cells or be absent."""
    if column not in runs:
        return [False] * len(runs)
    return [isinstance(cell, bool | np.bool_) and bool(cell) for cell in runs[column]]


def _tunings(run_set: RunSet, rows: list[Row], baseline: str) -> dict[str, Tuning]:
    """How much tuning each optimizer had."""
    states = run_counts(run_set)
    picked = {label for label, phase, _ in states if phase == "search"}
    sweeps = {row.optimizer: _sweep(row, run_set.optimizers[row.optimizer]) for row in rows}
    sizes = Counter(sweeps.values())
    idle = idle_searches(run_set)
    tunings = {}
    for label, sweep in sweeps.items():
        if label in idle:
            trials = 1
        else:
            trials = run_set.optimizers[label].trials or 1
        labels = sizes[sweep]
        if labels < _RATES_OF_A_SWEEP and not run_set.optimizers[label].log and label != baseline:
            labels = 1
        best_of = 1
        if label in picked:
            best_of = trials
        tunings[label] = Tuning(
            settings=max(trials, labels),
            failed_trials=states[label, "tune", "failed"],
            best_of=best_of,
        )
    return tunings


def _sweep(row: Row, optimizer: OptimizerInfo) -> object:
    """What the labels of one sweep share. In a study, they differ in their fixed rate alone."""
    if optimizer.log:
        return optimizer.variant_of or row.optimizer
    if optimizer.trials or not row.hyperparameters:
        return row.optimizer
    others = dict(row.hyperparameters[0])
    others.pop("learning_rate", None)
    return optimizer.type, json.dumps(others, sort_keys=True)
