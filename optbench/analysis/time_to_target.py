"""The steps and seconds that runs take to reach a target."""

from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.tables import numbers
from optbench.common.metrics import finite, sign_of
from optbench.store.records import ENDED


def first_hits(
    runs: pd.DataFrame, curves: pd.DataFrame, metric: str, goal: str, target: float
) -> pd.DataFrame:
    """The `step` and `train_seconds` at which each optimizer and seed first meets the target.

    Both are infinite for a miss. Among a seed's trials, the one that hits at the earliest
    evaluation counts, and among those the fastest: AlgoPerf's rule. A run that did not end misses.
    """
    sign = sign_of(goal)
    values = numbers(curves, metric)
    run_of_row = curves.run.to_numpy(int)
    ended_runs = runs.index[runs.status.isin(ENDED)]
    is_met = np.isfinite(values) & (sign * values <= sign * target)
    met_rows = np.flatnonzero(is_met & np.isin(run_of_row, ended_runs))
    hit_runs, firsts = np.unique(run_of_row[met_rows], return_index=True)
    hit_rows = met_rows[firsts]

    if "eval" in curves:
        evaluations = numbers(curves, "eval")
    else:
        evaluations = curves.groupby("run").cumcount().to_numpy(float)
    clocks = [evaluations, numbers(curves, "train_seconds"), numbers(curves, "step")]
    times = np.full((len(runs), len(clocks)), np.inf)
    times[runs.index.get_indexer(hit_runs)] = np.stack([clock[hit_rows] for clock in clocks], -1)
    evaluation, seconds, step = times.T
    times[np.isnan(step)] = np.inf

    columns = {"optimizer": runs.optimizer, "seed": runs.seed}
    hits = pd.DataFrame({**columns, "step": step, "train_seconds": seconds}, runs.index)
    earliest_first = np.lexsort([step, seconds, evaluation])
    return hits.iloc[earliest_first].drop_duplicates(["optimizer", "seed"])


def times_to_target(
    run_set: RunSet, question: Question, target: float
) -> dict[str, dict[str, Any]]:
    """The fields of each optimizer's row that depend on the target."""
    runs = run_set.runs
    runs = runs[(runs.phase != "tune") & runs.status.isin([*ENDED, "failed"])]
    if runs.empty or question.metric not in run_set.curves:
        return {}
    hits = first_hits(runs, run_set.curves, question.metric, question.goal, target)
    labels = hits.optimizer.to_numpy()
    steps = hits.step.to_numpy()
    seconds = hits.train_seconds.to_numpy()

    capped_steps = None
    if run_set.has_curve(question.metric):
        steps_of_miss = _steps_of_miss(run_set, runs, question.metric).reindex(hits.index)
        capped_steps = np.where(np.isfinite(steps), steps, steps_of_miss)

    times: dict[str, dict[str, Any]] = {}
    for label in dict.fromkeys(labels):
        own = labels == label
        fields: dict[str, Any] = {"reached": int(np.isfinite(steps[own]).sum())}
        if capped_steps is not None and run_set.optimizers[label].followed:
            fields["steps_to_target"] = finite(np.median(steps[own]))
            fields["mean_steps_to_target"] = finite(capped_steps[own].mean())
            fields["seconds_to_target"] = finite(np.median(seconds[own]))
        times[label] = fields
    return times


def _steps_of_miss(run_set: RunSet, runs: pd.DataFrame, metric: str) -> pd.Series:
    """What each run counts as in a mean if it misses the target: one evaluation past its end."""
    curves = run_set.curves
    evaluated = curves.loc[curves.run.isin(runs.index) & curves[metric].notna(), ["run", "step"]]
    steps_by_run = evaluated.groupby("run").step
    finished = runs.status == "finished"

    # A run that diverged or stopped early must not make its miss look quick.
    ran_in_full = finished
    if run_set.design:
        ran_in_full = finished & ~run_set.stopped_early[runs.index]
    end = steps_by_run.max().reindex(runs.index).where(ran_in_full, runs.planned_steps)

    gaps = steps_by_run.diff()
    spacing = gaps.groupby(evaluated.run).median().reindex(runs.index)
    spacing = spacing.where(finished).fillna(gaps.median())
    return (end + spacing).astype(float)
