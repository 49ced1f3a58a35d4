"""A study over several hosts: the first leads it, and the others repeat each of its calls."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from optbench.devices.hosts import broadcast
from optbench.execution.local import LocalExecutor
from optbench.training import loop, timing
from optbench.training.control import StoppedError
from optbench.training.spec import RunSpec


class HostsExecutor(LocalExecutor):
    def _spread(self, work: Callable[..., Any], items: Sequence[Any], lanes: int) -> Iterator[Any]:
        """The first host announces each piece of work before it begins it."""
        # One thread, so that the hosts' collective calls keep one order.
        for item in items:
            if isinstance(item, RunSpec):
                broadcast({"train": [item.model_dump()]})
            else:
                broadcast({"time": [spec.model_dump() for spec in item]})
            yield work(item, 0)

    def close(self) -> None:
        if self._devices.leads:
            broadcast({})

    def follow(self) -> bool:
        """The other hosts repeat its calls until it closes. They read and write no results."""
        if self._devices.leads:
            return False
        with self._control.stopping_on_signals():
            while call := broadcast(None):
                specs = [RunSpec.model_validate(x) for x in call.get("train") or call["time"]]
                placement = self._devices.placement(specs[0].task.train, 1)
                try:
                    if "train" in call:
                        loop.train(specs[0], self.compiler, placement, None, self._control)
                    else:
                        timing.step_seconds(specs, self.compiler, placement, self._control)
                except StoppedError:
                    self._control.stopping = True
        if self._control.stopping:
            raise StoppedError
        return True
