"""Carrying out jobs on the devices of this process."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from optbench.backends.control import Control
from optbench.backends.jax.devices import hosts
from optbench.backends.jax.devices.compile_cache import repairing_cache
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.training import loop, memory, timing
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jobs import Job, Resources, Timing, Worker
from optbench.backends.options import Options
from optbench.backends.running import trying
from optbench.common.errors import OptbenchError, TooLargeError
from optbench.recipe.schema import Train
from optbench.store.records import Record
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder


@contextlib.contextmanager
def started_worker(options: Options, compiler: Compiler) -> Iterator[Worker]:
    """Start the devices that the options ask for."""
    with repairing_cache():
        devices = Devices.start(options)
        promised = options.ray_resource in ("gpu", "tpu")
        if promised and devices.on_cpu and os.environ.get("JAX_PLATFORMS") != "cpu":
            raise OptbenchError(
                f"Ray gave a worker a {options.ray_resource.upper()} that its JAX cannot use",
                "run `optbench doctor` on that machine, or add `--ray-resource cpu`",
            )
        yield JaxWorker(devices, compiler)


class JaxWorker(Worker):
    def __init__(self, devices: Devices, compiler: Compiler) -> None:
        self.leads = devices.leads
        self._devices = devices
        self._compiler = compiler
        self._splitting = threading.Lock()

    def resources(self, phase_size: int) -> Resources:
        return self._devices.resources(phase_size)

    def check_batches(self, train: Train, phase_size: int) -> None:
        self._devices.placement(train, phase_size)

    def broadcast(self, value: Any) -> Any:
        return hosts.broadcast(value)

    def train(
        self, job: Job, lane: int, folder: StudyFolder | None, control: Control
    ) -> Iterator[tuple[RunSpec, Record]]:
        placement = self._placement(job, lane)
        return loop.train(job.specs, job.width, self._compiler, placement, folder, control)

    def time(self, job: Job, lane: int, control: Control) -> Timing:
        placement = self._placement(job, lane)
        if job.kind == "try":
            return timing.step_seconds(job.specs, self._compiler, placement, control)
        charged = job.kind == "charge"
        return timing.with_yardsticks(job.specs, self._compiler, placement, control, charged)

    def stack_size(self, job: Job) -> int | TooLargeError:
        (spec,) = job.specs
        with trying(spec):
            asked = self._devices.options.stack
            size = memory.survey(self._compiler, spec, self._placement(job, 0), asked)
        if job.kind == "fit" and isinstance(size, TooLargeError):
            with self._splitting:
                self._devices.split_instead(job.phase_size)
        return size

    def _placement(self, job: Job, lane: int) -> Placement:
        return self._devices.placement(job.specs[0].task.train, job.phase_size, lane)
