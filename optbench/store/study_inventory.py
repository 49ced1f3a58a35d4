"""What each file of a study is for. One that optbench did not write is `other`."""

import contextlib
import re
from functools import partial
from typing import NamedTuple

from optbench.common.errors import InputError
from optbench.common.phrases import count, some
from optbench.store.atomic import DamagedFileError
from optbench.store.description import Index, StudyDescription
from optbench.store.discovery import studies_below
from optbench.store.inventory import File, Inventory, files_in, sort_files
from optbench.store.lease import LOCK
from optbench.store.location import Location
from optbench.store.records import is_settled
from optbench.store.results import load_results, refuse_newer_format
from optbench.store.study_folder import SHARED_FILES, StudyFolder

_RUN = r"runs/(?P<id>[0-9a-f]{16})"
_EARLIER = r"earlier/[0-9a-f]{16}/[0-9a-f]{8}"
_RECEIVED = r"received/[0-9a-f]{8}"
_RUN_FILES = r"(?P<file>record\.json|params\.npz|checkpoint\.npz)"
_BOOKKEEPING = rf"runs/(origin|index|costs|paces|activity|jobs)\.json|{_EARLIER}/rejected"


class Needs(NamedTuple):
    """The runs that a study's recipe asks for. An unfinished study may yet come to any."""

    runs: set[str]
    unfinished: str | None = None  # why it is


def needs_of(folder: StudyFolder) -> Needs:
    refuse_newer_format(folder.path)
    try:
        index = Index.read(folder.index)
        results = load_results(folder.path)
    except (DamagedFileError, InputError):
        return Needs(set(), "its plan is missing or damaged")
    if index is None:
        return Needs(set(), "its plan is missing or damaged")
    # The three shared files may have come from elsewhere since the index was written.
    runs = {row.run_id for row in index.plan} | set(results.runs.run_id)
    if not (index.study.complete and results.description.complete):
        return Needs(runs, "its last command did not reach its end")
    failed = int((results.runs.status == "failed").sum())
    if failed:
        return Needs(runs, f"{count(failed, 'run')} failed")
    waiting = set(results.runs.optimizer[results.runs.status == "unfinished"])
    waiting |= _not_begun(index.study) | _not_begun(results.description)
    if waiting:
        return Needs(runs, f"runs of {some(sorted(waiting))} are still to be trained")
    return Needs(runs)


def _not_begun(study: StudyDescription) -> set[str]:
    """The optimizers that the recipe names and the plan lacks, as after `--only`."""
    labels = set()
    tuned_on = study.recipe.get("tune", {}).get("workload")
    for name, stated in study.recipe.get("workloads", {study.name: study.recipe}).items():
        planned = {}
        if name in study.workloads:
            planned = study.workloads[name].optimizers
        # Where its search is on another workload, that one says whether there is more to come.
        searched = {}
        if tuned_on in study.workloads:
            searched = study.workloads[tuned_on].optimizers
        for label in stated.get("optimizers", {}):
            waits_for_search = label in searched and bool(searched[label].space)
            if label not in planned and not waits_for_search:
                labels.add(label)
    return labels


def unfinished_successor(folder: StudyFolder) -> Location | None:
    """An unfinished study beside this one whose `init_from` has this one's name."""
    for path in studies_below(folder.path.parent):
        with contextlib.suppress(DamagedFileError, InputError):
            other = StudyFolder(path)
            index = Index.read(other.index)
            if index is None or path == folder.path:
                continue
            if folder.path.resolve().name in _sources(index.study) and needs_of(other).unfinished:
                return path
    return None


def _sources(study: StudyDescription) -> set[str]:
    """The last part of each `init_from`, since a study stores no whole path."""
    workloads = study.recipe.get("workloads", {study.name: study.recipe}).values()
    starts = [workload["init_from"] for workload in workloads if "init_from" in workload]
    return {start["path"].rstrip("/").rpartition("/")[2] for start in starts}


def study_inventory(folder: StudyFolder, needs: Needs) -> Inventory:
    return sort_files(folder.path, files_in(folder.path), partial(_part_of, folder, needs))


def _part_of(folder: StudyFolder, needs: Needs, file: File) -> str:
    """The part of the study that a file belongs to, as a key of `cleaning.PARTS`."""
    name = file.name
    parent = name.rpartition("/")[0]
    if parent == "report":  # `compare` writes there without the lock
        if file.is_abandoned:
            return "leftovers"
        return "report"
    if file.is_temporary and re.fullmatch(f"|runs|{_RUN}|{_EARLIER}|{_RECEIVED}", parent):
        return "leftovers"
    if name in (*SHARED_FILES, LOCK) or re.fullmatch(_BOOKKEEPING, name):
        return "results"
    if re.fullmatch(f"{_EARLIER}/{_RUN_FILES}", name):
        # After a `--rerun` that failed these are the only results, and a search may want one.
        if needs.unfinished:
            return "results"
        return "earlier"
    if re.fullmatch(_RECEIVED, parent):
        return "received"
    run = re.fullmatch(f"{_RUN}/{_RUN_FILES}", name)
    if not run:
        return "other"
    if run["file"] == "checkpoint.npz":
        # A command that was killed as the run ended had no time to remove it.
        if is_settled(folder.run(run["id"]).record(quiet=True)):
            return "leftovers"
        return "checkpoints"
    if not needs.unfinished and run["id"] not in needs.runs:
        return "unused"
    if run["file"] == "params.npz":
        return "weights"
    return "results"
