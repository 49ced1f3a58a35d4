"""Labelled runs as two tables: one of runs, and one with a row for each run and step."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.metrics import guess_goal
from optbench.common.phrases import some
from optbench.common.warnings import warn
from optbench.logs import columns, resumes
from optbench.logs.clocks import with_running_clocks
from optbench.logs.logged_run import Array, Curve, LabelledRun, LoggedRun
from optbench.logs.placeholders import without_placeholders


class Tables(NamedTuple):
    runs: pd.DataFrame  # what identifies each run, and what its log says of how it ended
    curves: pd.DataFrame  # its `run` is a row of `runs`; a run that left no result has no rows
    unreadable: dict[str, InputError]  # the columns that hold more than numbers


def tables_of(labelled: Sequence[LabelledRun]) -> Tables:
    """The runs give up their curves, so that large logs are not held twice."""
    unreadable: dict[str, InputError] = {}
    for item in labelled:
        unreadable |= item.run.unreadable
    runs = _runs(labelled)
    _refuse_repeated_runs(runs)
    check_limits(runs, runs.origin.iloc[0])
    curves = _curves(labelled).drop(columns=list(unreadable), errors="ignore")
    _warn_of_twins(runs)
    curves = without_placeholders(curves, runs)
    return Tables(runs, with_running_clocks(runs, curves), unreadable)


def check_limits(runs: pd.DataFrame, where: str) -> None:
    pairs = runs[["workload", "optimizer"]].drop_duplicates()
    limits.LOG_WORKLOADS.check(pairs.workload.nunique(), where)
    limits.LOG_OPTIMIZERS.check(len(pairs), where)


def _runs(labelled: Sequence[LabelledRun]) -> pd.DataFrame:
    """Runs that name no workload belong to one that is named after the first file or folder."""
    default_workload = next((item.default_workload for item in labelled if not item.workload), "")
    rows = []
    for number, item in enumerate(labelled):
        run = item.run
        seed = item.seed
        if seed is None:
            seed = f"{item.name}#{number}"  # one that no other run has, so that it is unpaired
        rows.append(
            {
                "workload": item.workload or default_workload,
                "optimizer": item.label,
                "phase": item.phase,
                "seed": seed,
                "trial": item.trial,
                "origin": run.origin,
                "more_seeds": item.more_seeds,
                "in_epochs": run.in_epochs,
                "exit_code": run.exit_code,
                "said_finished": run.finished,
                "said_status": run.status,
                "has_patience": run.has_patience,
                "ended_by_patience": run.out_of_patience,
                "has_empty_cells": run.row_steps is not None,
            }
        )
    return pd.DataFrame(rows)


def _refuse_repeated_runs(runs: pd.DataFrame) -> None:
    twice = runs[runs.duplicated([*columns.KEYS, "phase"], keep=False)]
    if len(twice):
        raise InputError(
            f"`{twice.optimizer.iloc[0]}` has seed {twice.seed.iloc[0]} in more than one log",
            "name only one of them, or give one another label",
            ", ".join(twice.origin.unique()),
        )


def _warn_of_twins(runs: pd.DataFrame) -> None:
    """Names that differ only in case or punctuation are usually one name, typed twice."""
    for column in ("optimizer", "workload"):
        first_spellings: dict[str, str] = {}
        for name in runs[column].unique():
            plain = unicodedata.normalize("NFKC", name).casefold().strip(".*")
            twin = first_spellings.setdefault(plain, name)
            if twin != name:
                message = f"{twin!r} and {name!r} count as two {column}s"
                warn("assumed", f"{message}; if they are one, spell them alike")


def _curves(labelled: Sequence[LabelledRun]) -> pd.DataFrame:
    # For each column, each run's values and the row at which they start.
    pieces: dict[str, list[tuple[int, Array]]] = defaultdict(list)
    noted: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    lengths = []
    height = 0
    for item in labelled:
        rows, notes = _rows_that_count(item.run)
        item.run.curves = {}
        for note in notes:
            noted[note, item.workload][item.name] = None
        for name, values in rows.items():
            pieces[name].append((height, values))
        lengths.append(len(rows["step"]))
        height += lengths[-1]
        limits.LOG_CELLS.check(height * (len(pieces) - 1), item.run.origin, so_far=True)
    for (note, workload), run_names in noted.items():
        warn("assumed", f"The log of {some(list(run_names))} {note}", workload or None)
    names = list(pieces)
    cells = np.empty((len(names), height))
    for column, name in zip(cells, names, strict=True):
        column[:] = np.nan
        for start, values in pieces.pop(name):
            column[start : start + len(values)] = values
    curves = pd.DataFrame(cells.T, columns=names, copy=False)
    curves.insert(0, "run", np.repeat(np.arange(len(labelled)), lengths))
    if "eval" in curves and curves["eval"].isna().any():
        curves["eval"] = curves["eval"].fillna(curves.groupby("run").cumcount())
    return curves


def _rows_that_count(run: LoggedRun) -> tuple[dict[str, Array], list[str]]:
    """A run's columns, with a row for each step, and notes on what a resume made it leave out."""
    steps = run.row_steps
    # An `eval` column states the order of the evaluations, whatever their steps.
    if steps is not None and ("eval" in run.curves or (steps[1:] > steps[:-1]).all()):
        return {"step": steps} | {name: curve.values for name, curve in run.curves.items()}, []
    logged, empty_steps = _without_empty_cells(run)
    trained_until = _trained_until(logged, run.in_epochs)
    curves = {}
    notes = []
    for name, curve in logged.items():
        if len(curve.steps) > 1 and not curve.steps.any():  # it was logged without a step
            curve = Curve.of(range(len(curve.steps)), curve.values)
        kept, note = resumes.kept_entries(*curve, trained_until, columns.is_whole_loss(name))
        if name not in ("step", "run", "eval"):
            curves[name] = Curve(curve.steps[kept], curve.values[kept])
        # A table's rows are in no set order, so that taking them for a resume is always news.
        if note and (run.row_steps is not None or _is_worth_a_note(name, note)):
            notes.append(note)
    steps = np.unique(np.concatenate([empty_steps, *(curve.steps for curve in curves.values())]))
    rows = {"step": steps}
    for name, curve in curves.items():
        rows[name] = np.full(len(steps), np.nan)
        rows[name][np.searchsorted(steps, curve.steps)] = curve.values
    return rows, notes


def _without_empty_cells(run: LoggedRun) -> tuple[dict[str, Curve], Array]:
    """A run's curves with only the values that it logged, and the steps of rows that have none."""
    if run.row_steps is None:
        return run.curves, np.empty(0)
    curves = {}
    is_empty = np.ones(len(run.row_steps), bool)
    for name, curve in run.curves.items():
        filled = ~np.isnan(curve.values)
        is_empty &= ~filled
        if filled.any():
            curves[name] = Curve(curve.steps[filled], curve.values[filled])
    return curves, run.row_steps[is_empty]


def _trained_until(curves: dict[str, Curve], in_epochs: bool) -> float:
    """The last step with a training figure. An epoch is only ever counted by training."""
    if in_epochs:
        return np.inf
    training = [curve for name, curve in curves.items() if columns.is_training(name)]
    return max((curve.steps.max() for curve in training), default=-1)


def _is_worth_a_note(name: str, note: str) -> bool:
    """Whether the column is one on which a verdict is likely to rest."""
    if columns.is_held_out(name):
        return True
    is_judged = bool(guess_goal(name)) or name == "value"
    return is_judged and note != resumes.COARSE
