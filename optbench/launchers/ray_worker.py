"""What runs on a Ray worker: the same "run or resume" as on one machine."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ray

from optbench.backends.control import Control, StoppedError
from optbench.backends.jax.devices import numerics
from optbench.backends.jax.devices.compile_cache import repairing_cache
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.training import loop, memory, timing
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.options import Options
from optbench.backends.running import Work
from optbench.common.environment import cache_folder
from optbench.common.errors import OptbenchError, logger
from optbench.data.load import Datasets
from optbench.recipe import plugin_sources, plugins
from optbench.store.atomic import write_bytes
from optbench.store.location import Location
from optbench.store.records import Record, is_settled
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder


@dataclass(frozen=True)
class Shipment:
    """What a worker needs beside the runs' specs."""

    command: str  # differs between the studies that one worker may serve
    plugin_files: dict[str, dict[str, plugin_sources.Source]]  # by type
    folder: Location
    options: Options
    board: Any
    environment: dict[str, str]
    settings: dict[str, Any]  # JAX's


class _Reporter(Control, logging.Handler):
    def __init__(self, shipment: Shipment) -> None:
        Control.__init__(self, shipment.options.checkpoint_seconds, self._post)
        logging.Handler.__init__(self, logging.WARNING)
        self._board = shipment.board
        logger.handlers = [self]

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


def _local_type(kind: str, files: dict[str, plugin_sources.Source]) -> str:
    """The plug-in where it is, if this machine has the same one; else the shipped copy."""
    if plugins.expect(kind, files):
        return kind
    folder = cache_folder("plugins") / plugin_sources.digest(files)[:16]
    for name, source in files.items():
        write_bytes(folder / name, source.text)
    module, _, function = kind.rpartition(":")
    if module.endswith(".py"):
        kind = f"{folder / next(iter(files))}:{function}"
    else:
        sys.path.insert(0, str(folder))
    plugins.expect(kind, {name: x._replace(path=folder / name) for name, x in files.items()})
    return kind


def _localised(spec: RunSpec, shipment: Shipment) -> RunSpec:
    settings = spec.model_dump()
    task = settings["task"]
    parts = [task["data"], task["model"], task["loss"], *task["metrics"].values()]
    for part in (settings["optimizer"], *parts):
        if part["type"] in shipment.plugin_files:
            part["type"] = _local_type(part["type"], shipment.plugin_files[part["type"]])
    return RunSpec.model_validate(settings)


@lru_cache(maxsize=1)
def _workshop(command: str, options: Options) -> tuple[Compiler, Devices]:
    """Kept while the command lasts, so that the worker's later runs compile nothing."""
    plugins.forget()
    devices = Devices.start(options)
    if devices.on_cpu and "cpu" not in (options.ray_resource, os.environ.get("JAX_PLATFORMS")):
        raise OptbenchError(
            f"Ray gave a worker a {options.ray_resource.upper()} that its JAX cannot use",
            "run `optbench doctor` on that machine, or add `--ray-resource cpu`",
        )
    return Compiler(Datasets()), devices


def _prepare(specs: list[RunSpec], shipment: Shipment) -> tuple[list[RunSpec], Compiler, Placement]:
    os.environ.update(shipment.environment)
    numerics.apply(shipment.settings)
    compiler, devices = _workshop(shipment.command, shipment.options)
    placement = devices.placement(specs[0].task.train, 1)
    return [_localised(spec, shipment) for spec in specs], compiler, placement


def survey(specs: list[RunSpec], shipment: Shipment) -> int | OptbenchError:
    """How many runs like the first may be stacked here, or why even one cannot be trained."""
    _Reporter(shipment)
    try:
        (spec,), compiler, placement = _prepare(specs, shipment)
    except OptbenchError as error:
        return error
    with repairing_cache():
        return memory.survey(compiler, spec, placement, shipment.options.stack)


def train(
    specs: list[RunSpec], shipment: Shipment, width: int
) -> dict[str, Record] | OptbenchError:
    """The records of the runs that ended, by id, or the error that must stop the study."""
    control, folder = _Reporter(shipment), StudyFolder(shipment.folder)
    try:
        ended = _ended(specs, folder)
        left = [spec for spec in specs if spec.run_id not in ended]
        if left:
            left, compiler, placement = _prepare(left, shipment)
            with repairing_cache(), contextlib.suppress(StoppedError):
                for spec, record in loop.train(left, width, compiler, placement, folder, control):
                    ended[spec.run_id] = record
    except OptbenchError as error:
        return error
    return ended


def _ended(specs: list[RunSpec], folder: StudyFolder) -> dict[str, Record]:
    """A worker may have died after storing some of its results."""
    where = str(folder.path)
    try:
        visible = folder.index.exists()
    except OptbenchError as error:
        raise OptbenchError(f"on a worker, {error.message}", error.hint, where) from None
    if not visible:
        hint = "give --results a bucket, or a folder that every machine mounts at the same path"
        raise OptbenchError("a worker cannot see the results folder", hint, where)
    stored = {spec.run_id: folder.run(spec.run_id).record(quiet=True) for spec in specs}
    return {run_id: record for run_id, record in stored.items() if record and is_settled(record)}


def time(specs: list[RunSpec], shipment: Shipment) -> timing.Timing:
    specs, compiler, placement = _prepare(specs, shipment)
    with repairing_cache():
        return timing.step_seconds(specs, compiler, placement, _Reporter(shipment))
