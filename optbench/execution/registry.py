"""Starting the executor that the options ask for."""

import contextlib
from collections.abc import Iterator

from optbench.data.load import Datasets
from optbench.devices.compile_cache import repairing_cache
from optbench.devices.options import Options
from optbench.devices.startup import Devices
from optbench.execution import ray_cluster
from optbench.execution.executor import Executor
from optbench.execution.hosts import HostsExecutor
from optbench.execution.local import LocalExecutor
from optbench.store.study_folder import StudyFolder
from optbench.training.compiler import Compiler
from optbench.training.control import Control


@contextlib.contextmanager
def make_executor(
    options: Options, datasets: Datasets, folder: StudyFolder, control: Control
) -> Iterator[Executor]:
    shared = Compiler(datasets), folder, control
    if options.executor == "ray":
        with ray_cluster.connect(options.ray_address):
            # Only now: Ray reads the settings that keep it on loopback when it is imported.
            from optbench.execution.ray_executor import RayExecutor

            yield RayExecutor(*shared, options)
    elif options.coordinator:
        with (
            repairing_cache(),
            contextlib.closing(HostsExecutor(*shared, Devices.start(options))) as hosts,
        ):
            yield hosts
    else:
        with repairing_cache():
            yield LocalExecutor(*shared, Devices.start(options))
