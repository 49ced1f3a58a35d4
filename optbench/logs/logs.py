"""Logs in our own columns, with a row per evaluation of any number of runs."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.phrases import some
from optbench.common.warnings import warn
from optbench.logs import columns, names, problems, resumes
from optbench.logs.long_form import widened
from optbench.logs.numerals import check_from_zero, numbers
from optbench.logs.paths import whole_table
from optbench.logs.sheet import Sheet

REQUIRED = ("optimizer", "step")
_RUN = ["workload", "optimizer", "phase", "seed", "trial"]
_PLACE = ["file", "line"]
_SUMMARIES = ("total", "grand total", "sum", "mean", "average")
_BROKEN_OFF = {
    **dict.fromkeys(["failed", "crashed", "error"], "failed"),
    **dict.fromkeys(["killed", "cancelled", "preempted", "timeout", "unfinished"], "unfinished"),
    "diverged": "diverged",
}
_MORE_SEEDS = "Log at least 5, with a `seed` column."


class Logs(NamedTuple):
    """`runs` has the columns that identify a run. The `run` of `curves` is a row of it.

    Its `workload` is empty where the log names none. `stem` is then the name to fall back on.
    `blank_is_nan` marks the runs whose empty cells `endings.py` may take for divergence. In other
    tools' tables, `formats/table.py` has judged those already.
    """

    runs: pd.DataFrame
    curves: pd.DataFrame
    unreadable: dict[str, InputError]


def logs_of(sheets: Sequence[Sheet], studied: Collection[str], unread: Sequence[Path]) -> Logs:
    """Join tables that have our columns. One named after a `studied` workload stands alone.

    `unread` are the files beside them that gave nothing.
    """
    unreadable: dict[str, InputError] = {}
    parts = [_parse(sheet, unreadable) for sheet in sheets]
    for (keys, _), sheet in zip(parts, sheets, strict=True):
        if "workload" not in sheet.cells and _stem(sheet) in studied:
            keys["workload"] = _stem(sheet)
    keys = pd.concat([part[0].assign(file=i) for i, part in enumerate(parts)], ignore_index=True)
    values = pd.concat([part[1] for part in parts], ignore_index=True)
    values = values.drop(columns=list(unreadable), errors="ignore")
    _split_by_data(keys, sheets)
    check_limits(keys, str(sheets[0].path) + " with the other logs" * (len(sheets) > 1))
    keys["run"] = values["run"] = keys.groupby(_RUN, sort=False).ngroup()
    curves = _one_row_per_evaluation(values, keys, sheets)
    runs = pd.concat([keys, *_torn_runs(keys, sheets), *_unread_runs(keys, sheets, unread)])
    runs = runs.drop_duplicates(_RUN, ignore_index=True)
    files = keys.groupby("workload").file.unique()
    origins = files.map(
        lambda own: ", ".join(dict.fromkeys(whole_table(sheets[i].path).name for i in own))
    )
    runs = runs[_RUN].assign(
        origin=runs.workload.map(origins),
        stem=runs.file.map(lambda file: _stem(sheets[file])),
        more_seeds=_MORE_SEEDS,
        blank_is_nan=True,
        said_finished=None,
        said_status=runs.index.map(_said_statuses(keys, sheets)),
        has_patience=False,
        ended_by_patience=False,
    )
    return Logs(runs, curves, unreadable)


def _split_by_data(keys: pd.DataFrame, sheets: Sequence[Sheet]) -> None:
    """A column such as `dataset` keeps runs on other data apart, also within one `workload`."""
    shared = [name for name in sheets[0].cells if all(name in x.cells for x in sheets)]
    for name in filter(problems.names_problem, shared):
        labels = pd.concat([x.text(name, blank_ok=True) for x in sheets], ignore_index=True)
        # A label that is given only in a run's first row holds for the others too.
        labels = labels.mask(labels == "").groupby([keys[x] for x in _RUN]).ffill().fillna("")
        if any(map(problems.is_split, labels.unique())):
            continue
        mixed = labels.mask(labels == "").groupby(keys.workload).transform("nunique") > 1
        if mixed.any():
            problems.point_out(name, zip(keys.optimizer[mixed], labels[mixed], strict=True))
            keys.loc[mixed, "workload"] = (keys.workload + "/" + labels)[mixed].str.strip("/")


def _said_statuses(keys: pd.DataFrame, sheets: Sequence[Sheet]) -> pd.Series:
    """By run, how a `status` column says that it broke off."""
    if not all("status" in sheet.cells for sheet in sheets):
        return pd.Series(dtype=object)
    said = pd.concat([x.text("status", blank_ok=True) for x in sheets], ignore_index=True)
    last = said.str.lower().mask(said == "").groupby(keys.run).last()
    return last.map(_BROKEN_OFF).dropna()


def _torn_runs(keys: pd.DataFrame, sheets: Sequence[Sheet]) -> Iterator[pd.DataFrame]:
    """The run of each cut-off last line, which may have been its only one."""
    for file, sheet in enumerate(sheets):
        needed = [name for name in _RUN if name in sheet.cells]
        if not sheet.torn.keys() >= set(needed):
            continue
        own = {name: sheet.torn[name].strip() for name in needed}
        run = keys[keys.file == file].tail(1).copy()
        for name, cell in own.items():
            # The same cell in another row has been through the rules for its column.
            alike = np.flatnonzero(sheet.text(name, blank_ok=True) == cell)
            if len(alike):
                run[name] = keys[name][keys.file == file].iloc[alike[0]]
            else:
                run[name] = cell
        if run.workload.isin(keys.workload).all():
            yield run


def _unread_runs(
    keys: pd.DataFrame, sheets: Sequence[Sheet], unread: Sequence[Path]
) -> Iterator[pd.DataFrame]:
    """A run for each unread file that is named like the tables of one optimizer's other seeds."""
    gists = [names.gist(sheet.path.as_posix()) for sheet in sheets]
    suffixes = {sheet.path.suffix for sheet in sheets}
    for path in (x for x in unread if x.suffix in suffixes):
        gist, seed = names.gist(path.as_posix()), names.seed_in(path.as_posix())
        if seed is None or gist not in gists:
            continue
        twins = keys[keys.file.isin([i for i, own in enumerate(gists) if own == gist])]
        twins = twins.drop_duplicates(["workload", "optimizer", "phase"])
        if twins.optimizer.nunique() == 1:
            yield twins.assign(seed=seed)


