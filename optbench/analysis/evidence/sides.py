"""What the gate knows about each optimizer on one workload."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from optbench.analysis.rows import Row
from optbench.analysis.run_sets.run_set import OptimizerInfo, Question, RunSet
from optbench.store.records import ENDED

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
    entrant: OptimizerInfo
    is_baseline: bool
    seeds: frozenset[int | str]  # of all its final runs, however they ended
    finals: list[Final]
    tuning: Tuning

    @property
    def name(self) -> str:
        """What a flaw's reason calls it."""
        if self.is_baseline:
            return "the baseline"
        return "it"

    @property
    def length(self) -> float:
        return float(np.mean([final.end for final in self.finals]))


def sides_of(run_set: RunSet, question: Question, rows: list[Row]) -> dict[str, Side]:
    seeds: dict[str, set[int | str]] = {row.optimizer: set() for row in rows}
    runs = run_set.runs
    for label, phase, seed in zip(runs.optimizer, runs.phase, runs.seed, strict=True):
        if phase == "final":
            seeds[label].add(seed)
    finals, tunings = _finals(run_set, question.metric), _tunings(run_set, rows, question.baseline)
    sides = {}
    for row in rows:
        label = row.optimizer
        sides[label] = Side(
            row=row,
            entrant=run_set.optimizers[label],
            is_baseline=label == question.baseline,
            seeds=frozenset(seeds[label]),
            finals=finals.get(label, []),
            tuning=tunings[label],
        )
    return sides


def _finals(run_set: RunSet, metric: str) -> dict[str, list[Final]]:
    peaks, starts, ends = run_set.extents(metric)
    values = run_set.last(metric).to_dict()
    finals: dict[str, list[Final]] = {}
    for run in run_set.finals.itertuples():
        if np.isnan(values[run.Index]):
            continue
        seconds = getattr(run, "train_seconds", np.nan)
        final = Final(
            run=run.Index,
            seed=run.seed,
            value=values[run.Index],
            peak=peaks[run.Index],
            start=starts[run.Index],
            end=ends[run.Index],
            seconds=np.nan if pd.isna(seconds) else float(seconds),
            in_epochs=_is_true(getattr(run, "in_epochs", None)),
            had_patience=_is_true(getattr(run, "ended_by_patience", None)),
        )
        finals.setdefault(run.optimizer, []).append(final)
    return finals


def _is_true(cell: object) -> bool:
    return isinstance(cell, bool | np.bool_) and bool(cell)


def _tunings(run_set: RunSet, rows: list[Row], baseline: str) -> dict[str, Tuning]:
    runs = run_set.runs
    states = Counter(zip(runs.optimizer, runs.phase, runs.status, strict=True))
    picked = {label for label, phase, _ in states if phase == "search"}
    sweeps = {row.optimizer: _sweep(row, run_set.optimizers[row.optimizer]) for row in rows}
    sizes = Counter(sweeps.values())
    idle = _idle_searches(run_set)
    tunings = {}
    for label, sweep in sweeps.items():
        if label in idle:
            trials = 1
        else:
            trials = run_set.optimizers[label].trials or 1
        labels = sizes[sweep]
        if labels < _RATES_OF_A_SWEEP and not run_set.optimizers[label].log and label != baseline:
            labels = 1
        tunings[label] = Tuning(
            settings=max(trials, labels),
            failed_trials=states[label, "tune", "failed"],
            best_of=trials if label in picked else 1,
        )
    return tunings


def _sweep(row: Row, entrant: OptimizerInfo) -> object:
    """What the labels of one sweep share. In a study, they differ in their fixed rate alone."""
    if entrant.log:
        return entrant.variant_of or row.optimizer
    if entrant.trials or not row.hyperparameters:
        return row.optimizer
    others = {key: x for key, x in row.hyperparameters[0].items() if key != "learning_rate"}
    return entrant.type, json.dumps(others, sort_keys=True)


def _idle_searches(run_set: RunSet) -> set[str]:
    """The optimizers whose trials all ended at one loss, so that they were one setting."""
    if not run_set.design:
        return set()
    runs = run_set.runs
    trials = runs[(runs.phase == "tune") & runs.status.isin(ENDED)]
    losses = run_set.last("val_loss")[trials.index].groupby(trials.optimizer)
    idle = (losses.nunique() == 1) & (losses.count() == losses.size())
    return set(idle.index[idle])
