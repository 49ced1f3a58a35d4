"""How each logged run ended, which a study records and most logs do not.

From the weakest evidence to the strongest: a run's length beside the others', what its log says,
the exit code of its process, and a loss that is not finite. `runs` and `curves` are one workload's
share of the tables of `tables.py`.
"""

import shlex

import numpy as np
import pandas as pd

from optbench.common.phrases import count
from optbench.common.warnings import ResultWarning
from optbench.logs.columns import is_whole_loss
from optbench.logs.early_stopping import patience_shown_by_curves


def with_statuses(
    runs: pd.DataFrame, curves: pd.DataFrame, metric: str
) -> tuple[pd.DataFrame, list[ResultWarning]]:
    """The runs with their `status` and their length in `steps`, and what to warn of."""
    runs = runs.assign(status="finished")
    runs["steps"] = curves[np.isfinite(curves[metric])].groupby("run").step.max()
    runs.loc[runs.steps.isna(), "status"] = "unfinished"

    exited = runs.exit_code.notna()
    interrupted = runs.said_status.notna() & ~exited
    if interrupted.all():  # a script that always fails at its end leaves whole runs
        interrupted &= runs.steps != runs.steps.max()
    runs.loc[interrupted, "status"] = runs.said_status[interrupted]
    runs["said_finished"] = runs.said_finished.mask(exited, True)
    runs.loc[exited & (runs.exit_code != 0), "status"] = "failed"
    runs.loc[_diverged(runs, curves, metric), "status"] = "diverged"

    warnings = []
    if not has_several_trials(runs):
        warnings += _judge_short_runs(runs, curves)
    runs["ended_by_patience"] = _ended_by_patience(runs)
    for label in runs.optimizer[runs.status == "unfinished"].unique():
        warnings.append(_unfinished(runs[runs.optimizer == label], curves, metric))
    early = runs.said_finished.isin([False]) & (runs.status == "finished")
    if early.any():
        message = (
            f"The logs of {count(early.sum(), 'run')} stop before the planned end of training, and "
            "are compared as far as they got. Let them finish, and save their last state."
        )
        warnings.append(ResultWarning("unfinished", None, message))
    return runs, warnings


def has_several_trials(runs: pd.DataFrame) -> bool:
    """Whether a seed has several final runs, of which only the best is to count."""
    return bool(runs[runs.phase == "final"].duplicated(["optimizer", "seed"]).any())


def _judge_short_runs(runs: pd.DataFrame, curves: pd.DataFrame) -> list[ResultWarning]:
    """Mark the runs that stop before the others as unfinished, or as ended by early stopping."""
    whole = runs[(runs.phase == "final") & (runs.status == "finished")]
    short = _cut_short(whole)
    stopped, patience = _stopped_by_patience(whole, short, curves)
    runs.loc[short.difference(stopped), "status"] = "unfinished"
    if not patience:
        return []
    runs.loc[stopped, ["has_patience", "ended_by_patience"]] = True
    message = (
        f"{count(len(stopped), 'run')} stop early, each {patience} evaluations after its best, so "
        "early stopping is taken to have ended them. If they were interrupted, finish them."
    )
    return [ResultWarning("assumed", None, message)]


def _cut_short(runs: pd.DataFrame) -> pd.Index:
    """The runs that stop before the others: their optimizer's, or any if the log says so."""
    end = runs.groupby("optimizer").steps.transform("max")
    share_at_end = (runs.steps == end).groupby(runs.optimizer).transform("mean")
    # Runs with a budget of time all end at different steps, and none of them is cut short.
    end_is_agreed = (share_at_end >= 0.5) | (end.map(runs.steps.value_counts()) > 1)
    looks_short = end_is_agreed & (runs.steps < end) & runs.said_finished.isna()
    said_short = runs.said_finished.isin([False]) & (runs.steps < runs.steps.max())
    return runs.index[looks_short | said_short]


def _stopped_by_patience(
    whole: pd.DataFrame, short: pd.Index, curves: pd.DataFrame
) -> tuple[pd.Index, int | None]:
    """The runs whose curves show early stopping, and its patience.

    It may have ended all the shorter runs of optimizers whose ends vary, or only those cut short.
    """
    curves = curves[curves.run.isin(whole.index)]
    ends_vary = whole.groupby("optimizer").steps.transform("nunique") > 1
    shorter = whole.index[ends_vary & (whole.steps < whole.steps.max())]
    for candidates in (shorter, short):
        unexplained = candidates[whole.said_finished[candidates].isna()]
        patience = patience_shown_by_curves(curves, unexplained)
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


