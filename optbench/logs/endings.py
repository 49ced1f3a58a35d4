"""How the runs of outside logs ended, which a study records and logs do not."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.common.phrases import count
from optbench.common.warnings import ResultWarning
from optbench.logs.columns import is_whole_loss
from optbench.logs.patience import shown_by_curves
from optbench.store.records import ENDED


def settle(log: RunSet, question: Question) -> RunSet:
    """Fill in what a study would have stored. Each seed's best trial becomes its final run."""
    log = _without_padding(log, question.metric)
    runs, curves, metric = log.runs.copy(), log.curves, question.metric
    runs["steps"] = curves[np.isfinite(curves[metric])].groupby("run").step.max()
    runs.loc[runs.steps.isna(), "status"] = "unfinished"
    interrupted = runs.said_status.notna()
    if interrupted.all():  # a script that always fails at its end leaves whole runs
        interrupted &= runs.steps != runs.steps.max()
    runs.loc[interrupted, "status"] = runs.said_status[interrupted]
    runs.loc[_diverged(runs, curves, metric), "status"] = "diverged"
    final = runs.phase == "final"
    searched = runs[final].duplicated(["optimizer", "seed"]).any()
    warnings = []
    if not searched:
        whole = runs[final & (runs.status == "finished")]
        short = _cut_short(whole)
        unexplained, patience = _stopped_by_patience(whole, short, curves)
        if patience:
            short = short.difference(unexplained)
            runs.loc[unexplained, ["has_patience", "ended_by_patience"]] = True
            message = (
                f"{count(len(unexplained), 'run')} stop early, each {patience} evaluations after "
                "its best, so early stopping is taken to have ended them. If they were "
                "interrupted, finish them."
            )
            warnings.append(ResultWarning("assumed", None, message))
        runs.loc[short, "status"] = "unfinished"
    runs["ended_by_patience"] = _ended_by_patience(runs)
    early = runs.said_finished.isin([False]) & (runs.status == "finished")
    entrants = {
        label: entrant.model_copy(update={"trials": _trials(runs[runs.optimizer == label])})
        for label, entrant in log.optimizers.items()
    }
    ended = replace(log, runs=runs)
    runs["planned_steps"] = last_steps(ended, metric).max()
    runs["train_seconds"] = ended.last("train_seconds")
    runs["step_seconds"] = runs.train_seconds / runs.steps
    for label in runs.optimizer[runs.status == "unfinished"].unique():
        warnings.append(_unfinished(runs[runs.optimizer == label], curves, metric))
    if early.any():
        message = (
            f"The logs of {count(early.sum(), 'run')} stop before the planned end of training, and "
            "are compared as far as they got. Let them finish, and save their last state."
        )
        warnings.append(ResultWarning("unfinished", None, message))
    if searched:
        ranked = runs[final].assign(loss=question.sign * ended.last(metric))
        ranked = ranked.sort_values(["loss", "status", "trial"])
        runs.loc[ranked.index[ranked.duplicated(["optimizer", "seed"])], "phase"] = "search"
        message = (
            f"Each seed's result is the best of its trials, picked by the same {metric} "
            "that is reported, which flatters noisy optimizers. Rerun the winners on fresh seeds, "
            "and mark the rows `tune` or `final` in a `phase` column."
        )
        warnings.append(ResultWarning("best_of_trials", None, message))
    return replace(log, runs=runs, optimizers=entrants, warnings=(*log.warnings, *warnings))


def last_steps(log: RunSet, metric: str) -> pd.Series:
    """The last step at which each run that ended, other than a tuning trial, was evaluated."""
    runs = log.runs[(log.runs.phase != "tune") & log.runs.status.isin(ENDED)]
    return log.curves[log.curves[metric].notna()].groupby("run").step.max().reindex(runs.index)


def _unfinished(runs: pd.DataFrame, curves: pd.DataFrame, metric: str) -> ResultWarning:
    """`runs` are one optimizer's."""
    label = runs.optimizer.iloc[0]
    unfinished = count(int((runs.status == "unfinished").sum()), "run")
    message = (
        f"{label} has {unfinished} with no {metric} at the step where the other runs end, left "
        "out of the table. Finish them."
    )
    if runs.steps.isna().all() and curves.run.isin(runs.index).any():
        option = shlex.quote(f"THEIRS={metric}")
        message = (
            f"{label} never logs {metric}, so it has no result. If it has another name for it, "
            f"add `--rename {option}`."
        )
    return ResultWarning("unfinished", str(label), message)


def _stopped_by_patience(
    whole: pd.DataFrame, short: pd.Index, curves: pd.DataFrame
) -> tuple[pd.Index, int | None]:
    """The runs whose curves show early stopping, and its patience.

    It may have ended all the shorter runs of optimizers whose ends vary, or only those cut short.
    """
    curves = curves[curves.run.isin(whole.index)]
    ends = whole.groupby("optimizer").steps
    ragged = (ends.transform("nunique") > 1) & (whole.steps < whole.steps.max())
    for candidates in (whole.index[ragged], short):
        unexplained = candidates[whole.said_finished[candidates].isna()]
        patience = shown_by_curves(curves, unexplained)
        if patience:
            return unexplained, patience
    return short[:0], None


