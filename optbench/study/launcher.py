"""Starting the executor that the options ask for. JAX is imported only once there is work."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from optbench.data.load import Datasets
from optbench.recipe.schema import Train
from optbench.store.run_folder import Record
from optbench.store.study_folder import StudyFolder
from optbench.study.identity import located
from optbench.study.plan import Plan, count_runs
from optbench.training.job import Control, Job
from optbench.training.options import Options

if TYPE_CHECKING:
    from optbench.training.devices import Devices
    from optbench.training.trainer import Trainer

logger = logging.getLogger("optbench")


class Executor(Protocol):
    """`runs` is always the size of the whole phase, which decides the placement."""

    def check(self, train: Train, runs: int) -> None:
        """Raise `InputError` if this workload's batches do not fit the devices."""

    def train(self, jobs: Sequence[Job], runs: int) -> Iterator[tuple[Job, Record]]:
        """Run or resume each job, and yield it with its record as it ends."""

    def time(self, jobs: Sequence[Job], runs: int) -> tuple[list[float], str]:
        """Seconds per step for jobs of one workload, and the hardware that gave them."""


@dataclass
class Launcher:
    stack: contextlib.ExitStack  # releases what the executor holds
    plan: Plan
    labels: Collection[str]
    datasets: Datasets
    options: Options
    folder: StudyFolder
    control: Control
    _executor: Executor | None = field(default=None, init=False)

    @cached_property
    def trainer(self) -> "Trainer":
        from optbench.training.trainer import Trainer

        return Trainer(self.datasets)

    @cached_property
    def _devices(self) -> "Devices":
        from optbench.training.devices import Devices

        return Devices(self.options)

    def join_hosts(self) -> bool:
        """Meet the other hosts, and say whether this one leads."""
        from optbench.study import hosts

        if self._devices.leads:
            self.stack.callback(hosts.dismiss)
        return self._devices.leads

    def follow(self) -> None:
        from optbench.study import hosts

        hosts.follow(self.trainer, self._devices, self.control)

    def start(self) -> Executor:
        """Check the recipe against the models and the devices, and make the executor, once."""
        if self._executor is None:
            from optbench.study.preflight import check_settings

            executor = self._make()
            check_settings(self.plan, self.trainer, self.labels)
            for workload in self.plan.recipe.workloads.values():
                with located(workload, "train", "batch_size"):
                    for runs in filter(None, count_runs(self.plan.recipe)):
                        executor.check(workload.train, runs)
            logger.info("Training %s on %s", self.plan.recipe.name, executor)
            self._executor = executor
        return self._executor

    def _make(self) -> Executor:
        if self.options.executor == "ray":
            from optbench.study.ray_cluster import connect

            self.stack.enter_context(connect(self.options.ray_address))
            # Only now: Ray reads the settings that keep it on loopback when it is imported.
            from optbench.study.ray_executor import RayExecutor

            return RayExecutor(self.options, self.folder, self.control)
        from optbench.study.hosts import Leader
        from optbench.study.local import LocalExecutor

        kind = Leader if self.options.coordinator else LocalExecutor
        return kind(self.trainer, self._devices, self.folder, self.control)
