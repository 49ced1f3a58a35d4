"""Spreading jobs over a Ray cluster whose machines share a results folder or a bucket."""

import os
import time
import uuid
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optbench.backends.control import Control
from optbench.backends.interface import Backend
from optbench.backends.jobs import Job, Resources
from optbench.backends.options import Options
from optbench.backends.running import name_of, running
from optbench.backends.stopping import grace_seconds
from optbench.common.errors import InputError, logger
from optbench.common.phrases import count, listing
from optbench.launchers import ray_worker
from optbench.launchers.interface import (
    Event,
    Handle,
    JobEnded,
    JobLost,
    Launcher,
    RunEnded,
    lost_jobs,
)
from optbench.launchers.ray_cluster import Machine, machines_planned, machines_up
from optbench.launchers.shipping import plugin_files
from optbench.store.study_folder import StudyFolder

_FORWARDED = ("OPTBENCH_DATA", "OPTBENCH_OFFLINE")
_TPU_COUNTS = (1, 2, 4, 8)
_RETRIES = 3
_POLL_SECONDS = 0.3
_SECONDS_TO_STOP = 20  # beyond the grace period, since the pace of a worker's steps is not known


class RayLauncher(Launcher):
    """Each job is a Ray task, which ends with the command that submitted it."""

    name = "ray"

    def __init__(
        self, backend: Backend, options: Options, folder: StudyFolder, control: Control
    ) -> None:
        self._backend = backend
        self._folder = folder
        self._control = control
        self._count = options.devices or options.model_shards  # of the unit, for each job
        machines = machines_up() + machines_planned()
        self._unit = choose_unit(options, machines)
        _check_count(self._count, self._unit, machines)
        # A worker's options, with the resource that it has been given.
        self._options = replace(
            options, ray_address=None, devices=self._count, ray_resource=self._unit.lower()
        )
        if not any(machine.get(self._unit) for machine in machines_up()):
            logger.info("The cluster has no %s yet, so the runs wait for one", self._unit)
        # The board lives beside the driver, so that no lost worker takes it along.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        board: Any = ray.remote(ray_worker.Board)
        self._board = board.options(num_cpus=0, scheduling_strategy=here).remote()
        self._command = uuid.uuid4().hex
        self._jobs: dict[Handle, Job] = {}  # until they have ended
        self._held_back: list[Handle] = []  # by --jobs
        self._tasks: dict[Any, Handle] = {}  # by Ray's reference
        self._answered: list[Event] = []  # without a task
        self._stack_sizes: dict[str, Any] = {}  # by cost id
        self._begun_runs: set[str] = set()
        self._saving: set[str] = set()  # the names of the jobs that are writing

    def resources(self, phase_size: int) -> Resources:
        options = self._options
        machines = machines_up()
        total = sum(machine.get(self._unit, 0) for machine in machines)
        size = f"{count(len(machines), 'machine')}, {total:g} {self._unit}s"
        slots = max(int(total) // self._count, 1)
        slots = min(slots, options.jobs or slots)
        on_accelerators = self._unit != "CPU"
        stack = options.stack
        warnings: tuple[str, ...] = ()
        if self._count > 1:
            if stack not in (None, 1):
                warnings = ("--stack has no effect on these runs, as each takes several devices",)
            stack = 1
        elif stack is None and (options.jobs or not on_accelerators):
            stack = 1
        name = f"Ray: {size}, {self._count} for each run"
        return Resources(name, slots, slots, on_accelerators, stack, warnings)

    def submit(self, job: Job) -> Handle:
        handle = self.new_handle(job)
        self._jobs[handle] = job
        cost_id = job.specs[0].cost_id
        # Every task has the same devices, and a new one would have to compile the step again.
        if job.kind in ("fit", "size") and cost_id in self._stack_sizes:
            self._answered.append(JobEnded(handle, self._stack_sizes[cost_id]))
        else:
            self._held_back.append(handle)
            self._start_tasks()
        return handle

    def poll(self, handles: Collection[Handle]) -> list[Event]:
        events = lost_jobs(handles, self._jobs) + self._answered
        self._answered = []
        if not events:
            for reference in self._finished(list(self._tasks)):
                events += self._events_of(self._tasks.pop(reference), reference)
            self._start_tasks()
        for event in events:
            self._jobs.pop(event.handle, None)
        return events

    def cancel(self, handles: Collection[Handle]) -> None:
        self._held_back = [handle for handle in self._held_back if handle not in handles]
        references = [reference for reference, own in self._tasks.items() if own in handles]
        if not references:
            return
        self._control.stopping = True
        self._finished(references)  # this tells the board
        saving = {}
        for reference in references:
            handle = self._tasks.pop(reference)
            job = self._jobs.pop(handle)
            if job.kind == "train" and self._begun_runs.intersection(handle.run_ids):
                saving[reference] = name_of(job.specs)
            else:
                ray.cancel(reference, force=True)
        try:
            self._wait_for(saving)
        finally:
            for reference in saving:
                ray.cancel(reference, force=True)
        if saving:
            logger.warning("%s did not stop", listing(sorted(saving.values())))

    def _start_tasks(self) -> None:
        limit = self._options.jobs or len(self._jobs)
        while self._held_back and len(self._tasks) < limit and not self._control.stopping:
            handle = self._held_back.pop(0)
            job = self._jobs[handle]
            shipment = ray_worker.Shipment(
                command=self._command,
                backend=type(self._backend),
                settings=self._backend.process_settings(),
                plugin_files=plugin_files(job),
                folder=self._folder.path.resolve(),
                options=self._options,
                board=self._board,
            )
            task = ray.remote(**self._task_options())(ray_worker.run)
            self._tasks[task.remote(job, shipment)] = handle

    def _task_options(self) -> dict[str, Any]:
        variables = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
        variables |= self._backend.worker_environment(self._unit != "CPU")
        # A process keeps the first accelerator that it sees, so such a one is not used again.
        needs: dict[str, Any]
        if self._unit == "GPU":
            needs = {"num_gpus": self._count, "max_calls": 1}
        elif self._unit == "TPU":
            needs = {"resources": {"TPU": self._count}, "max_calls": 1}
        else:
            needs = {"num_cpus": self._count}
            variables["CUDA_VISIBLE_DEVICES"] = ""  # Ray would let it see every GPU
        # Libraries read these as they load, so Ray must start the process with them.
        return needs | {"max_retries": _RETRIES, "runtime_env": {"env_vars": variables}}

    def _finished(self, references: list[Any]) -> list[Any]:
        """Those that are over after a short wait. Meanwhile it passes on the workers' news."""
        ready, _ = ray.wait(references, timeout=_POLL_SECONDS)
        for kind, item in ray.get(self._board.collect.remote(self._control.stopping)):
            if kind == "progress":
                self._begun_runs.add(item[0])
                self._control.advanced(*item)
            elif kind == "saving":
                self._saving.add(item)
            elif kind == "saved":
                self._saving.discard(item)
            else:
                logger.warning("%s", item)
        return ready

    def _events_of(self, handle: Handle, reference: Any) -> list[Event]:
        try:
            outcome: ray_worker.Outcome = ray.get(reference)
        except ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            return [JobLost(handle, f"Ray: {reason}")]
        job = self._jobs[handle]
        if job.kind in ("fit", "size") and outcome.error is None:
            self._stack_sizes[job.specs[0].cost_id] = outcome.answer
        ended = [RunEnded(handle, run_id, record) for run_id, record in outcome.records.items()]
        return [*ended, JobEnded(handle, outcome.answer, outcome.error)]

    def _wait_for(self, names: dict[Any, str]) -> None:
        """Take out each task as it stops, until the others have had time enough."""
        patience = grace_seconds() + _SECONDS_TO_STOP
        deadline = time.monotonic() + patience
        while names and time.monotonic() < deadline:
            with running(listing(sorted(names.values()))) as work:
                work.saving = True  # so that the deadline here is the one that counts
                for reference in self._finished(list(names)):
                    del names[reference]
            if self._saving.intersection(names.values()):
                deadline = time.monotonic() + patience


def choose_unit(options: Options, machines: list[Machine]) -> str:
    """GPU, TPU or CPU. It is one for the whole command, so that the runs are not a mixture."""
    found = []
    for unit in ("GPU", "TPU", "CPU"):
        if any(machine.get(unit) for machine in machines):
            found.append(unit)
    may_grow = options.ray_address or os.environ.get("RAY_ADDRESS")
    if options.ray_resource == "auto":
        unit = next(iter(found), "CPU")
        if unit == "CPU" and may_grow:
            logger.info("The cluster has no GPU or TPU; `--ray-resource gpu` would wait for one")
        return unit
    unit = options.ray_resource.upper()
    if unit not in found and not may_grow:
        hint = "drop --ray-resource, or name a cluster with --ray-address"
        raise InputError(f"Ray finds no {unit} on this machine", hint)
    return unit


def _check_count(wanted: int, unit: str, machines: list[Machine]) -> None:
    """Raise `InputError` if no task could ever be given so many of the unit."""
    sizes = [machine[unit] for machine in machines if machine.get(unit)]
    if wanted > max(sizes, default=wanted):
        message = f"no machine of the cluster has {wanted} {unit}s for one run"
        raise InputError(message, "lower --devices or --model-shards")
    if unit == "TPU" and wanted not in _TPU_COUNTS:
        message = f"Ray cannot give a run {wanted} TPU chips"
        raise InputError(message, f"give --devices one of {', '.join(map(str, _TPU_COUNTS))}")
