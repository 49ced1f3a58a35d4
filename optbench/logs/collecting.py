"""Reading each log among a user's files in its format, and joining the files of each run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from optbench.common.errors import InputError
from optbench.common.grouping import grouped
from optbench.common.metrics import guess_goal
from optbench.common.phrases import natural, some
from optbench.common.warnings import warn
from optbench.logs import columns
from optbench.logs.folders import files_in
from optbench.logs.formats import algoperf, csv_table, parquet_table
from optbench.logs.formats.interface import Curve, Format, LogFile, LoggedRun
from optbench.logs.formats.registry import FORMATS
from optbench.logs.lost import lost_runs
from optbench.logs.settings import settings_in

# A folder of one of these names inside a run's folder is part of that run.
_INNER = {"tb", "tensorboard", "tb_logs", "events", "summaries", "logs", "log", "csv", "vis_data"}
_CHECKPOINTS = re.compile(
    r"((tmp|last|best|final)[-_])?(checkpoint|ckpt).*|(last|best|final)([-_]model)?"
)


class _Log(NamedTuple):
    format: Format
    path: Path
    named: bool  # by the user, and not found in a folder


@dataclass
class Collected:
    """`tables` are the files that have our own columns. The other logs have become `runs`."""

    tables: list[Path] = field(default_factory=list)
    runs: list[LoggedRun] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # of the runs' columns, before any renaming
    faults: list[InputError] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)  # files that gave no result, and empty folders
    lost: list[LoggedRun] = field(default_factory=list)  # the runs that left none


def collect(sources: Sequence[Path], rename: Mapping[str, str]) -> Collected:
    """A file that is named must be read. One in a folder is left out, by name, if it cannot be."""
    found, parts, places = Collected(), [], set[Path]()
    logs = [log for source in sources for log in _logs_in(source, rename, found)]
    logs = _without_copies(logs)
    among = {log.path for log in logs}
    for format, path, named in logs:
        if not format.tool and not named and places.intersection(path.absolute().parents):
            continue  # what a run printed, beside the log that was read
        try:
            for run in list(format.read(LogFile(path, rename, found.names, among))):
                run.file, run.tool = path, format.tool
                parts.append(run)
                places.add(run.place.absolute())
        except InputError as error:
            if named:
                raise
            found.faults.append(error)
            found.unread.append(path)
    found.runs, empty = _whole_runs(parts)
    if not found.runs and not found.tables:
        raise found.faults[0] if found.faults else _no_logs(sources[0])
    _name_faults(found.faults)
    found.unread += [run.file for run in empty if run.finished is None and not run.settings]
    found.lost = lost_runs(found.runs, empty, found.unread)
    return found


def _logs_in(source: Path, rename: Mapping[str, str], found: Collected) -> list[_Log]:
    """The files in another tool's format. Tables and faults go straight into `found`."""
    tables, logs, faults = [], [], []
    for path in files_in(source) if source.is_dir() else [source]:
        if path.is_dir():
            found.unread.append(path)
            continue
        file, named = LogFile(path, rename, found.names), path is source
        try:
            format = None
            if path.is_file():
                format = _format(file)
            if _is_table(file, format) or (named and _for_a_table(file, format)):
                tables.append(path)
            elif format:
                logs.append(_Log(format, path, named))
            else:
                found.unread.append(path)
        except InputError as error:
            if named:
                raise
            faults.append(error)
            found.unread.append(path)
    if not tables and not logs and not faults:
        raise _no_logs(source)
    if 0 < len(tables) < sum(bool(log.format.tool) for log in logs):
        message = (
            f"Left out {some([str(x) for x in tables])}, which may repeat the logs in {source}"
        )
        warn("left_out", f"{message}; name it to include it")
        tables = []
    found.tables += tables
    found.faults += faults
    return logs


def _no_logs(source: Path) -> InputError:
    return InputError(
        "no study here, and no log with a metric" if source.is_dir() else "has no metric",
        "name a study's folder, or the logs of a tool that docs/reference/logs.md lists",
        str(source),
    )


def _name_faults(faults: list[InputError]) -> None:
    for alike in grouped(faults, lambda error: (error.message, error.hint)):
        places = some([str(error.where) for error in alike])
        warn("left_out", f"Left out {places}: {alike[0].message}; {alike[0].hint}")


def _format(file: LogFile) -> Format | None:
    return next((format for format in FORMATS if format.recognises(file)), None)


def _for_a_table(file: LogFile, format: Format | None) -> bool:
    """Whether the reader of tables has the better answer. It takes pipes and more encodings."""
    return format is None or (
        not format.tool and not file.ends_in(".wandb", ".log", ".txt", ".out")
    )


def _is_table(file: LogFile, format: Format | None) -> bool:
    if format is parquet_table.FORMAT:
        return "optimizer" in parquet_table.names_in(file)
    header = None
    if format in (csv_table.FORMAT, algoperf.FORMAT):
        header = csv_table.header_of(file)
    return bool(header and "optimizer" in map(file.ours, header.cells))


def _without_copies(logs: list[_Log]) -> list[_Log]:
    """Each file once, the best format first, and none that lies in another format's run."""
    owned = {log.format.owns(log.path).absolute() for log in logs if log.format.owns}
    once = {log.path.resolve(): log for log in logs}.values()
    kept = [x for x in once if x.format.owns or owned.isdisjoint(x.path.absolute().parents)]
    return sorted(kept, key=lambda log: (FORMATS.index(log.format), natural(str(log.path))))


def _whole_runs(parts: list[LoggedRun]) -> tuple[list[LoggedRun], list[LoggedRun]]:
    """The runs that have a metric and those that have none, with the files of each joined.

    Where two formats have one metric, the first one's counts.
    """
    runs: dict[object, LoggedRun] = {}
    firsts: dict[object, LoggedRun] = {}  # the part that first gave each metric of each run
    for part in parts:
        place = Path(os.path.abspath(part.place))
        if place.name.lower() in _INNER:
            place = place.parent
        key = (place, *part.keys.items())
        run = runs.setdefault(key, replace(part, place=place, curves={}, unreadable={}))
        run.settings |= part.settings
        run.unreadable |= part.unreadable
        for name, curve in part.curves.items():
            if (
                len(curve.steps)
                and (first := firsts.setdefault((key, name), part)).tool == part.tool
            ):
                _add(run, name, curve, part, first)
    measured = [run for run in runs.values() if any(map(columns.is_metric, run.curves))]
    empty = [run for run in runs.values() if not any(map(columns.is_metric, run.curves))]
    places = {run.place for run in measured}
    measured = [run for run in measured if not _in_checkpoint(run.place, places)]
    for run in measured:
        run.settings |= settings_in(run.place)
    return measured, [run for run in empty if not _in_checkpoint(run.place, places)]


def _add(run: LoggedRun, name: str, curve: Curve, part: LoggedRun, first: LoggedRun) -> None:
    before = run.curves.get(name)
    if before is None:
        run.curves[name] = curve
    elif part.appends or part.file == first.file or curve.steps[0] > before.steps[0]:
        run.curves[name] = before.then(curve)
    elif guess_goal(name) and not np.allclose(curve.values[-1], before.values[-1], 1e-4):
        message = f"{part.file} has another `{name}` for the same run than {first.file}"
        warn("left_out", f"{message}, which counts; put them into separate folders")


def _in_checkpoint(place: Path, places: set[Path]) -> bool:
    """Whether it lies among another run's checkpoints, which hold earlier copies of its log."""
    folders = (x for x in (place, *place.parents) if _CHECKPOINTS.fullmatch(x.name))
    return any(folder.parent in places for folder in folders)
