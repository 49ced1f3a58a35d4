"""Outside logs of any format, as a run set for each workload."""

import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.question import Request
from optbench.analysis.run_sets.run_set import OptimizerInfo, RunSet
from optbench.common.errors import InputError, logger
from optbench.common.warnings import warn
from optbench.logs import logs, tool_logs
from optbench.logs.clocks import with_running_clocks
from optbench.logs.collecting import collect
from optbench.logs.columns import KEYS
from optbench.logs.delimited import column_name
from optbench.logs.logs import Logs
from optbench.logs.names import seed_in
from optbench.logs.paths import Pattern
from optbench.logs.placeholders import without_placeholders
from optbench.logs.sheet import read_sheet
from optbench.logs.variants import swept


def read_logs(
    paths: list[Path], studied: set[str], request: Request
) -> tuple[list[RunSet], set[str]]:
    """The run sets in these files and folders, and the names of their columns and settings."""
    if request.pattern is None:
        pattern = None
    else:
        pattern = Pattern.parse(request.pattern)
    if not paths:
        if pattern:
            logger.warning("--pattern changes nothing: it applies only to outside logs")
        return [], set()
    found, parts = collect(paths, request.rename), []
    columns = found.names | {column_name(name) for run in found.runs for name in run.settings}
    sheets = []
    for path in found.tables:
        names = (path.absolute().with_suffix("").as_posix(), path.absolute().as_posix())
        given = {}
        seed = seed_in(path.as_posix())
        if seed:
            given = {"seed": seed}
        given |= pattern.columns(*names) if pattern else {}
        sheets.append(read_sheet(path, logs.REQUIRED, request.rename, given))
        columns.update(sheets[-1].original_names)
    if sheets:
        parts.append(logs.logs_of(sheets, studied, found.unread))
    if found.runs:
        parts.append(
            tool_logs.logs_of(found.runs, found.lost, pattern, request.rename, request.earliest)
        )
    return _run_sets_of(parts), columns


def _run_sets_of(parts: Sequence[Logs]) -> list[RunSet]:
    """Runs that name no workload belong to one that is named after the first file or folder."""
    runs, curves, unreadable = _joined(parts)
    logs.check_limits(runs, runs.origin.iloc[0])
    _point_out_twins(runs)
    curves = with_running_clocks(runs, without_placeholders(curves, runs))
    # Other tools log training and validation figures on different rows.
    runs = runs.assign(repeat=0, status="finished", hyperparameters=None, sparse=True)
    several, found = runs.workload.nunique() > 1, []
    for name, group in runs.groupby("workload", sort=False):
        origin = ", ".join(group.origin.unique())
        bases = swept(group.optimizer.unique())
        entrants = {
            x.optimizer: OptimizerInfo(
                id="",
                type="",
                trials=None,
                log=origin,
                more_seeds=x.more_seeds,
                variant_of=bases.get(x.optimizer),
            )
            for x in group.drop_duplicates("optimizer").itertuples()
        }
        if several:
            own = curves[curves.run.isin(group.index)]
        else:
            own = curves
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


def _point_out_twins(keys: pd.DataFrame) -> None:
    """Names that differ only in case or punctuation are usually one name, typed twice."""
    for column in ("optimizer", "workload"):
        seen: dict[str, str] = {}
        for name in keys[column].unique():
            twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(".*"), name)
            if twin != name:
                message = f"{twin!r} and {name!r} count as two {column}s"
                warn("assumed", f"{message}; if they are one, spell them alike")
