"""What runs on a Ray worker: one job, carried out as it would be on the driver's machine."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import ray

from optbench.backends.control import Control, StoppedError
from optbench.backends.interface import Backend
from optbench.backends.jobs import Job
from optbench.backends.options import Options
from optbench.backends.running import Work
from optbench.common.errors import OptbenchError, logger
from optbench.launchers.shipping import Files, localised
from optbench.recipe import plugins
from optbench.store.location import Location
from optbench.store.records import Record, is_settled
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder


@dataclass(frozen=True)
class Shipment:
    """What a worker needs beside the job."""

    command: str  # differs between the studies that one worker may serve
    backend: type[Backend]
    settings: dict[str, Any]  # the backend's
    plugin_files: dict[str, Files]  # by type
    folder: Location
    options: Options
    board: Any


@dataclass
class Outcome:
    """What a worker sends back."""

    records: dict[str, Record] = field(default_factory=dict)  # of the runs that ended, by id
    answer: Any = None
    error: Exception | None = None


class Board:
    """An actor through which workers report progress and learn that the study is stopping."""

    def __init__(self) -> None:
        self._news: list[tuple[str, Any]] = []
        self._stopping = False

    def post(self, kind: str, item: Any) -> bool:
        """Leave news for the driver. Returns whether the study is stopping."""
        self._news.append((kind, item))
        return self._stopping

    def collect(self, stopping: bool) -> list[tuple[str, Any]]:
        """Return the news since the last call."""
        news = self._news
        self._news = []
        self._stopping = stopping
        return news


class _Reporter(Control, logging.Handler):
    """Passes a job's progress and warnings on to the board."""

    def __init__(self, shipment: Shipment) -> None:
        Control.__init__(self, shipment.options.checkpoint_seconds, self._post)
        logging.Handler.__init__(self, logging.WARNING)
        self._board = shipment.board

    def _post(self, run_id: str, step: int, loss: float | None) -> None:
        self.stopping = ray.get(self._board.post.remote("progress", (run_id, step, loss)))

    @contextlib.contextmanager
    def saving(self, work: Work) -> Iterator[None]:
        self._board.post.remote("saving", work.name)
        try:
            yield
        finally:
            self._board.post.remote("saved", work.name)

    def emit(self, record: logging.LogRecord) -> None:
        self._board.post.remote("warning", record.getMessage())


def run(job: Job, shipment: Shipment) -> Outcome:
    """The Ray task. An error that is the user's to read is returned, and any other is raised."""
    reporter = _Reporter(shipment)
    logger.handlers = [reporter]
    folder = StudyFolder(shipment.folder)
    outcome = Outcome()

    def on_end(spec: RunSpec, record: Record) -> None:
        outcome.records[spec.run_id] = record

    try:
        if job.kind == "train":
            outcome.records = _ended_already(job, folder)
            left = [spec for spec in job.specs if spec.run_id not in outcome.records]
            job = job.model_copy(update={"specs": left})
        if job.specs:
            backend = _backend(shipment.command, shipment.backend)
            backend.take_on(shipment.settings)
            with backend.worker(shipment.options) as worker:
                # The job has these devices to itself, however many runs its phase has.
                job = localised(job, shipment.plugin_files).model_copy(update={"phase_size": 1})
                outcome.answer = worker.run(job, 0, folder, reporter, on_end)
    except (OptbenchError, StoppedError) as error:
        outcome.error = error
    return outcome


@lru_cache(maxsize=1)
def _backend(command: str, kind: type[Backend]) -> Backend:
    """Kept while the command lasts, so that the worker's later jobs compile nothing."""
    plugins.forget()
    return kind()


def _ended_already(job: Job, folder: StudyFolder) -> dict[str, Record]:
    """The records that a worker stored before it died, which Ray answers by repeating its task."""
    where = str(folder.path)
    try:
        visible = folder.index.exists()
    except OptbenchError as error:
        raise OptbenchError(f"on a worker, {error.message}", error.hint, where) from None
    if not visible:
        hint = "give --results a bucket, or a folder that every machine mounts at the same path"
        raise OptbenchError("a worker cannot see the results folder", hint, where)
    records = {}
    for spec in job.specs:
        record = folder.run(spec.run_id).record(quiet=True)
        if record and is_settled(record):
            records[spec.run_id] = record
    return records
