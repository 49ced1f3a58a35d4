"""Spreading a study's runs over a Ray cluster whose machines share a results folder or a bucket."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import InitVar, dataclass, replace
from typing import Any

import jax
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optbench.backends.control import StoppedError
from optbench.backends.jax.devices import numerics
from optbench.backends.jax.training.timing import Timing
from optbench.backends.options import Options
from optbench.backends.running import name_of, running
from optbench.backends.stopping import grace_seconds
from optbench.common.errors import InputError, OptbenchError, logger
from optbench.common.phrases import count, listing
from optbench.launchers import ray_worker
from optbench.launchers.executor import Executor
from optbench.launchers.ray_cluster import Board, machines
from optbench.recipe import plugins
from optbench.recipe.schema import Train
from optbench.store.records import Record, is_settled
from optbench.store.spec import RunSpec

_FORWARDED = (
    *("OPTBENCH_DATA", "OPTBENCH_OFFLINE", "OPTBENCH_CPU_REWRITES"),
    *("OPTBENCH_DEVICE_MEMORY", "OPTBENCH_FUSED_ATTENTION"),
)
_TPU_COUNTS = (1, 2, 4, 8)
_RETRIES = 3
_POLL_SECONDS = 0.3
_SECONDS_TO_STOP = 20  # beyond the grace period, since the pace of a worker's steps is not known


def _resource(options: Options, up: list[dict[str, float]], planned: list[dict[str, float]]) -> str:
    """One kind for the whole command, so that a study's runs are not a mixture."""
    found = [unit for unit in ("GPU", "TPU", "CPU") if any(x.get(unit) for x in (*up, *planned))]
    may_grow, asked = (
        options.ray_address or os.environ.get("RAY_ADDRESS"),
        options.ray_resource.upper(),
    )
    if asked == "AUTO":
        asked = "CPU"
        if found:
            asked = found[0]
        if asked == "CPU" and may_grow:
            logger.info("The cluster has no GPU or TPU; `--ray-resource gpu` would wait for one")
    elif asked not in found and not may_grow:
        hint = "drop --ray-resource, or name a cluster with --ray-address"
        raise InputError(f"Ray finds no {asked} on this machine", hint)
    return asked


