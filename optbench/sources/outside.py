"""Outside logs of any format, as a run set for each workload."""

import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from optbench.cautions import caution
from optbench.errors import InputError
from optbench.phrases import some
from optbench.sources.columns import KEYS
from optbench.sources.logs import Logs
from optbench.sources.resumes import running_clock
from optbench.sources.run_set import Entrant, RunSet


def run_sets_of(parts: Sequence[Logs]) -> list[RunSet]:
    """Runs that name no workload belong to one that is named after the first file or folder."""
    runs, curves, unreadable = _joined(parts)
    _point_out_twins(runs)
    curves = _with_running_clocks(runs, curves)
    # Other tools log training and validation figures on different rows.
    runs = runs.assign(repeat=0, status="finished", hyperparameters=None, sparse=True)
    several, found = runs.workload.nunique() > 1, []
    for name, group in runs.groupby("workload", sort=False):
        origin = ", ".join(group.origin.unique())
        entrants = {
            x.optimizer: Entrant(id="", type="", trials=None, log=origin, more_seeds=x.more_seeds)
            for x in group.drop_duplicates("optimizer").itertuples()
        }
        own = curves[curves.run.isin(group.index)] if several else curves
        timed = "train_seconds" in own and own.train_seconds.notna().any()
        group = group.drop(columns=["origin", "stem", "more_seeds"])
        group = group.assign(clock=0 if timed else np.nan)
        group = group.assign(**_sizes(str(name), own, unreadable, several))
        found.append(RunSet(str(name), entrants, group, own, origin, unreadable=unreadable))
    return found


def _joined(parts: Sequence[Logs]) -> Logs:
    runs, curves = pd.concat([part.runs for part in parts], ignore_index=True), parts[0].curves
    unreadable = {name: error for part in parts for name, error in part.unreadable.items()}
    if (nameless := runs.workload == "").any():
        runs.loc[nameless, "workload"] = runs.stem[nameless].iloc[0]
    if len(parts) > 1:
        starts = np.cumsum([0, *(len(part.runs) for part in parts)])
        moved = [x.curves.assign(run=x.curves.run + i) for x, i in zip(parts, starts, strict=False)]
        curves = pd.concat(moved, ignore_index=True)
        if "eval" in curves:
            curves["eval"] = curves["eval"].fillna(curves.groupby("run").cumcount())
    twice = runs[runs.duplicated([*KEYS, "phase"], keep=False)]
    if len(twice):
        raise InputError(
            f"`{twice.optimizer.iloc[0]}` has seed {twice.seed.iloc[0]} in more than one log",
            "name only one of them, or give one another label",
            ", ".join(twice.origin.unique()),
        )
    return Logs(runs, curves.drop(columns=list(unreadable), errors="ignore"), unreadable)


def _with_running_clocks(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """A resumed run's clock may start again from zero, which would make it look fast."""
    if "train_seconds" not in curves:
        return curves
    timed = curves.loc[np.isfinite(curves.train_seconds), ["run", "train_seconds"]]
    timed = timed[timed.run.isin(timed.run[timed.groupby("run").train_seconds.diff() < 0])]
    seconds = curves.train_seconds.copy()
    notes: dict[tuple[str, bool], dict[str, None]] = {}
    for run, own in timed.groupby("run").train_seconds:
        clock = running_clock(own.to_numpy())
        if clock is None or (clock != own).any():
            seconds[own.index] = np.nan if clock is None else clock
            notes.setdefault((runs.workload[run], clock is None), {})[runs.optimizer[run]] = None
    for (workload, dropped), labels in notes.items():
        what = "starts again in the middle of a run, as after a resume, so its parts are added up"
        if dropped:
            what = "keeps falling, so it is no running total and is left out"
            seconds[curves.run.isin(runs.index[runs.workload == workload])] = np.nan
        caution("assumed", f"{workload}: the clock of {some(list(labels))} {what}", workload)
    return curves.assign(train_seconds=seconds)


def _sizes(
    workload: str, curves: pd.DataFrame, unreadable: Collection[str], matters: bool
) -> dict[str, float]:
    """The model's and the batch's size. Where either is in doubt, neither is used."""
    sizes = {}
    for column in ("parameters", "batch_size"):
        values = curves[column].dropna().unique() if column in curves else []
        if len(values) == 1 and 1 <= values[0] < 2**63 and values[0] == round(values[0]):
            sizes[column] = values[0]
        elif len(values) or column in unreadable:
            fault = "is not a whole number, such as 130000000"
            fault = "has several values" if len(values) > 1 else fault
            if matters:
                message = (
                    f"{workload}: `{column}` {fault}, so it is not compared with other sizes and "
                    "budgets; give each workload one, or remove the column"
                )
                caution("left_out", message, workload)
            return {}
    return sizes


def _point_out_twins(keys: pd.DataFrame) -> None:
    """Names that differ only in case or punctuation are usually one name, typed twice."""
    for column in ("optimizer", "workload"):
        seen: dict[str, str] = {}
        for name in keys[column].unique():
            twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(".*"), name)
            if twin != name:
                message = f"{twin!r} and {name!r} count as two {column}s"
                caution("assumed", f"{message}; if they are one, spell them alike")
