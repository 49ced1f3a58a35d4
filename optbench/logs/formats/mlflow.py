"""MLflow's two stores: the folder mlruns/, and the database mlflow.db."""

import contextlib
import io
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from optbench.common.errors import InputError
from optbench.common.warnings import warn
from optbench.logs import cut_off
from optbench.logs.formats.interface import Format
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import Curve, LoggedRun
from optbench.logs.settings_files import read_settings

_METRICS = """SELECT run_uuid, key, step, CASE WHEN is_nan THEN NULL ELSE value END AS value
    FROM metrics ORDER BY timestamp, rowid"""
_RUNS = """SELECT run_uuid, runs.name, experiments.name, status FROM runs JOIN experiments
    USING (experiment_id) WHERE 'deleted' NOT IN (runs.lifecycle_stage, experiments.lifecycle_stage)
    ORDER BY start_time"""
_RUN_ID = re.compile(r"^(run_id|run_uuid|model_id):(?s:.*)^status:", re.MULTILINE)
_LARGEST = 1.79e308  # the database's stand-in for infinity
# The files have a number for each of the database's words.
_STATUSES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}
_INTERRUPTED = {"FAILED": "failed", "KILLED": "unfinished"}


def _place(store: Path, experiment: str, name: str, run_id: str) -> Path:
    """Names need not be unique, so the id follows."""
    return store.joinpath(*(part.replace("/", "_") for part in (experiment, name, run_id)))


def _run(place: Path, status: str) -> LoggedRun:
    """FINISHED says nothing, since MLflow writes it when a script dies outside a `with` block."""
    run = LoggedRun(place, {}, status=_INTERRUPTED.get(status))
    if status in ("RUNNING", "SCHEDULED", *_INTERRUPTED):
        run.finished = False
    return run


def _is_blank(run: LoggedRun) -> bool:
    """Whether it logged nothing and nothing went wrong, as with a run that only groups others."""
    return not run.curves and not run.settings and run.finished is None


def _has_run_files(file: LogFile) -> bool:
    """An archive or a bucket does not keep the empty `metrics` of a run that crashed early."""
    if file.path.name != "meta.yaml":
        return False
    return (file.path.parent / "metrics").is_dir() or bool(_RUN_ID.search(file.head))


def _files(file: LogFile, folder: str) -> dict[str, LogFile]:
    """A name with slashes is a file in folders."""
    root = file.path.parent / folder
    files = {}
    for path in sorted(root.rglob("*")):
        if path.is_file() and not path.name.startswith("."):
            files[path.relative_to(root).as_posix()] = replace(file, path=path)
    return files


def _read_files(file: LogFile) -> Iterator[LoggedRun]:
    folder = file.path.parent
    run = read_settings(file.path)
    experiment = read_settings(folder.parent / "meta.yaml")
    if "deleted" in (run.get("lifecycle_stage"), experiment.get("lifecycle_stage")):
        return
    if "model_id" in run:  # MLflow 3 keeps a logged model like a run, with its run's metrics
        return
    tag = replace(file, path=folder / "tags" / "mlflow.runName")
    if tag.path.is_file():
        name = tag.text().strip()
    else:
        name = run.get("run_name", "")
    place = _place(
        folder.parent.parent, experiment.get("name", folder.parent.name), name, folder.name
    )
    status = run.get("status", "")
    found = _run(place, _STATUSES.get(status, status))
    found.settings = {name: value.text().strip() for name, value in _files(file, "params").items()}
    metrics = _files(file, "metrics")
    try:
        found.curves = {file.renamed(name): _curve(metric) for name, metric in metrics.items()}
    except InputError as error:  # its settings still say whose run it was
        warn("left_out", f"Left out {error.where}: {error.message}; {error.hint}")
        found.finished = False
    if not _is_blank(found):
        yield found


def _curve(file: LogFile) -> Curve:
    """Each line is `milliseconds value step`, and perhaps the name of a data set."""
    text = _without_cut_off_line(file)
    if not text.strip():
        return Curve.of([], [])
    try:
        values, steps = np.loadtxt(io.StringIO(text), usecols=(1, 2), comments=None, ndmin=2).T
    except ValueError:
        raise file.refusal("is not lines of a time, a value and a step", "fix it") from None
    has_step = np.isfinite(steps)
    return Curve.of(steps[has_step], values[has_step])


def _without_cut_off_line(file: LogFile) -> str:
    """A line that was cut off lacks its step, or the last digits of it."""
    text = file.text()
    above, _, last = text.rpartition("\n")
    fields = last.split()
    before = above.rstrip().rpartition("\n")[2].split()
    if not fields or (len(fields) > 2 and len(before) < 3):
        return text
    if len(fields) > 3 or (len(fields) == 3 and len(fields[2]) >= len(before[2])):
        return text
    cut_off.warn_of_last_line(file.path)
    return above


def _read_database(file: LogFile) -> Iterator[LoggedRun]:
    address = f"{file.path.absolute().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            runs = database.execute(_RUNS).fetchall()
            params = database.execute("SELECT run_uuid, key, value FROM params").fetchall()
            metrics = pd.read_sql(_METRICS, database, dtype={"step": float, "value": float})
    except (sqlite3.Error, pd.errors.DatabaseError, ValueError) as error:
        message = f"is not a database of MLflow's ({error.__cause__ or error})"
        raise file.refusal(message, "copy it again") from None
    found = {
        run_id: _run(_place(file.path.with_suffix(""), experiment, name or "", run_id), status)
        for run_id, name, experiment, status in runs
    }
    for run_id, name, value in params:
        if run_id in found:
            found[run_id].settings[name] = value
    metrics["value"] = metrics.value.mask(metrics.value.abs() > _LARGEST)
    for (run_id, name), rows in metrics.groupby(["run_uuid", "key"], sort=False):
        if run_id in found:
            found[run_id].curves[file.renamed(name)] = Curve.of(rows.step, rows.value)
    yield from (run for run in found.values() if not _is_blank(run))


def _is_database(file: LogFile) -> bool:
    if not file.ends_in(".db", ".sqlite", ".sqlite3") or not file.head.startswith("SQLite format"):
        return False
    return "run_uuid" in file.head or "mlflow" in file.path.name


FILES = Format("MLflow", _has_run_files, _read_files, owns=lambda path: path.parent)
DATABASE = Format("MLflow", _is_database, _read_database)
