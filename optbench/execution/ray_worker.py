"""What runs on a Ray worker: the same "run or resume" as on one machine."""

import contextlib
import logging
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ray

from optbench.data.load import Datasets
from optbench.devices.compile_cache import repairing_cache
from optbench.devices.options import Options
from optbench.devices.placement import Placement
from optbench.devices.startup import Devices
from optbench.environment import cache_folder
from optbench.errors import InputError, OptbenchError, logger
from optbench.recipe import plugin_sources
from optbench.store.atomic import write_bytes
from optbench.store.records import Record, is_settled
from optbench.store.study_folder import StudyFolder
from optbench.training import loop, timing
from optbench.training.compiler import Compiler
from optbench.training.control import Control, StoppedError
from optbench.training.spec import RunSpec


@dataclass(frozen=True)
class Shipment:
    """What a worker needs beside the runs' specs."""

    # By type: its identity and its sources.
    plugin_files: dict[str, tuple[str, dict[str, plugin_sources.Source]]]
    folder: Path
    options: Options
    board: Any
    environment: dict[str, str]


class _Reporter(Control, logging.Handler):
    def __init__(self, shipment: Shipment) -> None:
        Control.__init__(self, shipment.options.checkpoint_seconds, self._post)
        logging.Handler.__init__(self, logging.WARNING)
        self._board = shipment.board
        logger.handlers = [self]

    def _post(self, run_id: str, step: int, loss: float | None) -> None:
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


def _localised(spec: RunSpec, shipment: Shipment) -> RunSpec:
    settings = spec.model_dump()
    for part in (settings["optimizer"], *(settings["task"][k] for k in ("data", "model", "loss"))):
        if part["type"] in shipment.plugin_files:
            part["type"] = _local_type(part["type"], *shipment.plugin_files[part["type"]])
    return RunSpec.model_validate(settings)


@cache
def _workshop(options: Options) -> tuple[Compiler, Devices]:
    """Kept for the worker's life, so that its later runs compile nothing."""
    return Compiler(Datasets()), Devices(options)


def _prepare(specs: list[RunSpec], shipment: Shipment) -> tuple[list[RunSpec], Compiler, Placement]:
    if not StudyFolder(shipment.folder).index.exists():
        hint = "give --results a folder that every machine mounts at the same path"
        raise OptbenchError("a worker cannot see the results folder", hint, str(shipment.folder))
    os.environ.update(shipment.environment)
    compiler, devices = _workshop(shipment.options)
    placement = devices.placement(specs[0].task.train, 1)
    return [_localised(spec, shipment) for spec in specs], compiler, placement


def train(specs: list[RunSpec], shipment: Shipment) -> Record | OptbenchError | None:
    """The one run's record, or the error that must stop the study, or None if it is stopping."""
    control, folder = _Reporter(shipment), StudyFolder(shipment.folder).run(specs[0].run_id)
    try:
        (spec,), compiler, placement = _prepare(specs, shipment)
        # A worker may have died between storing its result and returning it.
        if is_settled(stored := folder.record(quiet=True)):
            return stored
        with repairing_cache():
            return loop.train(spec, compiler, placement, folder, control)
    except OptbenchError as error:
        return error
    except StoppedError:
        return None


def time(specs: list[RunSpec], shipment: Shipment) -> tuple[list[float], str]:
    specs, compiler, placement = _prepare(specs, shipment)
    with repairing_cache():
        seconds = timing.step_seconds(specs, compiler, placement, _Reporter(shipment))
    return seconds, placement.hardware
