"""MLflow's two stores: the folder mlruns/, and the database mlflow.db."""

import contextlib
import io
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from optbench.sources.formats.interface import Curve, Format, LogFile, LoggedRun
from optbench.sources.settings import read_settings

_METRICS = """SELECT run_uuid, key, step, CASE WHEN is_nan THEN NULL ELSE value END AS value
    FROM metrics ORDER BY timestamp, rowid"""
_RUNS = """SELECT run_uuid, runs.name, experiments.name, status FROM runs JOIN experiments
    USING (experiment_id) WHERE 'deleted' NOT IN (runs.lifecycle_stage, experiments.lifecycle_stage)
    ORDER BY start_time"""
_LARGEST = 1.79e308  # the database's stand-in for infinity


def _place(store: Path, experiment: str, name: str, run_id: str) -> Path:
    """Names need not be unique, so the id follows."""
    return store.joinpath(*(part.replace("/", "_") for part in (experiment, name, run_id)))


def _files(file: LogFile, folder: str) -> dict[str, LogFile]:
    """A name with slashes is a file in folders."""
    root = file.path.parent / folder
    paths = sorted(x for x in root.rglob("*") if x.is_file() and not x.name.startswith("."))
    return {path.relative_to(root).as_posix(): replace(file, path=path) for path in paths}


def _read_files(file: LogFile) -> Iterator[LoggedRun]:
    folder = file.path.parent
    run, experiment = read_settings(file.path), read_settings(folder.parent / "meta.yaml")
    if "deleted" in (run.get("lifecycle_stage"), experiment.get("lifecycle_stage")):
        return
    tag = replace(file, path=folder / "tags" / "mlflow.runName")
    name = tag.text().strip() if tag.path.is_file() else run.get("run_name", "")
    yield LoggedRun(
        _place(folder.parent.parent, experiment.get("name", folder.parent.name), name, folder.name),
        {file.ours(name): _curve(metric) for name, metric in _files(file, "metrics").items()},
        settings={name: value.text().strip() for name, value in _files(file, "params").items()},
        finished=False if run.get("status") in ("1", "4", "5") else None,  # running, failed, killed
    )


def _curve(file: LogFile) -> Curve:
    """Each line is `milliseconds value step`, and perhaps the name of a data set."""
    text = io.StringIO(file.text())
    try:
        rows = pd.read_csv(text, sep=r"\s+", header=None, usecols=[1, 2], dtype=float)[[1, 2]]
    except pd.errors.EmptyDataError:
        return Curve.of([], [])
    except (ValueError, KeyError):
        raise file.refusal("is not lines of a time, a value and a step", "fix it") from None
    rows = rows[rows[2].abs() < float("inf")]
    return Curve.of(rows[2], rows[1])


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
        run_id: LoggedRun(
            _place(file.path.with_suffix(""), experiment, name or "", run_id),
            curves={},
            finished=None if status == "FINISHED" else False,
        )
        for run_id, name, experiment, status in runs
    }
    for run_id, name, value in params:
        if run_id in found:
            found[run_id].settings[name] = value
    metrics["value"] = metrics.value.mask(metrics.value.abs() > _LARGEST)
    for (run_id, name), rows in metrics.groupby(["run_uuid", "key"], sort=False):
        if run_id in found:
            found[run_id].curves[file.ours(name)] = Curve.of(rows.step, rows.value)
    yield from found.values()


FILES = Format(
    "MLflow",
    lambda file: file.path.name == "meta.yaml" and (file.path.parent / "metrics").is_dir(),
    _read_files,
    owns=lambda path: path.parent,
)
DATABASE = Format(
    "MLflow",
    lambda file: (
        file.ends_in(".db", ".sqlite", ".sqlite3")
        and file.head.startswith("SQLite format")
        and ("run_uuid" in file.head or "mlflow" in file.path.name)
    ),
    _read_database,
)
