"""What runs on a Ray worker: the same "run or resume" as on one machine."""

import contextlib
import logging
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from optbench.cache import cache_folder
from optbench.data.load import Datasets
from optbench.errors import InputError, OptbenchError
from optbench.recipe import plugin_sources
from optbench.store.atomic import write_bytes
from optbench.store.run_folder import Record, is_settled
from optbench.store.study_folder import StudyFolder
from optbench.training.job import Control, Job, StoppedError
from optbench.training.options import Options

if TYPE_CHECKING:
    from optbench.training.placement import Placement
    from optbench.training.trainer import Trainer


@dataclass(frozen=True)
class Order:
    """Jobs of one workload, with all that a worker needs to run them."""

    jobs: list[Job]
    plugin_files: dict[
        str, tuple[str, dict[str, plugin_sources.Source]]
    ]  # by type: identity and sources
    folder: Path
    options: Options
    board: Any
    environment: dict[str, str]


class Board:
    """An actor through which workers report progress and learn that the study is stopping."""

    def __init__(self) -> None:
        self._news: list[tuple[str, Any]] = []
        self._stopping = False

    def post(self, kind: str, item: Any) -> bool:
        self._news.append((kind, item))
        return self._stopping

    def collect(self, stopping: bool) -> list[tuple[str, Any]]:
        news, self._news, self._stopping = self._news, [], stopping
        return news


class _Reporter(Control, logging.Handler):
    def __init__(self, order: Order) -> None:
        Control.__init__(self, order.options.checkpoint_seconds)
        logging.Handler.__init__(self, logging.WARNING)
        self._board = order.board
        logging.getLogger("optbench").handlers = [self]

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        self.stopping = ray.get(self._board.post.remote("progress", (run_id, step, loss)))

    def emit(self, record: logging.LogRecord) -> None:
        self._board.post.remote("warning", record.getMessage())


def _local_type(kind: str, identity: str, files: dict[str, plugin_sources.Source]) -> str:
    """The plug-in where it is, if this machine has the same one; else the shipped copy."""
    with contextlib.suppress(InputError):
        if plugin_sources.identity(kind) == identity:
            return kind
    folder = cache_folder("plugins") / identity.partition(":")[0][:16]
    for name, source in files.items():
        write_bytes(folder / name, source.text)
    module, _, function = kind.rpartition(":")
    if module.endswith(".py"):
        return f"{folder / next(iter(files))}:{function}"
    sys.path.insert(0, str(folder))
    return kind


def _localised(job: Job, order: Order) -> Job:
    settings = job.model_dump()
    for part in (settings["optimizer"], *(settings["task"][k] for k in ("data", "model", "loss"))):
        if part["type"] in order.plugin_files:
            part["type"] = _local_type(part["type"], *order.plugin_files[part["type"]])
    return Job.model_validate(settings)


@cache
def _workshop(options: Options) -> tuple["Trainer", Any]:
    """Kept for the worker's life, so that its later runs compile nothing."""
    from optbench.training.devices import Devices
    from optbench.training.trainer import Trainer

    return Trainer(Datasets()), Devices(options)


def _prepare(order: Order) -> tuple["Trainer", "Placement", list[Job]]:
    if not StudyFolder(order.folder).index.exists():
        hint = "give --results a folder that every machine mounts at the same path"
        raise OptbenchError("a worker cannot see the results folder", hint, str(order.folder))
    os.environ.update(order.environment)
    trainer, devices = _workshop(order.options)
    jobs = [_localised(job, order) for job in order.jobs]
    return trainer, devices.placement(jobs[0].task.train, 1), jobs


def train(order: Order) -> Record | OptbenchError | None:
    """The run's record, or the error that must stop the study, or None if it is stopping."""
    control, folder = _Reporter(order), StudyFolder(order.folder).run(order.jobs[0].run_id)
    try:
        trainer, placement, (job,) = _prepare(order)
        # A worker may have died between storing its result and returning it.
        stored = folder.record(quiet=True)
        return stored if is_settled(stored) else trainer.train(job, placement, folder, control)
    except OptbenchError as error:
        return error
    except StoppedError:
        return None


def time(order: Order) -> tuple[list[float], str]:
    from optbench.study.local import hardware

    trainer, placement, jobs = _prepare(order)
    return trainer.step_seconds(jobs, placement, _Reporter(order)), hardware(placement)
