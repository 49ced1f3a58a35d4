"""Spreading a study's runs over a Ray cluster whose machines share the results folder."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import InitVar, dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optbench.devices import numerics
from optbench.devices.options import Options
from optbench.errors import InputError, OptbenchError, logger
from optbench.execution import ray_worker
from optbench.execution.executor import Executor
from optbench.execution.ray_cluster import Board
from optbench.recipe import plugins
from optbench.recipe.schema import Train
from optbench.store.records import Record, is_settled
from optbench.training.control import StoppedError
from optbench.training.spec import RunSpec

_FORWARDED = ("OPTBENCH_DATA", "OPTBENCH_OFFLINE", "OPTBENCH_CPU_REWRITES")
_RETRIES = 3
_POLL_SECONDS = 0.3
_SECONDS_TO_SAVE = 30


@dataclass
class RayExecutor(Executor):
    options: InitVar[Options]

    def __post_init__(self, options: Options) -> None:
        self._count = options.devices or options.model_shards
        self._options = replace(options, executor="local", ray_address=None, devices=self._count)
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if any(node.get("TPU") for node in self._nodes):
            raise InputError("Ray is not supported on TPUs", "use --coordinator on a TPU pod")
        self._unit = "GPU" if any(node.get("GPU") for node in self._nodes) else "CPU"
        if self._count > max(max(node.get(self._unit, 0) for node in self._nodes), 1):
            message = f"no machine of the cluster has {self._count} {self._unit}s for one run"
            raise InputError(message, "lower --devices or --model-shards")
        # The board lives beside the driver, so that no lost worker takes it along.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        board: Any = ray.remote(Board)
        self._board = board.options(num_cpus=0, scheduling_strategy=here).remote()
        self._running: set[str] = set()
        self._command = uuid.uuid4().hex

    def __str__(self) -> str:
        total = sum(node.get(self._unit, 0) for node in self._nodes)
        machines = f"{len(self._nodes)} machine{'s' * (len(self._nodes) > 1)}"
        return f"Ray: {machines}, {total:g} {self._unit}s, {self._count} for each run"

    def check(self, train: Train, runs: int) -> None:
        """Each worker checks its own devices."""

    def _submit(self, function: Any, specs: Sequence[RunSpec]) -> Any:
        task = specs[0].task
        kinds = {part.type for part in (task.data, task.model, task.loss)}
        kinds |= {spec.optimizer.type for spec in specs}
        shipped = {kind: files for kind in kinds if (files := plugins.planned(kind))}
        environment = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
        folder, settings = self._folder.path.resolve(), numerics.unusual_settings()
        shipment = ray_worker.Shipment(
            self._command, shipped, folder, self._options, self._board, environment, settings
        )
        # JAX keeps the first GPU that it sees, so a GPU's worker may not be used again.
        on_gpus = {"num_gpus": self._count, "max_calls": 1}
        needs: dict[str, Any] = on_gpus if self._unit == "GPU" else {"num_cpus": self._count}
        return ray.remote(max_retries=_RETRIES, **needs)(function).remote(list(specs), shipment)

    def _ready(self, waiting: Sequence[Any]) -> list[Any]:
        ready, _ = ray.wait(list(waiting), timeout=_POLL_SECONDS)
        for kind, item in ray.get(self._board.collect.remote(self._control.stopping)):
            if kind == "progress":
                self._running.add(item[0])
                self._control.advanced(*item)
            else:
                logger.warning("%s", item)
        return ready

    def train(self, specs: Sequence[RunSpec], runs: int) -> Iterator[tuple[RunSpec, Record]]:
        queued, waiting = list(reversed(specs)), dict[Any, RunSpec]()
        try:
            while queued or waiting:
                while queued and len(waiting) < (self._options.jobs or len(specs)):
                    spec = queued.pop()
                    waiting[self._submit(ray_worker.train, [spec])] = spec
                for reference in self._ready(list(waiting)):
                    spec = waiting.pop(reference)
                    if record := self._record(spec, reference):
                        yield spec, record
                if self._control.stopping:
                    raise StoppedError
        finally:
            self._stop(waiting)

    def _record(self, spec: RunSpec, reference: Any) -> Record | None:
        try:
            result = ray.get(reference)
        except ray.exceptions.RayError as error:
            folder, reason = self._folder.run(spec.run_id), str(error).strip().splitlines()[-1]
            result = folder.record(quiet=True)
            if not is_settled(result):
                result = Record.failure(f"Ray: {reason}")
                folder.save_record(result)
        if isinstance(result, OptbenchError):
            raise result
        return result

    def _stop(self, waiting: dict[Any, RunSpec]) -> None:
        """Drop the runs that have not begun, and give the others time to save."""
        if not waiting:
            return
        self._control.stopping = True
        self._ready(list(waiting))
        saving = {ref for ref, spec in waiting.items() if spec.run_id in self._running}
        for reference in waiting.keys() - saving:
            ray.cancel(reference, force=True)
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        while saving and time.monotonic() < deadline:
            saving -= set(self._ready(list(saving)))

    def time(self, specs: Sequence[RunSpec], runs: int) -> tuple[list[float], str]:
        reference = self._submit(ray_worker.time, specs)
        while not self._ready([reference]):
            if self._control.stopping:
                ray.cancel(reference, force=True)
                raise StoppedError
        return ray.get(reference)
