"""Starting the executor that the options ask for."""

import contextlib
from collections.abc import Iterator

from optbench.backends.control import Control
from optbench.backends.jax.devices.compile_cache import repairing_cache
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.options import Options
from optbench.launchers import ray_cluster
from optbench.launchers.executor import Executor
from optbench.launchers.hosts import HostsExecutor
from optbench.launchers.local import LocalExecutor
from optbench.store.study_folder import StudyFolder


@contextlib.contextmanager
def make_executor(
    options: Options, compiler: Compiler, folder: StudyFolder, control: Control
) -> Iterator[Executor]:
    shared = compiler, folder, control
    if options.executor == "ray":
        with ray_cluster.connect(options.ray_address):
            # Only now: Ray reads the settings that keep it on loopback when it is imported.
            from optbench.launchers.ray_executor import RayExecutor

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
