"""Reading each log among a user's files in its format, and joining the files of each run."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from optbench.common.errors import InputError
from optbench.common.grouping import grouped
from optbench.common.metrics import guess_goal
from optbench.common.phrases import natural, some
from optbench.common.warnings import warn
from optbench.logs import columns, lost_runs
from optbench.logs.folders import files_in
from optbench.logs.formats import own_table
from optbench.logs.formats.interface import Format
from optbench.logs.formats.registry import FORMATS
from optbench.logs.log_file import LogFile, ReadOptions
from optbench.logs.logged_run import Curve, LoggedRun
from optbench.logs.settings_files import settings_in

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
    stated: list[LoggedRun] = field(default_factory=list)  # runs whose logs state all their keys
    runs: list[LoggedRun] = field(default_factory=list)  # the others that have a metric
    lost: list[LoggedRun] = field(default_factory=list)  # the others that left no result
    names: set[str] = field(default_factory=set)  # of columns and settings, before any renaming
    faults: list[InputError] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)  # files that gave no result, and empty folders

    def leave_out(self, path: Path, fault: InputError) -> None:
        self.faults.append(fault)
        self.unread.append(path)


def collect(sources: Sequence[Path], options: ReadOptions) -> Collected:
    """A file that is named must be read. One in a folder is left out, by name, if it cannot be."""
    found = Collected()
    logs = []
    for source in sources:
        logs += _logs_in(source, options, found)
    tables = [log for log in logs if log.format.states_all]
    others = _without_copies([log for log in logs if not log.format.states_all])
    found.runs, empty = _whole_runs(_read_each(others, options, found))
    if not found.runs and not tables:
        if found.faults:
            raise found.faults[0]
        raise _no_logs(sources[0])
    _warn_of_faults(found.faults)
    for alike in grouped(tables, lambda log: log.format):
        files = [LogFile(log.path, options, found.names) for log in alike]
        found.stated += alike[0].format.read(*files)
    found.unread += [run.file for run in empty if run.finished is None and not run.settings]
    found.lost = lost_runs.lost_runs(found.runs, empty, found.unread)
    found.stated += lost_runs.lost_seeds_of_tables(found.stated, found.unread)
    for run in found.runs:
        found.names.update(map(columns.column_name, run.settings))
    return found


def _logs_in(source: Path, options: ReadOptions, found: Collected) -> list[_Log]:
    """The files of a source that have a format. The others go into `found.unread`."""
    if not source.is_dir():
        file = LogFile(source, options, found.names)
        return [_Log(_format_of_named(file), source, named=True)]
    logs = []
    faults_before = len(found.faults)
    for path in files_in(source):
        try:
            format = _format_of(LogFile(path, options, found.names))
        except InputError as error:
            found.leave_out(path, error)
            continue
        if format:
            logs.append(_Log(format, path, named=False))
        else:
            found.unread.append(path)
    if not logs and len(found.faults) == faults_before:
        raise _no_logs(source)
    tables = [str(log.path) for log in logs if log.format.states_all]
    others = [log for log in logs if not log.format.states_all]
    readable = [log for log in others if log.format.tool]
    if 0 < len(tables) < len(readable):
        message = f"Left out {some(tables)}, which may repeat the logs in {source}"
        warn("left_out", f"{message}; name it to include it")
        return others
    return logs


def _format_of(file: LogFile) -> Format | None:
    if not file.path.is_file():
        return None
    for format in FORMATS:
        if format.recognises(file):
            return format
    return None


def _format_of_named(file: LogFile) -> Format:
    """A pipe or an unknown file is taken for our own table, whose errors say what it lacks."""
    format = _format_of(file)
    if format and (format.tool or file.ends_in(".wandb", ".log", ".txt", ".out")):
        return format
    return own_table.FORMAT


def _no_logs(source: Path) -> InputError:
    message = "has no metric"
    if source.is_dir():
        message = "no study here, and no log with a metric"
    hint = "name a study's folder, or the logs of a tool that docs/reference/logs.md lists"
    return InputError(message, hint, str(source))


def _warn_of_faults(faults: list[InputError]) -> None:
    for alike in grouped(faults, lambda error: (error.message, error.hint)):
        places = some([str(error.where) for error in alike])
        warn("left_out", f"Left out {places}: {alike[0].message}; {alike[0].hint}")


def _without_copies(logs: list[_Log]) -> list[_Log]:
    """Each file once, the best format first, and none that lies in another format's run."""
    owned = {log.format.owns(log.path).absolute() for log in logs if log.format.owns}
    by_real_path = {log.path.resolve(): log for log in logs}
    kept = []
    for log in by_real_path.values():
        if log.format.owns or owned.isdisjoint(log.path.absolute().parents):
            kept.append(log)
    return sorted(kept, key=lambda log: (FORMATS.index(log.format), natural(str(log.path))))


def _read_each(logs: list[_Log], options: ReadOptions, found: Collected) -> list[LoggedRun]:
    """Each file's share of each run. A file that cannot be read goes into `found.faults`."""
    among = {log.path for log in logs}
    parts = []
    places: set[Path] = set()
    for format, path, named in logs:
        if not format.tool and not named and places.intersection(path.absolute().parents):
            continue  # what a run printed, beside the log that was read
        try:
            runs = list(format.read(LogFile(path, options, found.names, among)))
        except InputError as error:
            if named:
                raise
            found.leave_out(path, error)
            continue
        for run in runs:
            run.file = path
            run.tool = format.tool
            places.add(run.place.absolute())
        parts += runs
    return parts


def _whole_runs(parts: list[LoggedRun]) -> tuple[list[LoggedRun], list[LoggedRun]]:
    """The runs that have a metric and those that have none, with the files of each joined."""
    for part in parts:
        part.place = Path(os.path.abspath(part.place))
        if part.place.name.lower() in _INNER:
            part.place = part.place.parent
    measured = []
    empty = []
    for own_parts in grouped(parts, lambda part: (part.place, *part.keys.items())):
        run = _joined(own_parts)
        if any(map(columns.is_metric, run.curves)):
            measured.append(run)
        else:
            empty.append(run)
    places = {run.place for run in measured}
    measured = [run for run in measured if not _in_checkpoint(run.place, places)]
    empty = [run for run in empty if not _in_checkpoint(run.place, places)]
    for run in measured:
        run.settings |= settings_in(run.place)
    return measured, empty


def _joined(parts: list[LoggedRun]) -> LoggedRun:
    """One run from its parts. Where two formats have one metric, the first one's counts."""
    run = replace(parts[0], curves={}, unreadable={})
    first_parts: dict[str, LoggedRun] = {}  # the part that first gave each metric
    for part in parts:
        run.settings |= part.settings
        run.unreadable |= part.unreadable
        for name, curve in part.curves.items():
            if not len(curve.steps):
                continue
            first = first_parts.setdefault(name, part)
            if first.tool == part.tool:
                _add_curve(run, name, curve, part, first)
    return run


def _add_curve(run: LoggedRun, name: str, curve: Curve, part: LoggedRun, first: LoggedRun) -> None:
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
    for folder in (place, *place.parents):
        if _CHECKPOINTS.fullmatch(folder.name) and folder.parent in places:
            return True
    return False