@dataclass
class RayExecutor(Executor):
    options: InitVar[Options]

    def __post_init__(self, options: Options) -> None:
        self._count = options.devices or options.model_shards
        self._nodes, planned = machines()
        self._unit = _resource(options, self._nodes, planned)
        # A worker's options, with the resource that it has been given.
        self._options = replace(
            options, ray_address=None, devices=self._count, ray_resource=self._unit.lower()
        )
        sizes = [node[self._unit] for node in (*self._nodes, *planned) if node.get(self._unit)]
        if self._count > max(sizes, default=self._count):
            message = f"no machine of the cluster has {self._count} {self._unit}s for one run"
            raise InputError(message, "lower --devices or --model-shards")
        if self._unit == "TPU" and self._count not in _TPU_COUNTS:
            message = f"Ray cannot give a run {self._count} TPU chips"
            raise InputError(message, f"give --devices one of {', '.join(map(str, _TPU_COUNTS))}")
        if self._unit == "TPU":
            # One process owns a machine's chips, and the driver only traces shapes.
            jax.config.update("jax_platforms", "cpu")
        if not self._total():
            logger.info("The cluster has no %s yet, so the runs wait for one", self._unit)
        self._surveyed: dict[str, int | OptbenchError] = {}
        # The board lives beside the driver, so that no lost worker takes it along.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        board: Any = ray.remote(Board)
        self._board = board.options(num_cpus=0, scheduling_strategy=here).remote()
        self._running: set[str] = set()
        self._saving: set[str] = set()  # the names of the jobs that are writing
        self._command = uuid.uuid4().hex

    def _total(self) -> float:
        return sum(node.get(self._unit, 0) for node in self._nodes)

    def __str__(self) -> str:
        self._nodes = machines()[0]
        nodes = count(len(self._nodes), "machine")
        return f"Ray: {nodes}, {self._total():g} {self._unit}s, {self._count} for each run"

    def check(self, train: Train, runs: int) -> None:
        """Each worker checks its own devices."""

    @property
    def on_accelerators(self) -> bool:
        return self._unit != "CPU"

    def _survey(self, specs: Sequence[RunSpec], runs: int) -> list[int | OptbenchError]:
        new = {spec.cost_id: spec for spec in specs if spec.cost_id not in self._surveyed}
        asked = {key: self._submit(ray_worker.survey, [spec]) for key, spec in new.items()}
        for key, reference in asked.items():
            self._surveyed[key] = 1
            with contextlib.suppress(ray.exceptions.RayError):  # training will report it
                self._surveyed[key] = self._result(reference)
        return [self._surveyed[spec.cost_id] for spec in specs]

    def _submit(self, function: Any, specs: Sequence[RunSpec], *more: Any) -> Any:
        task = specs[0].task
        kinds = {part.type for part in (task.data, task.model, *task.scorers.values())}
        kinds |= {spec.optimizer.type for spec in specs}
        shipped = {kind: files for kind in kinds if (files := plugins.planned(kind))}
        environment = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
        folder, settings = self._folder.path.resolve(), numerics.unusual_settings()
        shipment = ray_worker.Shipment(
            self._command, shipped, folder, self._options, self._board, environment, settings
        )
        # JAX keeps the first accelerator that it sees, so such a worker may not be used again.
        needs: dict[str, dict[str, Any]] = {
            "GPU": {"num_gpus": self._count, "max_calls": 1},
            "TPU": {"resources": {"TPU": self._count}, "max_calls": 1},
            "CPU": {"num_cpus": self._count},
        }
        remote = ray.remote(max_retries=_RETRIES, **needs[self._unit])(function)
        return remote.remote(list(specs), shipment, *more)

    def _ready(self, waiting: Sequence[Any]) -> list[Any]:
        ready, _ = ray.wait(list(waiting), timeout=_POLL_SECONDS)
        for kind, item in ray.get(self._board.collect.remote(self._control.stopping)):
            if kind == "progress":
                self._running.add(item[0])
                self._control.advanced(*item)
            elif kind == "saving":
                self._saving.add(item)
            elif kind == "saved":
                self._saving.discard(item)
            else:
                logger.warning("%s", item)
        return ready

    def _result(self, reference: Any) -> Any:
        while not self._ready([reference]):
            if self._control.stopping:
                ray.cancel(reference, force=True)
                raise StoppedError
        return ray.get(reference)

    def train(self, specs: Sequence[RunSpec], runs: int) -> Iterator[tuple[RunSpec, Record]]:
        options, self._nodes = self._options, machines()[0]
        asked = options.stack or (None if self.on_accelerators and not options.jobs else 1)
        if self._count > 1 and options.stack not in (None, 1):
            logger.warning("--stack has no effect on these runs, as each takes several devices")
        places = min(options.jobs or len(specs), max(int(self._total()), 1))
        jobs = self._jobs(specs, runs, asked if self._count == 1 else 1, places)
        queued, waiting = list(reversed(jobs)), dict[Any, list[RunSpec]]()
        try:
            while queued or waiting:
                while queued and len(waiting) < (options.jobs or len(specs)):
                    job = queued.pop()
                    waiting[self._submit(ray_worker.train, *job)] = job.specs
                for reference in self._ready(list(waiting)):
                    yield from self._records(waiting.pop(reference), reference)
                if self._control.stopping:
                    raise StoppedError
        finally:
            self._stop(waiting)

    def _records(self, specs: list[RunSpec], reference: Any) -> list[tuple[RunSpec, Record]]:
        try:
            ended = ray.get(reference)
        except ray.exceptions.RayError as error:
            ended, reason = {}, str(error).strip().splitlines()[-1]
            for spec in specs:
                folder = self._folder.run(spec.run_id)
                ended[spec.run_id] = folder.record(quiet=True)
                if not is_settled(ended[spec.run_id]):
                    ended[spec.run_id] = Record.failure(f"Ray: {reason}")
                    folder.save_record(ended[spec.run_id])
        if isinstance(ended, OptbenchError):
            raise ended
        return [(spec, ended[spec.run_id]) for spec in specs if spec.run_id in ended]

    def _stop(self, waiting: dict[Any, list[RunSpec]]) -> None:
        """Drop the runs that have not begun, and give the others time to save."""
        if not waiting:
            return
        self._control.stopping = True
        self._ready(list(waiting))
        saving = {ref for ref, own in waiting.items() if self._running & {x.run_id for x in own}}
        for reference in waiting.keys() - saving:
            ray.cancel(reference, force=True)
        names = {reference: name_of(waiting[reference]) for reference in saving}
        try:
            self._wait_for(names)
        finally:
            for reference in names:
                ray.cancel(reference, force=True)
        if names:
            logger.warning("%s did not stop", listing(sorted(names.values())))

    def _wait_for(self, names: dict[Any, str]) -> None:
        """Take out each job as it stops, until the others have had time enough."""
        patience = grace_seconds() + _SECONDS_TO_STOP
        deadline = time.monotonic() + patience
        while names and time.monotonic() < deadline:
            with running(listing(sorted(names.values()))) as work:
                work.saving = True  # so that the deadline here is the one that counts
                for reference in self._ready(list(names)):
                    del names[reference]
            if self._saving & set(names.values()):
                deadline = time.monotonic() + patience

    def time(self, specs: Sequence[RunSpec], runs: int) -> Timing:
        return self._result(self._submit(ray_worker.time, specs))
