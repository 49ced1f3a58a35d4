"""The steps and seconds that runs take to reach a target."""

from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.common.metrics import finite
from optbench.store.records import ENDED


def first_hits(
    runs: pd.DataFrame, curves: pd.DataFrame, metric: str, goal: str, target: float
) -> pd.DataFrame:
    """The `step` and `train_seconds` at which each optimizer and seed first meets the target.

    Both are infinite for a miss. Among a seed's trials, the one that hits at the earliest
    evaluation counts, and among those the fastest: AlgoPerf's rule. A run that did not end misses.
    """
    curves = curves[curves.run.isin(runs.index[runs.status.isin(ENDED)])]
    table = curves.reindex(columns=["run", "step", "train_seconds"]).astype(float)
    if "eval" in curves:
        table["eval"] = curves["eval"]
    else:
        table["eval"] = curves.groupby("run").cumcount()
    value = curves[metric].astype(float)
    met = np.isfinite(value) & (value <= target if goal == "min" else value >= target)
    hits = table[met].drop_duplicates("run").astype({"run": int, "eval": float}).set_index("run")
    hits = runs[["optimizer", "seed"]].join(hits)
    hits.loc[hits.step.isna(), ["eval", "step", "train_seconds"]] = np.inf
    hits = hits.sort_values(["eval", "train_seconds", "step"])
    return hits.drop_duplicates(["optimizer", "seed"])


def times_to_target(
    run_set: RunSet, question: Question, target: float
) -> dict[str, dict[str, Any]]:
    """The fields of each optimizer's row that depend on the target."""
    runs, curves = run_set.runs, run_set.curves
    runs = runs[(runs.phase != "tune") & runs.status.isin([*ENDED, "failed"])]
    if runs.empty or question.metric not in curves:
        return {}
    hits = first_hits(runs, curves, question.metric, question.goal, target)
    timed = run_set.has_curve(question.metric)
    evaluated = curves.loc[curves.run.isin(runs.index) & curves[question.metric].notna()]
    by_run = evaluated.groupby("run").step
    # A run that diverged or stopped early must not make its miss look quick.
    end = by_run.max().reindex(runs.index)
    end = end.where(runs.status == "finished", runs.planned_steps)
    if run_set.design:
        end = end.mask(run_set.stopped_early[runs.index], runs.planned_steps)
    spacing = by_run.diff().groupby(evaluated.run).median().reindex(runs.index)
    spacing = spacing.where(runs.status == "finished").fillna(by_run.diff().median())
    capped = hits.step.where(np.isfinite(hits.step), (end + spacing).reindex(hits.index))
    times = {}
    for label, own in hits.groupby("optimizer"):
        times[str(label)] = {"reached": int(np.isfinite(own.step).sum())} | (
            {
                "steps_to_target": finite(np.median(own.step)),
                "mean_steps_to_target": finite(capped[own.index].mean(skipna=False)),
                "seconds_to_target": finite(np.median(own.train_seconds)),
            }
            if timed and run_set.optimizers[str(label)].followed
            else {}
        )
    return times
