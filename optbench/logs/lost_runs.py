"""Finding the runs that left no result, by their likeness to those that did.

If they were merely skipped, an optimizer would be judged by the seeds on which it survived.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from optbench.common.grouping import grouped
from optbench.logs import names
from optbench.logs.formats import algoperf
from optbench.logs.logged_run import LoggedRun
from optbench.logs.settings_files import settings_in

Shape = tuple[str, ...]
_VARYING = re.compile(r"[0-9a-f]{8}[0-9a-f-]*|\d+")
_WORD_OR_NUMBER = re.compile(r"[^\W_]+|#")


def lost_runs(
    measured: Sequence[LoggedRun], empty: Sequence[LoggedRun], unread: Iterable[Path]
) -> list[LoggedRun]:
    """`empty` are runs that a log lists without a metric. `unread` are files that gave no run."""
    files = [Path(os.path.abspath(path)) for path in unread]
    listed = [run for run in empty if _is_listed_like_a_run(run, measured)]
    places = {run.place for run in measured}
    above_measured = _folders_above(places)
    found = {(run.place, *run.keys.items()): run for run in listed}
    for run in (*_by_files(measured, files), *_by_folders(measured, files)):
        if run.place in above_measured or not places.isdisjoint((run.place, *run.place.parents)):
            continue
        if run.tool == algoperf.FORMAT.tool:
            run.keys = algoperf.keys_of(run.place)
        found.setdefault((run.place, *run.keys.items()), run)
    above_lost = _folders_above(run.place for run in found.values())
    innermost = [run for run in found.values() if run.place not in above_lost]
    for run in innermost:
        run.curves = {}
        run.settings |= settings_in(run.place)
    return innermost


def _folders_above(paths: Iterable[Path]) -> set[Path]:
    folders: set[Path] = set()
    for path in paths:
        folders.update(path.parents)
    return folders


def lost_seeds_of_tables(stated: Sequence[LoggedRun], unread: Iterable[Path]) -> list[LoggedRun]:
    """A run for each unread file that is named like the tables of one optimizer's other seeds."""
    gists = {file: names.gist(file.as_posix()) for file in {run.file for run in stated}}
    suffixes = {file.suffix for file in gists}
    candidates = [path for path in unread if path.suffix in suffixes]
    if not candidates:
        return []
    taken = {frozenset(run.keys.items()) for run in stated}
    lost = []
    for path in candidates:
        seed = names.seed_in(path.as_posix())
        gist = names.gist(path.as_posix())
        if seed is None or gist not in gists.values():
            continue
        twins = [run for run in stated if gists[run.file] == gist]
        if len({run.keys["optimizer"] for run in twins}) > 1:
            continue
        for twin, *_ in grouped(twins, lambda run: (run.keys["workload"], run.keys["phase"])):
            keys = twin.keys | {"seed": seed}
            if frozenset(keys.items()) not in taken:
                taken.add(frozenset(keys.items()))
                lost.append(replace(twin, keys=keys, curves={}, row_steps=np.empty(0), status=None))
    return lost


def _shape(path: Path) -> Shape:
    """A path without the numbers and ids in which one run differs from the next."""
    if "tfevents" in path.name:
        name = "tfevents"
    else:
        name = path.name
    return tuple(_VARYING.sub("#", part) for part in (*path.parent.parts, name))


def _is_listed_like_a_run(run: LoggedRun, measured: Sequence[LoggedRun]) -> bool:
    """A tracker also lists runs that train nothing, such as the parent of a sweep."""
    for other in measured:
        if other.tool != run.tool or run.place.parent.parent not in other.place.parents:
            continue
        if run.finished is False:
            return True
        same_settings = run.settings.keys() == other.settings.keys()
        if same_settings and (run.settings or run.file == other.file):
            return True
    return False


class _Likeness:
    """Looks up the run whose path differs from a given one in its numbers, and one part at most."""

    def __init__(self, runs: Iterable[tuple[Path, LoggedRun]]) -> None:
        self.same = {_shape(path): run for path, run in runs}
        self.near: dict[tuple[int, Shape], list[Shape]] = defaultdict(list)
        for own in self.same:
            for i in range(len(own)):
                self.near[i, own[:i] + own[i + 1 :]].append(own)

    def twin(self, path: Path) -> LoggedRun | None:
        return self.same.get(_shape(path))

    def sibling(self, path: Path, free: Collection[int] = ()) -> LoggedRun | None:
        """The part that differs must name a run, unless its index is `free`."""
        own = _shape(path)
        for i, part in enumerate(path.parts):
            for other in self.near.get((i, own[:i] + own[i + 1 :]), ()):
                if i in free or _names_another_run(part, other[i]):
                    return self.same[other]
        return None


def _names_another_run(part: str, other: str) -> bool:
    """True of `lion` beside `adamw`, and not of `adamw_predictions.csv` beside `adamw.csv`."""
    own = _WORD_OR_NUMBER.findall(_VARYING.sub("#", part))
    theirs = _WORD_OR_NUMBER.findall(other)
    if len(own) != len(theirs):
        return False
    differing = [word for word, their in zip(own, theirs, strict=True) if word != their]
    return len(differing) == 1 and bool(names.optimizers_in(differing[0]))


def _by_files(measured: Sequence[LoggedRun], files: list[Path]) -> Iterator[LoggedRun]:
    """A file that is named like the other runs' logs."""
    likeness = _Likeness((Path(os.path.abspath(run.file)), run) for run in measured)
    suffixes = {run.file.suffix for run in measured}
    for path in files:
        if path.is_dir() or (path.suffix not in suffixes and "tfevents" not in path.name):
            continue
        model = likeness.twin(path) or likeness.sibling(path, free=[len(path.parts) - 2])
        if model is None:
            continue
        folders = Path(os.path.abspath(model.file)).parents
        if model.place in folders:
            place = path.parents[folders.index(model.place)]
        else:
            place = path.with_suffix("")
        yield LoggedRun(place, {}, in_epochs=model.in_epochs, file=path, tool=model.tool)


def _by_folders(measured: Sequence[LoggedRun], files: list[Path]) -> Iterator[LoggedRun]:
    """A folder that has settings like the other runs', or is named like theirs after a seed."""
    known = [(run.place, run) for run in measured if run.place.is_dir()]
    for run in measured:
        known += [(folder, run) for folder in run.place.parents if names.seed_in(folder.name)]
    likeness = _Likeness(known)
    folders = _folders_above(files) | {path for path in files if path.is_dir()}
    for folder in sorted(folders - {folder for folder, _ in known}):
        twin = likeness.twin(folder)
        model = twin or likeness.sibling(folder, free=[len(folder.parts) - 1])
        if model is None:
            continue
        seeded = twin is not None and names.seed_in(folder.name) is not None
        if seeded or _has_settings_like(folder, model):
            yield LoggedRun(folder, {}, in_epochs=model.in_epochs, file=folder, tool=model.tool)


def _has_settings_like(folder: Path, model: LoggedRun) -> bool:
    own = settings_in(folder).keys()
    if not own and not model.settings:  # Lightning writes hparams.yaml even if it has none
        return (folder / "hparams.yaml").is_file() and (model.place / "hparams.yaml").is_file()
    shared = own & model.settings.keys()
    return len(shared) > len(own | model.settings.keys()) / 2
