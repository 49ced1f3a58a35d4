"""What each file of a study is for. One that optbench did not write is `other`."""

import re

from optbench.errors import InputError
from optbench.store.atomic import DamagedFileError
from optbench.store.description import Index
from optbench.store.inventory import File, Inventory, files_in, sort_files
from optbench.store.lease import LOCK
from optbench.store.records import is_settled
from optbench.store.results import load_results, refuse_newer_format
from optbench.store.study_folder import SHARED_FILES, StudyFolder

_RUN = r"runs/(?P<id>[0-9a-f]{16})"
_EARLIER = r"earlier/[0-9a-f]{16}/[0-9a-f]{8}"
_RECEIVED = r"received/[0-9a-f]{8}"
_RUN_FILES = r"(?P<file>record\.json|params\.npz|checkpoint\.npz)"
_BOOKKEEPING = rf"runs/(index|costs|paces|activity)\.json|{_EARLIER}/rejected"


def runs_in_use(folder: StudyFolder) -> set[str] | None:
    """The ids of the recipe's runs, or None if an open search may yet come to any stored run."""
    refuse_newer_format(folder.path)
    try:
        index, results = Index.read(folder.index), load_results(folder.path)
    except (DamagedFileError, InputError):
        return None
    if not (index and index.study.complete and results.description.complete):
        return None
    # After `--only`, the searches of the other optimizers may still be open.
    if (results.runs.status == "unfinished").any():
        return None
    # The three shared files may have come from elsewhere since the index was written.
    return {row.run_id for row in index.plan} | set(results.runs.run_id)


def study_inventory(folder: StudyFolder, in_use: set[str] | None) -> Inventory:
    def part_of(file: File) -> str:
        name, parent = file.name, file.name.rpartition("/")[0]
        if parent == "report":  # `compare` writes there without the lock
            return "leftovers" if file.is_abandoned else "report"
        if file.is_temporary and re.fullmatch(f"|runs|{_RUN}|{_EARLIER}|{_RECEIVED}", parent):
            return "leftovers"
        if name in (*SHARED_FILES, LOCK) or re.fullmatch(_BOOKKEEPING, name):
            return "results"
        if re.fullmatch(f"{_EARLIER}/{_RUN_FILES}", name):
            return "earlier"
        if re.fullmatch(_RECEIVED, parent):
            return "received"
        if not (run := re.fullmatch(f"{_RUN}/{_RUN_FILES}", name)):
            return "other"
        if run["file"] == "checkpoint.npz":
            # A command that was killed as the run ended had no time to remove it.
            ended = is_settled(folder.run(run["id"]).record(quiet=True))
            return "leftovers" if ended else "checkpoints"
        if in_use is not None and run["id"] not in in_use:
            return "unused"
        return "weights" if run["file"] == "params.npz" else "results"

    return sort_files(folder.path, files_in(folder.path), part_of)
