"""Running jobs in this process, each in a thread."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Collection

from optbench.backends.control import Control
from optbench.backends.jobs import Job, Resources, Worker
from optbench.launchers.interface import Event, Handle, JobEnded, Launcher, RunEnded, lost_jobs
from optbench.recipe.schema import Train
from optbench.store.records import Record
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder

_POLL_SECONDS = 0.1
_CHECKS_AT_ONCE = 4  # they only compile, and need no device of their own


class LocalLauncher(Launcher):
    """The study's thread only waits, so it answers a signal even while a job is compiling."""

    name = "local"

    def __init__(self, worker: Worker, folder: StudyFolder, control: Control) -> None:
        self._worker = worker
        self._folder = folder
        self._control = control
        self._known: set[Handle] = set()
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._lock = threading.Lock()  # for the two below
        self._waiting: dict[Handle, Job] = {}
        self._lanes: dict[int, int] = {}  # each busy lane, with the slots that its job allows

    def resources(self, phase_size: int) -> Resources:
        return self._worker.resources(phase_size)

    def check_batches(self, train: Train, phase_size: int) -> None:
        self._worker.check_batches(train, phase_size)

    def submit(self, job: Job) -> Handle:
        handle = self.new_handle(job)
        self._known.add(handle)
        with self._lock:
            self._waiting[handle] = job
            self._fill_lanes()
        return handle

    def poll(self, handles: Collection[Handle]) -> list[Event]:
        events = lost_jobs(handles, self._known)
        with contextlib.suppress(queue.Empty):
            if not events:
                events.append(self._events.get(timeout=_POLL_SECONDS))
            while True:
                events.append(self._events.get_nowait())
        return events

    def cancel(self, handles: Collection[Handle]) -> None:
        if self._known.isdisjoint(handles):
            return
        # A thread cannot be ended from outside, so all the runs are asked to stop.
        self._control.stopping = True
        self._control.wait_until_saved()

    def _fill_lanes(self) -> None:
        """Begin the waiting jobs for which there is room. The caller holds the lock."""
        while self._waiting and not self._control.stopping:
            handle, job = next(iter(self._waiting.items()))
            slots = self._slots(job)
            if len(self._lanes) >= min([slots, *self._lanes.values()]):
                return
            lane = next(number for number in itertools.count() if number not in self._lanes)
            del self._waiting[handle]
            thread = threading.Thread(
                target=self._run, args=(handle, job, lane), name="optbench-lane", daemon=True
            )
            try:
                thread.start()
                self._lanes[lane] = slots
            except RuntimeError as error:  # the system allows no more threads
                self._events.put(JobEnded(handle, error=error))

    def _slots(self, job: Job) -> int:
        """How many jobs may be running, this one included."""
        if job.kind in ("fit", "size"):
            return _CHECKS_AT_ONCE
        return self.resources(job.phase_size).slots

    def _run(self, handle: Handle, job: Job, lane: int) -> None:
        def on_end(spec: RunSpec, record: Record) -> None:
            self._events.put(RunEnded(handle, spec.run_id, record))

        try:
            answer = self._worker.run(job, lane, self._folder, self._control, on_end)
            ending = JobEnded(handle, answer)
        except BaseException as error:
            ending = JobEnded(handle, error=error)
        with self._lock:
            del self._lanes[lane]
            self._events.put(ending)
            if job.kind != "train" or ending.error is None:  # such an error ends the study
                self._fill_lanes()
