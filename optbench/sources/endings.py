"""How the runs of outside logs ended, which a study records and logs do not."""

from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.phrases import count
from optbench.sources.run_set import ENDED, Caveat, Question, RunSet

_LOSSES = ("val_loss", "train_loss", "test_loss", "loss")


def settle(log: RunSet, question: Question) -> RunSet:
    """Fill in what a study would have stored. Each seed's best trial becomes its final run."""
    runs, curves, metric = log.runs.copy(), log.curves, question.metric
    runs["steps"] = curves[np.isfinite(curves[metric])].groupby("run").step.max()
    runs.loc[runs.steps.isna(), "status"] = "unfinished"
    runs.loc[_diverged(curves, metric), "status"] = "diverged"
    final = runs.phase == "final"
    searched = runs[final].duplicated(["optimizer", "seed"]).any()
    if not searched:
        runs.loc[_cut_short(runs[final & (runs.status == "finished")]), "status"] = "unfinished"
    entrants = {
        label: entrant.model_copy(update={"trials": _trials(runs[runs.optimizer == label])})
        for label, entrant in log.optimizers.items()
    }
    ended = replace(log, runs=runs)
    runs["planned_steps"] = last_steps(ended, metric).max()
    runs["train_seconds"] = ended.last("train_seconds")
    runs["step_seconds"] = runs.train_seconds / runs.steps
    caveats = [
        Caveat(
            "unfinished",
            str(label),
            f"{label} has {count(len(own), 'run')} with no {metric} at the step where its other "
            "runs end, left out of the table. Finish or remove them.",
        )
        for label, own in runs[runs.status == "unfinished"].groupby("optimizer", sort=False)
    ]
    if searched:
        ranked = runs[final].assign(loss=question.sign * ended.last(metric))
        ranked = ranked.sort_values(["loss", "status", "trial"])
        runs.loc[ranked.index[ranked.duplicated(["optimizer", "seed"])], "phase"] = "search"
        message = (
            f"Each seed's result is the best of its trials, picked by the same {metric} "
            "that is reported, which flatters noisy optimizers. Rerun the winners on fresh seeds, "
            "and mark the rows `tune` or `final` in a `phase` column."
        )
        caveats.append(Caveat("best_of_trials", None, message))
    return replace(log, runs=runs, optimizers=entrants, caveats=(*log.caveats, *caveats))


def last_steps(log: RunSet, metric: str) -> pd.Series:
    """The last step at which each run that ended, other than a tuning trial, was evaluated."""
    runs = log.runs[(log.runs.phase != "tune") & log.runs.status.isin(ENDED)]
    return log.curves[log.curves[metric].notna()].groupby("run").step.max().reindex(runs.index)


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