def _stem(sheet: Sheet) -> str:
    return whole_table(sheet.path).stem


def check_limits(runs: pd.DataFrame, where: str) -> None:
    pairs = runs[["workload", "optimizer"]].drop_duplicates()
    limits.LOG_WORKLOADS.check(pairs.workload.nunique(), where)
    limits.LOG_OPTIMIZERS.check(len(pairs), where)


def _parse(sheet: Sheet, unreadable: dict[str, InputError]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A sheet's columns that identify runs, and those that hold numbers."""
    cells = sheet.cells
    keys = pd.DataFrame({"optimizer": sheet.text("optimizer"), "line": cells.index})
    last = keys.optimizer.iloc[-1]
    if last.lower().rstrip(":") in _SUMMARIES and (keys.optimizer == last).sum() == 1:
        where = sheet.where(cells.index[-1])
        raise InputError(f"`{last}` looks like a summary, not a run", "delete this row", where)
    if "workload" in cells:
        keys["workload"] = sheet.text("workload")
    else:
        keys["workload"] = ""
    for name in ("seed", "trial"):
        named = name in cells and (sheet.text(name, blank_ok=True) != "").any()
        if named:
            keys[name] = sheet.key(name, blank_ok=name == "trial")
        else:
            keys[name] = ""
    keys["phase"] = _phases(sheet, keys)
    values = {}
    for name in cells.columns.difference([*_RUN, "run", "run_id"], sort=False):
        try:
            values[name] = numbers(sheet, name, counts=name in ("step", "eval"))
        except InputError as error:
            if name in ("step", "eval", "train_seconds"):
                raise
            unreadable[name] = error
    for name in ("step", "eval", "train_seconds"):
        if name in values:
            check_from_zero(sheet, name, values[name], blank_ok=name == "train_seconds")
    return keys, widened(pd.DataFrame(values), sheet, keys[_RUN])


def _phases(sheet: Sheet, keys: pd.DataFrame) -> pd.Series:
    if "phase" in sheet.cells:
        phases = sheet.text("phase").str.lower()
        other = ~phases.isin(["tune", "final"])
        if other.any():
            raise InputError(
                f"`phase` is `{phases[other].iloc[0]}`, not `tune` or `final`",
                "if the column means something else, add `--rename phase=stage`",
                sheet.where(other.idxmax()),
            )
        return phases
    # Beside runs with no trial number, the numbered ones are the search that led to them.
    numbered = keys.trial != ""
    tuning = numbered & ~numbered.groupby([keys.workload, keys.optimizer]).transform("all")
    return tuning.map({True: "tune", False: "final"})


def _one_row_per_evaluation(
    values: pd.DataFrame, keys: pd.DataFrame, sheets: Sequence[Sheet]
) -> pd.DataFrame:
    """Sort the rows, and join those of one step where they do not contradict each other."""
    if "eval" in values and values["eval"].isna().any():
        raise InputError(
            "has no `eval` column, which other files have",
            "give the column in every file or in none",
            str(sheets[keys.file[values["eval"].isna()].iloc[0]].path),
        )
    if "eval" in values:
        order = ["run", "eval", "step"]
    else:
        order = ["run", "step"]
    if not values.duplicated(order).any():
        return values.sort_values(order, ignore_index=True)
    if (clash := _clashes(values, order)).any() and "eval" not in values:
        values = _after_resumes(values, keys, values.run[clash].unique())
        clash = _clashes(values, order)
    groups = values.groupby(order)
    if clash.any():
        evaluation, second = groups.ngroup(), clash.idxmax()
        earlier = (evaluation == evaluation[second]).idxmax()
        raise _two_runs_as_one(keys.iloc[[earlier, second]], sheets)
    return groups.max().reset_index()


def _clashes(values: pd.DataFrame, order: list[str]) -> pd.Series:
    """Whether each row contradicts an earlier one of its run and step."""
    first = values.groupby(order).transform("first")
    # Two rows of one step are written moments apart, so their clocks may differ.
    measured = [name for name in first.columns if "time" not in name and "seconds" not in name]
    return (values[measured].notna() & (values[measured] != first[measured])).any(axis=1)


def _after_resumes(values: pd.DataFrame, keys: pd.DataFrame, runs: np.ndarray) -> pd.DataFrame:
    """Let the later rows count in each of these runs that goes back to a step in its middle.

    A second run would repeat the first step too, so such a run is left to be refused.
    """
    cells, abandoned = values.to_numpy(float, copy=True), np.zeros(len(values), bool)
    notes: dict[str, dict[str, None]] = {}
    steps, places = values.step.to_numpy(), values.groupby("run").indices
    measured = np.flatnonzero(~values.columns.isin(["run", "step"]))
    for run in runs:
        rows = places[run]
        logged = {i: own for i in measured if len(own := rows[~np.isnan(cells[rows, i])])}
        repeats = (steps[own[1:]].min(initial=np.inf) <= steps[own[0]] for own in logged.values())
        if keys.file.iloc[rows].nunique() > 1 or any(repeats):
            continue
        training = [own for i, own in logged.items() if columns.is_training(values.columns[i])]
        trained = max((steps[own].max() for own in training), default=-1)
        for i, own in logged.items():
            loss = columns.is_whole_loss(values.columns[i])
            kept, note = resumes.standing(steps[own], cells[own, i], trained, loss)
            cells[own[~kept], i], abandoned[own[~kept]] = np.nan, True
            if note:
                notes.setdefault(note, {})[keys.optimizer.iloc[rows[0]]] = None
    for note, labels in notes.items():
        warn("assumed", f"A run of {some(list(labels))} {note}")
    emptied = abandoned & np.isnan(cells[:, measured]).all(axis=1)
    return pd.DataFrame(cells, columns=values.columns).astype({"run": int})[~emptied]


def _two_runs_as_one(pair: pd.DataFrame, sheets: Sequence[Sheet]) -> InputError:
    places = [(sheets[file], line) for file, line in pair[_PLACE].itertuples(index=False)]
    first, second = (sheet.cells.loc[line] for sheet, line in places)
    differing = [name for name in first.index if str(first[name]) != str(second.get(name))]
    return InputError(
        f"`{pair.optimizer.iloc[0]}` has step {second['step']} twice, with different "
        f"{', '.join(differing)} (first at {places[0][0].where(places[0][1])})",
        "if these are two runs, tell them apart with a `seed`, `trial` or `workload` column, as in "
        "`--rename THEIRS=seed`; if one run started over, delete its first attempt",
        places[1][0].where(places[1][1]),
    )
