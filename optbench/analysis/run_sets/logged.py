"""Logged runs as a run set for each workload."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.run_set import OptimizerInfo, Question, RunSet
from optbench.common.warnings import ResultWarning, warn
from optbench.logs import endings
from optbench.logs.sweeps import swept
from optbench.logs.tables import Tables
from optbench.store.records import ENDED


def run_sets_of(tables: Tables) -> list[RunSet]:
    """Every run counts as finished here. `settle` judges that, once the metric is known."""
    # Other tools log training and validation figures on different rows.
    all_runs = tables.runs.assign(repeat=0, status="finished", hyperparameters=None, sparse=True)
    several = all_runs.workload.nunique() > 1
    run_sets = []
    for workload, runs in all_runs.groupby("workload", sort=False):
        name = str(workload)
        origin = ", ".join(runs.origin.unique())
        optimizers = _optimizers(runs, origin)
        curves = tables.curves
        if several:
            curves = curves[curves.run.isin(runs.index)]
        timed = "train_seconds" in curves and curves.train_seconds.notna().any()
        sizes = _sizes(name, curves, tables.unreadable, matters=several)
        runs = runs.drop(columns=["origin", "more_seeds"])
        runs = runs.assign(clock=0 if timed else np.nan, **sizes)
        run_set = RunSet(name, optimizers, runs, curves, origin, unreadable=tables.unreadable)
        run_sets.append(run_set)
    return run_sets


def _optimizers(runs: pd.DataFrame, origin: str) -> dict[str, OptimizerInfo]:
    bases = swept(runs.optimizer.unique())
    optimizers = {}
    for run in runs.drop_duplicates("optimizer").itertuples():
        optimizers[run.optimizer] = OptimizerInfo(
            id="",
            type="",
            trials=None,
            log=origin,
            more_seeds=run.more_seeds,
            variant_of=bases.get(run.optimizer),
        )
    return optimizers


def _sizes(
    workload: str, curves: pd.DataFrame, unreadable: Collection[str], matters: bool
) -> dict[str, float]:
    """The model's and the batch's size. Where either is in doubt, neither is used."""
    sizes = {}
    for column in ("parameters", "batch_size"):
        values = []
        if column in curves:
            values = curves[column].dropna().unique()
        if len(values) == 1 and 1 <= values[0] < 2**63 and values[0] == round(values[0]):
            sizes[column] = values[0]
        elif len(values) or column in unreadable:
            fault = "is not a whole number, such as 130000000"
            if len(values) > 1:
                fault = "has several values"
            if matters:
                message = (
                    f"{workload}: `{column}` {fault}, so it is not compared with other sizes and "
                    "budgets; give each workload one, or remove the column"
                )
                warn("left_out", message, workload)
            return {}
    return sizes


def settle(log: RunSet, question: Question) -> RunSet:
    """Fill in what a study would have stored. Each seed's best trial becomes its final run."""
    metric = question.metric
    curves, padding_warnings = endings.without_padding(log.runs, log.curves, metric)
    runs, ending_warnings = endings.with_statuses(log.runs, curves, metric)
    warnings = [*log.warnings, *padding_warnings, *ending_warnings]
    optimizers = {}
    for label, optimizer in log.optimizers.items():
        trials = _trials(runs[runs.optimizer == label])
        optimizers[label] = optimizer.model_copy(update={"trials": trials})
    ended = replace(log, runs=runs, curves=curves)
    runs["planned_steps"] = last_steps(ended, metric).max()
    runs["train_seconds"] = ended.last("train_seconds")
    runs["step_seconds"] = runs.train_seconds / runs.steps
    if endings.has_several_trials(runs):
        ranked = runs[runs.phase == "final"].assign(loss=question.sign * ended.last(metric))
        ranked = ranked.sort_values(["loss", "status", "trial"])
        beaten = ranked.index[ranked.duplicated(["optimizer", "seed"])]
        runs.loc[beaten, "phase"] = "search"
        message = (
            f"Each seed's result is the best of its trials, picked by the same {metric} "
            "that is reported, which flatters noisy optimizers. Rerun the winners on fresh seeds, "
            "and mark the rows `tune` or `final` in a `phase` column."
        )
        warnings.append(ResultWarning("best_of_trials", None, message))
    return replace(log, runs=runs, curves=curves, optimizers=optimizers, warnings=tuple(warnings))


def last_steps(log: RunSet, metric: str) -> pd.Series:
    """The last step at which each run that ended, other than a tuning trial, was evaluated."""
    runs = log.runs[(log.runs.phase != "tune") & log.runs.status.isin(ENDED)]
    evaluations = log.curves[log.curves[metric].notna()]
    return evaluations.groupby("run").step.max().reindex(runs.index)


def _trials(runs: pd.DataFrame) -> int | None:
    """How many settings one optimizer's runs tried, if they show a search."""
    tuning = runs[runs.phase == "tune"]
    if len(tuning):
        return int(tuning.trial.nunique())
    most_per_seed = int(runs.groupby("seed").size().max())
    if most_per_seed > 1:
        return most_per_seed
    return None
