"""What a study asks of a launcher. A backend says what a run is, and a launcher where it goes."""

import abc
import uuid
from collections.abc import Collection, Container
from typing import Any, NamedTuple

from optbench.backends.jobs import Job, Resources
from optbench.recipe.schema import Train
from optbench.store.records import Record


class Handle(NamedTuple):
    """The name of a submitted job. It holds only text, so that it can be stored as JSON."""

    launcher: str
    id: str
    run_ids: tuple[str, ...]


class RunEnded(NamedTuple):
    """One of a training job's runs has stored its record."""

    handle: Handle
    run_id: str
    record: Record


class JobEnded(NamedTuple):
    """A job is over. It has the worker's answer, or the error that the worker raised."""

    handle: Handle
    answer: Any = None
    error: BaseException | None = None


class JobLost(NamedTuple):
    """A job is gone without an answer, or this launcher has never heard of it."""

    handle: Handle
    reason: str = "the command that submitted it has ended"


Event = RunEnded | JobEnded | JobLost


class Launcher(abc.ABC):
    """Takes jobs to workers. Only the study's own thread calls it."""

    name: str
    # If so, a study stores the handles, and its next command polls them instead of submitting.
    jobs_outlive_command = False

    @abc.abstractmethod
    def resources(self, phase_size: int) -> Resources:
        """What a phase of so many runs can use at present."""

    @abc.abstractmethod
    def submit(self, job: Job) -> Handle:
        """Queue a job and return at once. Jobs begin in the order in which they came."""

    @abc.abstractmethod
    def poll(self, handles: Collection[Handle]) -> list[Event]:
        """What has happened to these jobs since the last call. It waits a moment for news.

        Each job's last event is `JobEnded` or `JobLost`. A handle may be an earlier command's,
        even one of another launcher.
        """

    @abc.abstractmethod
    def cancel(self, handles: Collection[Handle]) -> None:
        """Drop the jobs that have not begun, and return once the others have saved."""

    def check_batches(self, train: Train, phase_size: int) -> None:  # noqa: B027
        """Raise `InputError` if it is known already that a workload's batches do not divide."""

    def follow(self) -> bool:
        """If another process leads the study, take part in its jobs, and then return True."""
        return False

    def new_handle(self, job: Job) -> Handle:
        run_ids = tuple(spec.run_id for spec in job.specs)
        return Handle(self.name, uuid.uuid4().hex, run_ids)


def lost_jobs(handles: Collection[Handle], known: Container[Handle]) -> list[Event]:
    """An event for each handle that a launcher does not know."""
    return [JobLost(handle) for handle in handles if handle not in known]
