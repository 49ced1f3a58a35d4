"""How the runs of outside logs ended, which a study records and logs do not."""

from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.workload import Caveat, Question, Workload

_LOSSES = ("val_loss", "train_loss", "test_loss", "loss")


def settle(workload: Workload, question: Question) -> Workload:
    """Mark diverged and unfinished runs, and keep each seed's best trial as its final run."""
    runs, curves = workload.runs.copy(), workload.curves
    measured = curves[np.isfinite(curves[question.metric])]
    runs["steps"] = measured.groupby("run").step.max()
    runs.loc[runs.steps.isna(), "status"] = "unfinished"
    runs.loc[_diverged(curves, question.metric), "status"] = "diverged"
    final = runs.phase == "final"
    searched = runs[final].duplicated(["optimizer", "seed"]).any()
    if not searched:
        runs.loc[_cut_short(runs[final & (runs.status == "finished")]), "status"] = "unfinished"
    settled = replace(workload, runs=runs)
    optimizers = {
        label: {"trials": _trials(runs[runs.optimizer == label])} for label in workload.optimizers
    }
    if not searched:
        return replace(settled, optimizers=optimizers)
    ranked = runs[final].assign(loss=question.sign * settled.last(question.metric))
    ranked = ranked.sort_values(["loss", "status", "trial"])
    runs.loc[ranked.index[ranked.duplicated(["optimizer", "seed"])], "phase"] = "search"
    caveat = Caveat(
        "best_of_trials",
        None,
        f"Each seed's result is the best of its trials, picked by the same {question.metric} "
        "that is reported, which flatters noisy optimizers. Rerun the winners on fresh seeds, "
        "and mark the rows `tune` or `final` in a `phase` column.",
    )
    return replace(workload, runs=runs, optimizers=optimizers, caveats=(*workload.caveats, caveat))


def _trials(runs: pd.DataFrame) -> int | None:
    tuning = runs[runs.phase == "tune"]
    if len(tuning):
        return int(tuning.trial.nunique())
    most = int(runs.groupby("seed").size().max())
    return most if most > 1 else None


def _diverged(curves: pd.DataFrame, metric: str) -> pd.Index:
    """The runs whose last evaluation is not finite.

    pandas writes NaN as an empty cell, so an empty cell counts too: at a step where other runs
    have a value, or in a row that holds no loss at all.
    """
    losses = list(dict.fromkeys([metric, *(name for name in _LOSSES if name in curves)]))
    value = curves[metric]
    due = value.notna() | curves.step.isin(curves.step[np.isfinite(value)])
    if not (
        value.isna() & np.isfinite(value).groupby(curves.run).shift(-1, fill_value=False)
    ).any():
        due |= curves[losses].isna().all(axis=1)
    last = curves[due].drop_duplicates("run", keep="last")
    # A loss that a run never had is not logged, even if its column says NaN.
    logged = (curves[losses].abs() < np.inf).groupby(curves.run).transform("any").loc[last.index]
    broken = ~np.isfinite(last[metric]) | (np.isinf(last[losses]) & logged).any(axis=1)
    ever_measured = last.run.isin(curves.run[curves[losses].notna().any(axis=1) & value.notna()])
    blank = last[losses].isna().all(axis=1)
    return pd.Index(last.run[broken & (ever_measured | blank)])


def _cut_short(runs: pd.DataFrame) -> pd.Index:
    """The runs that stop before the step at which their optimizer's other runs end."""
    end = runs.groupby("optimizer").steps.transform("max")
    share = (runs.steps == end).groupby(runs.optimizer).transform("mean")
    # Runs with a budget of time all end at different steps, and none of them is cut short.
    agreed = (share >= 0.5) | (end.map(runs.steps.value_counts()) > 1)
    return runs.index[agreed & (runs.steps < end)]