def _ended_by_patience(runs: pd.DataFrame) -> pd.Series:
    """The finished runs whose lengths were left to early stopping.

    Those that it never stopped count only beside one that it did, and if they had one limit.
    Otherwise a patience that is merely a tool's default would excuse unequal budgets.
    """
    finished = runs.has_patience & (runs.status == "finished")
    stopped = finished & runs.ended_by_patience
    at_limit = runs.steps[finished & ~stopped]
    if stopped.any() and (at_limit == runs.steps.max()).all():
        return finished
    return stopped


def _trials(runs: pd.DataFrame) -> int | None:
    tuning = runs[runs.phase == "tune"]
    if len(tuning):
        return int(tuning.trial.nunique())
    most = int(runs.groupby("seed").size().max())
    if most > 1:
        return most
    return None


def _without_padding(log: RunSet, metric: str) -> RunSet:
    """Drop the empty rows with which an export brings a shorter optimizer to the others' length.

    Every run of that optimizer then ends at one step. Divergence is seldom so punctual.
    """
    curves, labels = log.curves, log.runs.optimizer
    blank = curves.drop(columns=["run", "step", "eval"], errors="ignore").isna().all(axis=1)
    if not blank.any():
        return log
    seen = curves[np.isfinite(curves[metric])].groupby("run").step.agg(["max", "count"])
    seen = seen.reindex(curves.run.unique()).fillna(0).groupby(labels)
    punctual = (seen["max"].nunique() == 1) & (seen.size() > 1) & (seen["count"].min() > 1)
    ends = seen["max"].max()[punctual]
    ends = ends[ends < seen["max"].max().max()]
    owner = curves.run.map(labels)
    padding = blank & (curves.step > owner.map(ends))
    warnings = [
        ResultWarning(
            "assumed",
            label,
            f"{label} has only empty rows after step {ends[label]:,.10g}, so it is taken to end "
            "there. If it diverged, write `nan` in them.",
        )
        for label in owner[padding].unique()
    ]
    return replace(log, curves=curves[~padding], warnings=(*log.warnings, *warnings))


def _diverged(runs: pd.DataFrame, curves: pd.DataFrame, metric: str) -> pd.Index:
    """The runs whose last value of the metric, or of a loss, is not finite."""
    losses = [name for name in curves if name != metric and is_whole_loss(name)]
    by_run = curves[[metric, *losses]].groupby(curves.run)
    last, finite = by_run.last(), np.isfinite(by_run.min())
    lost = np.isinf(last[losses])
    if is_whole_loss(metric) and runs.optimizer.nunique() > 1:
        lost &= ~lost.all()  # beside a sound loss in every run, that is how the script ends
    # A loss that a run never had is not logged, unless it has none at all where its like do. In
    # one table, another optimizer may be from a program that logs other columns.
    peers = runs.optimizer.where(runs.blank_is_nan, "")
    at_once = ~finite[[name for name in finite if is_whole_loss(name)]].any(axis=1)
    logged = finite.mask(at_once, finite.groupby(peers).transform("any"), axis=0)
    broken = np.isinf(last[metric]) | (lost & logged[losses]).any(axis=1)
    blank = curves[curves.run.isin(runs.index[runs.blank_is_nan])]
    return last.index[broken].union(_ending_blank(blank, metric, losses))


def _ending_blank(curves: pd.DataFrame, metric: str, losses: list[str]) -> pd.Index:
    """pandas writes NaN as an empty cell, so an empty last evaluation is a divergence too.

    An empty cell counts at a step where other runs have a value. In a log without gaps, so does a
    row with no loss, unless it has columns of its own, as a test after training has.
    """
    value = curves[metric]
    due = value.notna() | curves.step.isin(curves.step[np.isfinite(value)])
    blank = curves[[metric, *losses]].isna().all(axis=1)
    if not (
        value.isna() & np.isfinite(value).groupby(curves.run).shift(-1, fill_value=False)
    ).any():
        filled = curves.notna()
        due |= blank & ~filled.loc[:, ~filled[value.notna()].any()].any(axis=1)
    last = curves[due].drop_duplicates("run", keep="last")
    measured = last.run.isin(curves.run[value.notna()])
    return pd.Index(last.run[last[metric].isna() & (measured | blank[last.index])])


def _cut_short(runs: pd.DataFrame) -> pd.Index:
    """The runs that stop before the others: their optimizer's, or any if the log says so."""
    end = runs.groupby("optimizer").steps.transform("max")
    share = (runs.steps == end).groupby(runs.optimizer).transform("mean")
    # Runs with a budget of time all end at different steps, and none of them is cut short.
    agreed = (share >= 0.5) | (end.map(runs.steps.value_counts()) > 1)
    short = agreed & (runs.steps < end) & runs.said_finished.isna()
    return runs.index[short | (runs.said_finished.isin([False]) & (runs.steps < runs.steps.max()))]
