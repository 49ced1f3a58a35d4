"""The door to training: it builds each task and program once, and runs jobs on them."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from optbench.data.load import Datasets
from optbench.errors import StorageError
from optbench.store.run_folder import Record, RunFolder, is_settled
from optbench.training import timing
from optbench.training.job import Control, Job, StoppedError, TaskSettings, describe_crash
from optbench.training.loop import Run
from optbench.training.method import Method, Probe
from optbench.training.placement import Placement
from optbench.training.program import Knobs, Program, TaskProgram
from optbench.training.task import Task

Value = TypeVar("Value")


class Trainer:
    """Safe to share between threads."""

    def __init__(self, datasets: Datasets) -> None:
        self._datasets = datasets
        self._built: dict[Any, Any] = {}
        self._lock = threading.RLock()

    def _once(self, key: Any, build: Callable[[], Value]) -> Value:
        with self._lock:
            if key not in self._built:
                self._built[key] = build()
            return self._built[key]

    def task(self, settings: TaskSettings) -> Task:
        return self._once(
            settings.id, lambda: Task(settings, self._datasets.get(settings.data, settings.model))
        )

    def probe(self, method: Method) -> Probe:
        return self._once((method.task.settings.id, method.structure), method.probe)

    def program(self, job: Job, placement: Placement) -> tuple[Program, Knobs]:
        task = self.task(job.task)
        method = Method(task, job.optimizer, job.identity)
        probe, place = self.probe(method), (job.task.id, placement.key)
        shared = self._once(place, lambda: TaskProgram(task, placement))
        if probe.traced:
            program = self._once((*place, method.structure), lambda: Program(shared, method, probe))
        else:  # compiled for this trial alone, and so not kept
            program = Program(shared, method, probe)
        return program, program.knobs(method, job.seed)

    def train(
        self, job: Job, placement: Placement, folder: RunFolder | None, control: Control
    ) -> Record:
        """Run or resume a run. A crash becomes its status, and the next command retries it."""
        try:
            with placement.together():
                program, knobs = self.program(job, placement)
            return Run(job, program, knobs, folder).complete(control)
        except (StorageError, StoppedError):
            raise
        except (Exception, SystemExit) as error:
            record = {"status": "failed", "steps": 0, "error": describe_crash(error), "metrics": []}
        with control.unsaved_work():
            if folder and not control.stopping and not is_settled(folder.record(quiet=True)):
                folder.save_record(record)
        return record

    def step_seconds(
        self, jobs: Sequence[Job], placement: Placement, control: Control
    ) -> list[float]:
        subjects = [(*self.program(job, placement), job.seed) for job in jobs]
        return timing.step_seconds(subjects, control)
