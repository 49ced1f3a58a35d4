"""Executing runs in this process: a thread per lane, all drawing on one queue."""

import collections
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from optbench.backends.control import StoppedError
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.stacking import Job
from optbench.backends.jax.training import loop, memory, timing
from optbench.backends.running import trying
from optbench.common.errors import OptbenchError, TooLargeError
from optbench.launchers.executor import Executor
from optbench.recipe.schema import Train
from optbench.store.records import Record
from optbench.store.spec import RunSpec

_POLL_SECONDS = 0.1
_COMPILING_LANES = 4
_DONE = object()


@dataclass
class LocalExecutor(Executor):
    _devices: Devices

    def __str__(self) -> str:
        return str(self._devices)

    def check(self, train: Train, runs: int) -> None:
        self._devices.placement(train, runs)

    @property
    def on_accelerators(self) -> bool:
        return self._devices.traits.memory is not None

    def check_memory(self, specs: Sequence[RunSpec], runs: int) -> None:
        try:
            super().check_memory(specs, runs)
        except TooLargeError:
            if not self._devices.split_instead(runs):
                raise
            super().check_memory(specs, runs)

    def _survey(self, specs: Sequence[RunSpec], runs: int) -> list[int | OptbenchError]:
        asked = self._devices.options.stack

        def work(spec: RunSpec, lane: int) -> Iterator[tuple[str, int | OptbenchError]]:
            placement = self._devices.placement(spec.task.train, runs)
            with trying(spec):
                found = memory.survey(self.compiler, spec, placement, asked)
            yield spec.run_id, found

        found = dict(self._spread(work, specs, _COMPILING_LANES))
        return [found[spec.run_id] for spec in specs]

    def train(self, specs: Sequence[RunSpec], runs: int) -> Iterator[tuple[RunSpec, Record]]:
        def work(job: Job, lane: int) -> loop.Ended:
            placement = self._devices.placement(job.specs[0].task.train, runs, lane)
            return loop.train(*job, self.compiler, placement, self._folder, self._control)

        devices = self._devices
        asked = 1
        if devices.stacks(runs):
            asked = devices.options.stack
        jobs = self._jobs(specs, runs, asked, len(devices.all))
        return self._spread(work, jobs, devices.lanes(runs))

    def time(self, specs: Sequence[RunSpec], runs: int) -> timing.Timing:
        if self.on_accelerators:
            self.check_memory(specs, runs)  # stored runs too may need all the devices
        placement = self._devices.placement(specs[0].task.train, runs)

        def work(specs: Sequence[RunSpec], lane: int) -> Iterator[timing.Timing]:
            yield timing.step_seconds(specs, self.compiler, placement, self._control)

        (found,) = self._spread(work, [specs], 1)
        return found

    def _spread(
        self, work: Callable[[Any, int], Iterable[Any]], items: Sequence[Any], lanes: int
    ) -> Iterator[Any]:
        """All that the work yields, as it comes.

        The main thread only waits, so it answers a signal even while a lane is compiling.
        """
        waiting, control = collections.deque(items), self._control
        results: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def drain(lane: int) -> None:
            while not control.stopping:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                try:
                    for result in work(item, lane):
                        results.put((result,))
                    results.put(_DONE)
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
                if result is _DONE:
                    left -= 1
                else:
                    yield from result
        finally:
            if left:
                control.stopping = True
                control.wait_until_saved()
