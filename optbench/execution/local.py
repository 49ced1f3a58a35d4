"""Executing runs in this process: a thread per lane, all drawing on one queue."""

import collections
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from optbench.devices.startup import Devices
from optbench.execution.executor import Executor
from optbench.recipe.schema import Train
from optbench.store.records import Record
from optbench.training import loop, timing
from optbench.training.control import StoppedError
from optbench.training.spec import RunSpec

_POLL_SECONDS = 0.1


@dataclass
class LocalExecutor(Executor):
    _devices: Devices

    def __str__(self) -> str:
        return str(self._devices)

    def check(self, train: Train, runs: int) -> None:
        self._devices.placement(train, runs)

    def train(self, specs: Sequence[RunSpec], runs: int) -> Iterator[tuple[RunSpec, Record]]:
        def work(spec: RunSpec, lane: int) -> tuple[RunSpec, Record]:
            placement = self._devices.placement(spec.task.train, runs, lane)
            folder = self._folder.run(spec.run_id)
            return spec, loop.train(spec, self.compiler, placement, folder, self._control)

        return self._spread(work, specs, self._devices.lanes(runs))

    def time(self, specs: Sequence[RunSpec], runs: int) -> tuple[list[float], str]:
        placement = self._devices.placement(specs[0].task.train, runs)

        def work(specs: Sequence[RunSpec], lane: int) -> list[float]:
            return timing.step_seconds(specs, self.compiler, placement, self._control)

        (seconds,) = self._spread(work, [specs], 1)
        return seconds, placement.hardware

    def _spread(
        self, work: Callable[[Any, int], Any], items: Sequence[Any], lanes: int
    ) -> Iterator[Any]:
        """The main thread only waits, so it answers a signal even while a lane is compiling."""
        waiting, control = collections.deque(items), self._control
        results: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def drain(lane: int) -> None:
            while not control.stopping:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                try:
                    results.put(work(item, lane))
                except BaseException as error:
                    results.put(error)
                    return

        for lane in range(min(lanes, len(items))):
            threading.Thread(target=drain, args=(lane,), name="optbench-lane", daemon=True).start()
        left = len(items)
        try:
            while left:
                try:
                    result = results.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    if control.stopping:
                        raise StoppedError from None
                    continue
                if isinstance(result, BaseException):
                    raise result
                left -= 1
                yield result
        finally:
            if left:
                control.stopping = True
                control.wait_until_saved()