def _unfinished(runs: pd.DataFrame, curves: pd.DataFrame, metric: str) -> ResultWarning:
    """`runs` are one optimizer's."""
    label = runs.optimizer.iloc[0]
    if runs.steps.isna().all() and curves.run.isin(runs.index).any():
        option = shlex.quote(f"THEIRS={metric}")
        message = (
            f"{label} never logs {metric}, so it has no result. If it has another name for it, "
            f"add `--rename {option}`."
        )
    else:
        unfinished = count(int((runs.status == "unfinished").sum()), "run")
        message = (
            f"{label} has {unfinished} with no {metric} at the step where the other runs end, left "
            "out of the table. Finish them."
        )
    return ResultWarning("unfinished", str(label), message)


def without_padding(
    runs: pd.DataFrame, curves: pd.DataFrame, metric: str
) -> tuple[pd.DataFrame, list[ResultWarning]]:
    """Drop the empty rows with which an export brings a shorter optimizer to the others' length.

    Every run of that optimizer then ends at one step. Divergence is seldom so punctual.
    """
    is_empty = curves.drop(columns=["run", "step", "eval"], errors="ignore").isna().all(axis=1)
    if not is_empty.any():
        return curves, []
    measured = curves[np.isfinite(curves[metric])].groupby("run").step.agg(["max", "count"])
    by_label = measured.reindex(curves.run.unique()).fillna(0).groupby(runs.optimizer)
    has_one_end = (by_label["max"].nunique() == 1) & (by_label.size() > 1)
    has_curves = by_label["count"].min() > 1
    last_steps = by_label["max"].max()
    ends = last_steps[has_one_end & has_curves & (last_steps < last_steps.max())]
    row_labels = curves.run.map(runs.optimizer)
    is_padding = is_empty & (curves.step > row_labels.map(ends))
    warnings = []
    for label in row_labels[is_padding].unique():
        message = (
            f"{label} has only empty rows after step {ends[label]:,.10g}, so it is taken to end "
            "there. If it diverged, write `nan` in them."
        )
        warnings.append(ResultWarning("assumed", label, message))
    return curves[~is_padding], warnings


def _diverged(runs: pd.DataFrame, curves: pd.DataFrame, metric: str) -> pd.Index:
    """The runs whose last value of the metric, or of a loss, is not finite."""
    losses = [name for name in curves if name != metric and is_whole_loss(name)]
    by_run = curves[[metric, *losses]].groupby(curves.run)
    last = by_run.last()
    ever_finite = np.isfinite(by_run.min())
    lost = np.isinf(last[losses])
    if is_whole_loss(metric) and runs.optimizer.nunique() > 1:
        lost &= ~lost.all()  # beside a sound loss in every run, that is how the script ends
    # A loss that a run never had is not logged, unless it has none at all where its like do. In
    # one table, another optimizer may be from a program that logs other columns.
    peers = runs.optimizer.where(runs.has_empty_cells, "")
    has_no_loss = ~ever_finite[[name for name in ever_finite if is_whole_loss(name)]].any(axis=1)
    logged = ever_finite.mask(has_no_loss, ever_finite.groupby(peers).transform("any"), axis=0)
    broken = np.isinf(last[metric]) | (lost & logged[losses]).any(axis=1)
    with_empty_cells = curves[curves.run.isin(runs.index[runs.has_empty_cells])]
    return last.index[broken].union(_ending_empty(with_empty_cells, metric, losses))


def _ending_empty(curves: pd.DataFrame, metric: str, losses: list[str]) -> pd.Index:
    """The runs whose last evaluation is empty, which is how pandas writes NaN.

    An empty cell counts at a step where other runs have a value. In a log without gaps, so does a
    row with no loss, unless it has columns of its own, as a test after training has.
    """
    values = curves[metric]
    if values.notna().all():
        return curves.index[:0]
    is_finite = np.isfinite(values)
    is_evaluation = values.notna() | curves.step.isin(curves.step[is_finite])
    has_no_loss = curves[[metric, *losses]].isna().all(axis=1)
    next_is_finite = is_finite.groupby(curves.run).shift(-1, fill_value=False)
    has_gaps = (values.isna() & next_is_finite).any()
    if not has_gaps:
        filled = curves.notna()
        usual_columns = filled[values.notna()].any()
        has_own_columns = filled.loc[:, ~usual_columns].any(axis=1)
        is_evaluation |= has_no_loss & ~has_own_columns
    last = curves[is_evaluation].drop_duplicates("run", keep="last")
    ever_measured = last.run.isin(curves.run[values.notna()])
    return pd.Index(last.run[last[metric].isna() & (ever_measured | has_no_loss[last.index])])
