"""A study's side of its launcher: turning runs into jobs, and following them to their end."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from optbench.backends.control import Control, StoppedError
from optbench.backends.interface import Backend
from optbench.backends.jobs import Job, JobKind, Resources, Timing, single_jobs
from optbench.backends.options import Options
from optbench.common.errors import StorageError, TooLargeError, logger
from optbench.launchers import registry
from optbench.launchers.handles import read_handles, write_handles
from optbench.launchers.interface import Handle, JobEnded, JobLost, Launcher, RunEnded
from optbench.store.records import Record, is_settled
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder

Ended = tuple[RunSpec, Record]


@contextlib.contextmanager
def dispatching(
    backend: Backend, options: Options, folder: StudyFolder, control: Control
) -> Iterator["Dispatcher"]:
    """Yield a dispatcher. Its launcher starts only when it is first needed."""
    with registry.launching(backend, options, folder, control) as launcher:
        yield Dispatcher(backend, launcher, folder, control)


@dataclasses.dataclass
class _Training:
    """A training job that is out."""

    awaited: dict[str, RunSpec]  # its runs that have not ended, by id
    phase_size: int
    inherited: bool = False  # whether an earlier command submitted it


class Dispatcher:
    """`phase_size` is always the number of runs in the whole phase, which decides the placement."""

    def __init__(
        self,
        backend: Backend,
        launcher: Callable[[], Launcher],
        folder: StudyFolder,
        control: Control,
    ) -> None:
        self._backend = backend
        self._launcher = launcher
        self._folder = folder
        self._control = control
        self._training: dict[Handle, _Training] = {}
        self._ended: list[Ended] = []  # until they are collected
        self._to_resume: dict[int, list[RunSpec]] = {}  # of lost inherited jobs, by phase size
        # The jobs of other kinds, each with its last event once it has one.
        self._questions: dict[Handle, JobEnded | JobLost | None] = {}
        self._inherited: list[Handle] = []  # an earlier command's, until their runs are asked for
        self._stored: list[Handle] = []
        self._warned: set[str] = set()

    @property
    def launcher(self) -> Launcher:
        return self._launcher()

    def resources(self, phase_size: int = 1) -> Resources:
        return self.launcher.resources(phase_size)

    # Training.

    def start(self, specs: Sequence[RunSpec], phase_size: int) -> None:
        """Submit these runs, but for those that an earlier command's jobs have."""
        specs = self._reattach(specs, phase_size)
        try:
            for job in self._jobs(specs, phase_size):
                awaited = {spec.run_id: spec for spec in job.specs}
                self._training[self.launcher.submit(job)] = _Training(awaited, phase_size)
        finally:
            self._store_handles()

    def collect(self) -> list[Ended]:
        """The runs that have ended since the last call. It waits a moment if there are none."""
        if self._training and not self._ended:
            self._poll()
        while self._to_resume:
            phase_size, specs = self._to_resume.popitem()
            self.start(specs, phase_size)
        ended = self._ended
        self._ended = []
        return ended

    @property
    def is_idle(self) -> bool:
        """Whether every training job is over, and every run collected."""
        return not (self._training or self._ended or self._to_resume)

    def has_room(self) -> bool:
        """Whether another job would begin at once."""
        sizes = {job.phase_size for job in self._training.values()}
        return all(len(self._training) < self.resources(size).slots for size in sizes)

    def train(self, specs: Sequence[RunSpec], phase_size: int) -> Iterator[Ended]:
        """Start these runs while no others are out, and yield each as it ends."""
        self.start(specs, phase_size)
        while not self.is_idle:
            yield from self.collect()

    @contextlib.contextmanager
    def cancelling_on_error(self) -> Iterator[None]:
        """Leave no job running, and give each the time to save."""
        try:
            yield
        except BaseException:
            handles = [*self._training, *self._questions]
            self._training.clear()
            self._questions.clear()
            if handles:
                self.launcher.cancel(handles)
                self._store_handles()
            raise

    def _jobs(self, specs: Sequence[RunSpec], phase_size: int) -> list[Job]:
        resources = self.resources(phase_size)
        for warning in resources.warnings:
            self._warn_once(warning)
        if resources.stack == 1:
            return single_jobs(specs, phase_size)

        def sizes_of(kinds: list[RunSpec]) -> list[int]:
            sizes = []
            for spec, ending in zip(kinds, self._ask_each("size", kinds, phase_size), strict=True):
                size = 1  # if it has no answer, training will report why
                if isinstance(ending, JobEnded) and isinstance(ending.answer, int):
                    size = ending.answer
                if resources.stack and size < resources.stack:
                    self._warn_once(f"only {size} of {spec.label}'s runs fit in a stack")
                sizes.append(size)
            return sizes

        free_places = max(resources.places - len(self._training), 1)
        return self._backend.jobs(specs, phase_size, free_places, sizes_of)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%s", message)

    def _poll(self) -> None:
        asked = [handle for handle, ending in self._questions.items() if ending is None]
        events = self.launcher.poll([*self._training, *asked])
        if not events and self._control.stopping:
            raise StoppedError
        for event in events:
            if isinstance(event, RunEnded):
                spec = self._training[event.handle].awaited.pop(event.run_id, None)
                if spec:
                    self._ended.append((spec, event.record))
            elif event.handle in self._questions:
                self._questions[event.handle] = event
            else:
                self._close(event)
        self._store_handles()

    def _close(self, ending: JobEnded | JobLost) -> None:
        """Account for the runs of a training job that is over, but has not reported them."""
        job = self._training.pop(ending.handle)
        reason = "its job ended without a result"
        if isinstance(ending, JobLost):
            reason = ending.reason
        elif ending.error and not job.inherited:
            raise ending.error
        for spec in job.awaited.values():
            run = self._folder.run(spec.run_id)
            record = run.record(quiet=True)
            if record and is_settled(record):
                self._ended.append((spec, record))
            elif job.inherited:
                self._to_resume.setdefault(job.phase_size, []).append(spec)
            else:
                failure = Record.failure(reason)
                run.save_record(failure)
                self._ended.append((spec, failure))

    # Jobs that outlive a command.

    def inherit(self) -> None:
        """Take over the handles that an earlier command left. The caller holds the study's lock."""
        self._stored = read_handles(self._folder)
        self._inherited = list(self._stored)

    def cancel_inherited(self) -> None:
        """Cancel the earlier command's jobs whose runs this one has not asked for."""
        if self._inherited:
            self.launcher.cancel(self._inherited)
            self._inherited = []
            self._store_handles()

    def _reattach(self, specs: Sequence[RunSpec], phase_size: int) -> list[RunSpec]:
        """Follow the inherited jobs that have any of these runs, and return the other runs."""
        left = {spec.run_id: spec for spec in specs}
        for handle in list(self._inherited):
            awaited = {run_id: left.pop(run_id) for run_id in handle.run_ids if run_id in left}
            if awaited:
                self._inherited.remove(handle)
                self._training[handle] = _Training(awaited, phase_size, inherited=True)
        return list(left.values())

    def _store_handles(self) -> None:
        handles = list(self._inherited)
        if self.launcher.jobs_outlive_command:
            handles += self._training
        if handles != self._stored:
            write_handles(self._folder, handles)
            self._stored = handles

    # Checks and timings.

    def check_memory(self, specs: Sequence[RunSpec], phase_size: int) -> None:
        """Raise `TooLargeError` if one of these runs would not fit its devices."""
        places = self.resources(phase_size).places
        endings = self._ask_each("fit", specs, phase_size)
        if self.resources(phase_size).places < places:  # each run now gets more devices
            endings = self._ask_each("fit", specs, phase_size)
        for spec, ending in zip(specs, endings, strict=True):
            if isinstance(ending, JobLost):  # training will report it
                continue
            found = _answer(ending)
            if isinstance(found, TooLargeError):
                raise TooLargeError(f"{spec.label} does not fit: {found.message}", found.hint)

    def time(self, specs: Sequence[RunSpec], phase_size: int, kind: JobKind = "time") -> Timing:
        """The cost of a step of each of a workload's runs. No run may be training meanwhile."""
        assert self.is_idle
        if self.resources(phase_size).on_accelerators:
            self.check_memory(specs, phase_size)  # stored runs too may need all the devices
        (ending,) = self._ask([Job(kind=kind, specs=list(specs), phase_size=phase_size)])
        return _answer(ending)

    def works(self, spec: RunSpec, phase_size: int) -> bool:
        """Whether a run can take some steps where it would train."""
        (ending,) = self._ask_each("try", [spec], phase_size)
        try:
            _answer(ending)
        except (StoppedError, StorageError):
            raise
        except (Exception, SystemExit):
            logger.debug("a run failed when it was tried", exc_info=True)
            return False
        return True

    def _ask_each(
        self, kind: JobKind, specs: Sequence[RunSpec], phase_size: int
    ) -> list[JobEnded | JobLost]:
        return self._ask([Job(kind=kind, specs=[spec], phase_size=phase_size) for spec in specs])

    def _ask(self, jobs: Sequence[Job]) -> list[JobEnded | JobLost]:
        """Each job's last event. Runs that end meanwhile are kept for `collect`."""
        handles = []
        with self.cancelling_on_error():
            for job in jobs:
                handles.append(self.launcher.submit(job))
                self._questions[handles[-1]] = None
            while any(self._questions[handle] is None for handle in handles):
                self._poll()
        endings = [self._questions.pop(handle) for handle in handles]
        return [ending for ending in endings if ending is not None]


def _answer(ending: JobEnded | JobLost) -> Any:
    """What a check or a timing returned. If it raised an error or was lost, this raises."""
    if isinstance(ending, JobLost):
        raise RuntimeError(ending.reason)
    if ending.error:
        raise ending.error
    return ending.answer
