"""The stored handles through which a restarted command finds the jobs of the one before."""

from collections.abc import Sequence

from optbench.common.errors import logger
from optbench.launchers.interface import Handle
from optbench.store.atomic import DamagedFileError, remove
from optbench.store.records import Stored
from optbench.store.study_folder import StudyFolder


class _Jobs(Stored):
    """runs/jobs.json, which exists only while such jobs are out."""

    handles: list[Handle]


def read_handles(folder: StudyFolder) -> list[Handle]:
    try:
        stored = _Jobs.read(folder.jobs)
    except DamagedFileError:
        logger.warning("%s is damaged, so the jobs that it named are submitted again", folder.jobs)
        remove(folder.jobs)
        return []
    if stored is None:
        return []
    return stored.handles


def write_handles(folder: StudyFolder, handles: Sequence[Handle]) -> None:
    if handles:
        _Jobs(handles=list(handles)).write(folder.jobs)
    else:
        remove(folder.jobs)
