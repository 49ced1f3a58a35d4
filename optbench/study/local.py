"""Executing runs in this process: a thread per lane, all drawing on one queue."""

import collections
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from optbench.recipe.schema import Train
from optbench.store.run_folder import Record
from optbench.store.study_folder import StudyFolder
from optbench.training.devices import Devices
from optbench.training.job import Control, Job, StoppedError
from optbench.training.placement import Placement
from optbench.training.provenance import device_name
from optbench.training.trainer import Trainer

_POLL_SECONDS = 0.1


class LocalExecutor:
    def __init__(
        self, trainer: Trainer, devices: Devices, folder: StudyFolder, control: Control
    ) -> None:
        self._trainer, self._devices = trainer, devices
        self._folder, self._control = folder, control

    def __str__(self) -> str:
        return str(self._devices)

    def check(self, train: Train, runs: int) -> None:
        self._devices.placement(train, runs)

    def train(self, jobs: Sequence[Job], runs: int) -> Iterator[tuple[Job, Record]]:

        def work(job: Job, lane: int) -> tuple[Job, Record]:
            placement = self._devices.placement(job.task.train, runs, lane)
            return job, self._trainer.train(
                job, placement, self._folder.run(job.run_id), self._control
            )

        return self._spread(work, jobs, self._devices.lanes(runs))

    def time(self, jobs: Sequence[Job], runs: int) -> tuple[list[float], str]:
        placement = self._devices.placement(jobs[0].task.train, runs)

        def work(jobs: Sequence[Job], lane: int) -> list[float]:
            return self._trainer.step_seconds(jobs, placement, self._control)

        (seconds,) = self._spread(work, [jobs], 1)
        return seconds, hardware(placement)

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


def hardware(placement: Placement) -> str:
    name, count = device_name(placement.devices[0]), len(placement.devices)
    return name if count == 1 else f"{count} devices ({name})"
