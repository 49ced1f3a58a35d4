"""Starting the launcher that the options ask for."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from optbench.backends.control import Control
from optbench.backends.interface import Backend
from optbench.backends.options import Options
from optbench.launchers import ray_cluster
from optbench.launchers.hosts import HostsLauncher
from optbench.launchers.interface import Launcher
from optbench.launchers.local import LocalLauncher
from optbench.store.study_folder import StudyFolder


@contextlib.contextmanager
def launching(
    backend: Backend, options: Options, folder: StudyFolder, control: Control
) -> Iterator[Callable[[], Launcher]]:
    """Yield a function that returns the launcher, and starts it at the first call.

    A study with nothing to do never calls it, and so starts neither devices nor a cluster. Enter
    this before any plug-in is imported, since one may take an accelerator that a worker needs.
    """
    with contextlib.ExitStack() as held:
        users_own: dict[str, str | None] = {}
        if options.executor == "ray":
            users_own = held.enter_context(ray_cluster.environment(backend.leave_accelerators()))

        @functools.cache
        def launcher() -> Launcher:
            if options.executor == "ray":
                held.enter_context(ray_cluster.connect(options.ray_address, users_own))
                # Only now: Ray reads the settings that keep it on loopback when it is imported.
                from optbench.launchers.ray_launcher import RayLauncher

                return RayLauncher(backend, options, folder, control)
            worker = held.enter_context(backend.worker(options))
            if options.coordinator:
                hosts = HostsLauncher(worker, folder, control)
                return held.enter_context(contextlib.closing(hosts))
            return LocalLauncher(worker, folder, control)

        yield launcher
