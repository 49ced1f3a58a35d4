"""A study over several hosts: the first leads it, and the others repeat each of its jobs."""

from collections.abc import Collection

from optbench.backends.control import Control, StoppedError
from optbench.backends.jobs import Job, Resources, Worker
from optbench.launchers.interface import Event, Handle, JobEnded, Launcher, RunEnded, lost_jobs
from optbench.recipe.schema import Train
from optbench.store.records import Record
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder


class HostsLauncher(Launcher):
    """Jobs run one at a time in the study's thread, so that collective calls keep one order."""

    name = "hosts"

    def __init__(self, worker: Worker, folder: StudyFolder, control: Control) -> None:
        self._worker = worker
        self._folder = folder
        self._control = control
        self._waiting: dict[Handle, Job] = {}

    def resources(self, phase_size: int) -> Resources:
        return self._worker.resources(phase_size)

    def check_batches(self, train: Train, phase_size: int) -> None:
        self._worker.check_batches(train, phase_size)

    def submit(self, job: Job) -> Handle:
        handle = self.new_handle(job)
        self._waiting[handle] = job
        return handle

    def poll(self, handles: Collection[Handle]) -> list[Event]:
        """Carry out the next job, together with the other hosts."""
        events = lost_jobs(handles, self._waiting)
        if events or not self._waiting:
            return events
        handle = next(iter(self._waiting))
        job = self._waiting.pop(handle)

        def on_end(spec: RunSpec, record: Record) -> None:
            events.append(RunEnded(handle, spec.run_id, record))

        self._worker.broadcast(job.model_dump())
        try:
            answer = self._worker.run(job, 0, self._folder, self._control, on_end)
        except (Exception, SystemExit) as error:
            return [*events, JobEnded(handle, error=error)]
        return [*events, JobEnded(handle, answer)]

    def cancel(self, handles: Collection[Handle]) -> None:
        for handle in handles:
            self._waiting.pop(handle, None)

    def close(self) -> None:
        """Tell the other hosts that there are no more jobs."""
        if self._worker.leads:
            self._worker.broadcast({})

    def follow(self) -> bool:
        """The other hosts repeat the first one's jobs. They read and write no results."""
        if self._worker.leads:
            return False
        with self._control.stopping_on_signals():
            while announced := self._worker.broadcast(None):
                try:
                    self._worker.run(Job.model_validate(announced), 0, None, self._control)
                except StoppedError:
                    self._control.stopping = True
        if self._control.stopping:
            raise StoppedError
        return True
