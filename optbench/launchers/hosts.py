"""A study over several hosts: the first leads it, and the others repeat each of its calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from optbench.backends.control import StoppedError
from optbench.backends.jax.devices.hosts import broadcast
from optbench.backends.jax.stacking import Job
from optbench.backends.jax.training import loop, memory, timing
from optbench.launchers.local import LocalExecutor
from optbench.store.spec import RunSpec


class HostsExecutor(LocalExecutor):
    def _spread(
        self, work: Callable[[Any, int], Iterable[Any]], items: Sequence[Any], lanes: int
    ) -> Iterator[Any]:
        """The first host announces each piece of work before it begins it."""
        # One thread, so that the hosts' collective calls keep one order.
        for item in items:
            if isinstance(item, RunSpec):
                broadcast({"fit": [item.model_dump()]})
            elif isinstance(item, Job):
                broadcast({"train": [spec.model_dump() for spec in item.specs]})
            else:
                broadcast({"time": [spec.model_dump() for spec in item]})
            yield from list(work(item, 0))

    def close(self) -> None:
        if self._devices.leads:
            broadcast({})

    def follow(self) -> bool:
        """The other hosts repeat its calls until it closes. They read and write no results."""
        if self._devices.leads:
            return False
        with self._control.stopping_on_signals():
            while call := broadcast(None):
                ((kind, given),) = call.items()
                specs = [RunSpec.model_validate(spec) for spec in given]
                placement = self._devices.placement(specs[0].task.train, 1)
                try:
                    if kind == "fit":
                        memory.survey(self.compiler, specs[0], placement, 1)
                    elif kind == "train":
                        list(loop.train(specs, 1, self.compiler, placement, None, self._control))
                    else:
                        timing.step_seconds(specs, self.compiler, placement, self._control)
                except StoppedError:
                    self._control.stopping = True
        if self._control.stopping:
            raise StoppedError
        return True
