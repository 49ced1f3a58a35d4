"""The runs in a table that a trainer wrote a row at a time, whatever its file's format."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from optbench.common.errors import InputError
from optbench.common.metrics import guess_goal
from optbench.common.warnings import warn
from optbench.logs import columns, workloads
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import Curve, LoggedRun
from optbench.logs.long_form import widened
from optbench.logs.numerals import check_from_zero, numbers
from optbench.logs.sheet import Sheet, rename_option

# A file whose name has only these words leaves it to its folder to name the run.
_PLAIN = {
    *("log", "logs", "metrics", "history", "results", "summary", "progress", "scalars", "stats"),
    *("result", "resume", "resumed", "trainer", "wandb", "output", "csv", "logger"),
    *columns.SPLITS,
}


def place_of(path: Path) -> Path:
    if set(columns.words(path.stem)) <= _PLAIN:
        return path.parent
    return path.with_suffix("")


def runs_in(file: LogFile, sheet: Sheet, aliases: Mapping[str, str] = {}) -> Iterator[LoggedRun]:
    """`aliases` gives our names for the format's columns, unless `--rename` gave them away."""
    names = [name for name in sheet.cells if name not in (*columns.KEYS, "run", "eval")]
    progress = columns.progress(names)
    if progress is None:
        raise file.refusal(
            f"has no column of steps or epochs; the columns are {', '.join(names[:40])}",
            f"add `{rename_option('step', names)}`",
        )
    table, unreadable = _numbers(sheet, names, progress, aliases)
    texts = [name for name in unreadable if name in names]
    keys = {name: sheet.key(name) for name in (*columns.KEYS, "run") if name in sheet.cells}
    table = widened(table, sheet, pd.DataFrame(keys or {"run": 0}, table.index))
    table = _with_split_of_file(table, file.path)
    rows_by_run = [table]
    if keys:
        rows_by_run = [rows for _, rows in table.groupby(list(keys.values()), sort=False)]
    for rows in rows_by_run:
        line = rows.index[0] if keys else None
        run_keys = {name: key[line] for name, key in keys.items() if key[line]}
        place = place_of(file.path) / run_keys.pop("run", "").lstrip("/")
        steps = _steps(sheet, rows, progress)
        _warn_of_stepless(sheet, rows[np.isnan(steps)], progress)
        curves = _curves(rows.drop(columns=progress), steps)
        _refuse_hidden_runs(sheet, rows, steps, texts, curves)
        settings = _data_named(sheet, rows.index)
        in_epochs = progress == "epoch"
        yield LoggedRun(place, curves, run_keys, settings, unreadable, in_epochs=in_epochs)


def _numbers(
    sheet: Sheet, names: list[str], progress: str, aliases: Mapping[str, str]
) -> tuple[pd.DataFrame, dict[str, InputError]]:
    """Those of the named columns that hold numbers, and the fault of each other one."""
    values = {}
    unreadable = {}
    for name in names:
        ours = name
        if aliases.get(name) not in names:
            ours = aliases.get(name, name)
        try:
            values[ours] = numbers(sheet, name, counts=name in columns.PROGRESS)
        except InputError as error:
            if name == progress:
                raise
            unreadable[ours] = error
    return pd.DataFrame(values), unreadable


def _with_split_of_file(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """In a file such as `val.csv`, the column `loss` is `val_loss`."""
    splits = [word for word in columns.words(path.stem) if word in columns.SPLITS]
    if place_of(path) == path.parent and splits and columns.is_held_out(splits[0]):
        return table.rename(columns=lambda name: columns.in_split(splits[0], name))
    return table


def _warn_of_stepless(sheet: Sheet, rows: pd.DataFrame, progress: str) -> None:
    if rows.empty:
        return
    for name in rows:
        line = rows[name].first_valid_index()
        if line is not None and guess_goal(name):
            message = f"`{name}` has no `{progress}` in this row, so it is left out"
            warn("left_out", f"{sheet.where(line)}: {message}")
            return


def _data_named(sheet: Sheet, lines: pd.Index) -> dict[str, str]:
    """A column such as `dataset` that has one value throughout a run is a setting."""
    settings = {}
    for name in filter(workloads.names_problem, sheet.cells):
        labels = set(sheet.text(name, blank_ok=True)[lines]) - {""}
        if len(labels) == 1 and not any(map(workloads.is_split, labels)):
            settings[name] = labels.pop()
    return settings


def _steps(sheet: Sheet, rows: pd.DataFrame, progress: str) -> np.ndarray:
    check_from_zero(sheet, progress, rows[progress], blank_ok=True)
    steps = rows[progress].to_numpy()
    if progress != "epoch" and "epoch" in rows:
        epochs = rows.epoch.to_numpy()
        # OpenMMLab's `iter` starts again in each epoch.
        if (np.diff(steps) < 0).any() and np.nanmax(steps) > 0 and np.isfinite(epochs).all():
            rises = rows[progress].groupby(epochs).max().diff().dropna()
            if len(rises) and (rises == 0).mean() >= 0.5:
                return epochs + steps / np.nanmax(steps)
    return steps


def _curves(rows: pd.DataFrame, steps: np.ndarray) -> dict[str, Curve]:
    has_step = steps >= 0
    table = rows.to_numpy(float, copy=True)[has_step]
    steps = steps[has_step]
    _mark_lost_losses(table, [columns.is_whole_loss(name) for name in rows.columns])
    curves = {}
    for name, values in zip(rows.columns, table.T, strict=True):
        logged = ~np.isnan(values)
        if logged.any():
            curves[name] = Curve.of(steps[logged], values[logged])
    return curves


def _mark_lost_losses(table: np.ndarray, losses: list[bool]) -> None:
    """pandas writes NaN as an empty cell, so losses that fill every row and then stop are NaN."""
    filled = ~np.isnan(table)
    has_loss = filled[:, losses].any(axis=1)
    end = int(has_loss.sum())
    if not any(losses) or end == len(table) or not has_loss[:end].all():
        return
    usual = filled[:end].all(axis=0)
    # A last row with columns of its own is a test, and not another evaluation.
    if not filled[end:, ~usual].any():
        table[end:, usual & losses] = np.inf


def _refuse_hidden_runs(
    sheet: Sheet, rows: pd.DataFrame, steps: np.ndarray, texts: list[str], curves: dict[str, Curve]
) -> None:
    """Steps that repeat while a label, fold or rate changes are several runs, and no restart."""
    metrics = [curve for name, curve in curves.items() if columns.is_metric(name)]
    if all((np.diff(curve.steps) > 0).all() for curve in metrics):
        return
    found = []
    for name in texts:
        if name in (*columns.SPLIT_COLUMNS, *columns.TAG_COLUMNS):
            continue
        labels = sheet.text(name, blank_ok=True)[rows.index]
        few = 1 < labels.nunique() <= max(len(labels) // 2, 12)
        if few and not labels.str.match(r"[\d.+-]|$").any():
            found.append(name)
    attempts = np.append(0, np.cumsum((np.diff(steps) < 0) & (steps[1:] == np.nanmin(steps))))
    if attempts.any():
        constant = (rows.groupby(attempts).nunique() == 1).all() & (rows.nunique() > 1)
        found += [name for name in rows.columns[constant] if not guess_goal(name)]
    if found:
        option = shlex.quote(f"{found[0]}=optimizer")
        raise InputError(
            f"no column `optimizer`, and steps repeat while `{found[0]}` changes",
            f"add `--rename {option}`, or `=seed`, `=trial` or `=workload`",
            str(sheet.path),
        )
