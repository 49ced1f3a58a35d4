"""Finding the logs among a user's files, and reading each in its format."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from optbench.cautions import caution
from optbench.errors import InputError
from optbench.phrases import natural, some
from optbench.sources import columns
from optbench.sources.formats import csv_table, parquet_table
from optbench.sources.formats.interface import Format, LogFile, LoggedRun
from optbench.sources.formats.registry import FORMATS
from optbench.sources.settings import read_settings, settings_files

_NOT_LOGS = {"__pycache__", "__MACOSX", "node_modules", "site-packages"}
# A study and a report have tables that would read as logs.
_OURS = ("study.json", ".manifest.json", "runs/index.json")
# A folder of one of these names inside a run's folder is part of that run.
_INNER = {"tb", "tensorboard", "tb_logs", "events", "summaries", "logs", "log", "csv", "vis_data"}


@dataclass
class Found:
    """`tables` are the files that have our own columns. The other logs have become `runs`."""

    tables: list[Path] = field(default_factory=list)
    runs: list[LoggedRun] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # of the runs' columns, before any renaming


def find_logs(sources: Sequence[Path], rename: Mapping[str, str]) -> Found:
    """A file that is named must be read. One in a folder is left out, by name, if it cannot be."""
    found, faults, places = Found(), [], set[Path]()
    logs: list[tuple[Format, Path, bool]] = []
    for source in sources:
        tables, before = [], len(logs)
        for path in _files(source) if source.is_dir() else [source]:
            file = LogFile(path, rename, found.names)
            try:
                format = _format(file) if path.is_file() else None
                if _is_table(file, format) or (path is source and _for_a_table(file, format)):
                    tables.append(path)
                elif format:
                    logs.append((format, path, path is source))
            except InputError as error:
                faults.append(_tolerated(error, path is source))
        if 0 < len(tables) < sum(bool(format.tool) for format, _, _ in logs[before:]):
            message = f"{some([str(x) for x in tables])} may repeat the logs in {source}"
            caution("left_out", f"{message}, and is left out; name it to include it")
        else:
            found.tables += tables
    for format, path, named in _without_copies(logs):
        if not format.tool and not named and places.intersection(path.absolute().parents):
            continue  # what a run printed, beside the log that was read
        try:
            runs = list(format.read(LogFile(path, rename, found.names)))
        except InputError as error:
            faults.append(_tolerated(error, named))
            continue
        for run in runs:
            run.file, run.tool = path, format.tool
        found.runs += runs
        places |= {run.place.absolute() for run in runs}
    found.runs = _whole_runs(found.runs)
    read = [*found.tables, *(run.file for run in found.runs)]
    if faults and not read:
        raise faults[0]
    for source in sources:
        if (
            source not in read
            and not _holds(source, read, faults)
            and (source.is_dir() or not read)
        ):
            raise InputError(
                "no study here, and no log with a metric" if source.is_dir() else "has no metric",
                "name a study's folder, or the logs of a tool that docs/logs.md lists",
                str(source),
            )
    _name_faults(faults)
    return found


def _holds(folder: Path, read: list[Path], faults: list[InputError]) -> bool:
    paths = [*read, *(Path(str(error.where)) for error in faults)]
    return any(
        path.resolve().is_relative_to(folder.resolve()) or path.is_relative_to(folder)
        for path in paths
    )


def _tolerated(error: InputError, named: bool) -> InputError:
    if named:
        raise error
    return error


def _name_faults(faults: list[InputError]) -> None:
    places = defaultdict(list)
    for error in faults:
        places[error.message, error.hint].append(str(error.where))
    for (message, hint), where in places.items():
        caution("left_out", f"Left out {some(where)}: {message}; {hint}")


def _files(folder: Path) -> Iterator[Path]:
    """Every file once. Links come last, so that a run is not named after `latest`."""
    waiting, seen = [folder], set()
    while waiting:
        for root, folders, names in os.walk(waiting.pop(0), onerror=_unlisted):
            here = Path(root)
            if (real := here.resolve()) in seen or any((here / x).exists() for x in _OURS):
                folders.clear()
                continue
            seen.add(real)
            visible = (x for x in folders if not x.startswith(".") and x not in _NOT_LOGS)
            folders[:] = sorted(visible, key=natural)
            waiting += [here / name for name in folders if (here / name).is_symlink()]
            for name in sorted(names, key=natural):
                path = here / name
                if not name.startswith((".", "~$")) and not _is_link_within(path, folder):
                    yield path


def _is_link_within(path: Path, folder: Path) -> bool:
    return path.is_symlink() and Path(os.path.realpath(path)).is_relative_to(folder.resolve())


def _unlisted(error: OSError) -> None:
    caution("left_out", f"Left out {error.filename}: cannot be read: {error.strerror}")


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
    header = csv_table.header_of(file) if format is csv_table.FORMAT else None
    return bool(header and "optimizer" in map(file.ours, header.cells))


def _without_copies(logs: list[tuple[Format, Path, bool]]) -> list[tuple[Format, Path, bool]]:
    """Each file once, the best format first, and none that lies in another format's run."""
    owners = {format.owns(path).absolute(): format for format, path, _ in logs if format.owns}
    once = {path.resolve(): (format, path, named) for format, path, named in logs}
    kept = [
        (format, path, named)
        for format, path, named in once.values()
        if format.owns or not any(folder in owners for folder in path.absolute().parents)
    ]
    return sorted(kept, key=lambda log: (FORMATS.index(log[0]), natural(str(log[1]))))


def _whole_runs(parts: list[LoggedRun]) -> list[LoggedRun]:
    """Join the files of each run. Where two formats have one metric, the first one's counts."""
    runs: dict[object, LoggedRun] = {}
    sources: dict[object, object] = {}
    for part in parts:
        part.place = Path(os.path.abspath(part.place))
        if part.place.name.lower() in _INNER:
            part.place = part.place.parent
        key = (part.place, *part.keys.items())
        run = runs.setdefault(
            key, LoggedRun(part.place, {}, part.keys, file=part.file, tool=part.tool)
        )
        run.settings |= part.settings
        run.unreadable |= part.unreadable
        # Only TensorBoard goes on in a new file. Two tables in a folder say the same twice.
        source = part.tool if part.tool == "TensorBoard" else part.file
        for name, curve in part.curves.items():
            if len(curve.steps) and sources.setdefault((key, name), source) == source:
                run.curves[name] = run.curves[name].then(curve) if name in run.curves else curve
    measured = [run for run in runs.values() if any(map(columns.is_metric, run.curves))]
    for run in measured:
        for path in settings_files(run.place):
            run.settings |= read_settings(path)
    return measured
