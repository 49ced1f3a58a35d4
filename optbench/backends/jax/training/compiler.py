"""Building each task, chain factory and compiled step once, for all the runs that share it."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.bridged_step import BridgedStep
from optbench.backends.jax.training.chain_factory import ChainFactory, structure
from optbench.backends.jax.training.compiled import CompiledStep, CompiledTask, Recompute
from optbench.backends.jax.training.task import Task
from optbench.data.load import Datasets
from optbench.store.spec import RunSpec, TaskSpec

Value = TypeVar("Value")


class Compiler:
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

    def task(self, spec: TaskSpec) -> Task:
        return self._once(spec.id, lambda: Task(spec, self._datasets.get(spec.data, spec.model)))

    def chains(self, spec: RunSpec) -> ChainFactory:
        """The factory that is shared by all the trials of this run's structure."""
        key = structure(self.task(spec.task), spec.optimizer, spec.identity)
        return self._once(key, lambda: self.new_chains(spec))

    def own_chains(self, spec: RunSpec) -> ChainFactory:
        """The factory that a run trains with: a new one, if its numbers must be constants."""
        chains = self.chains(spec)
        if chains.traced:
            return chains
        return self.new_chains(spec)

    def new_chains(self, spec: RunSpec) -> ChainFactory:
        return ChainFactory(self.task(spec.task), spec.optimizer, spec.identity)

    def step(
        self, spec: RunSpec, placement: Placement, recompute: Recompute = Recompute.NEVER
    ) -> CompiledStep:
        """A run's step on this placement, which is compiled when it is first used."""
        task = self.task(spec.task)
        chains = self.own_chains(spec)
        shared = self._once((task, placement.key), lambda: CompiledTask(task, placement))
        kind = CompiledStep
        if chains.bridge:
            kind = BridgedStep
        if not chains.traced:  # compiled for this trial's numbers alone, and so not kept
            return kind(shared, chains, recompute)
        key = chains, placement.key, recompute
        return self._once(key, lambda: kind(shared, chains, recompute))

    def once_for(self, spec: RunSpec, placement: Placement, work: Callable[[], Value]) -> Value:
        """The result of work that compiles a step, for all the runs that share that step."""
        chains = self.chains(spec)
        if not chains.traced:
            return work()
        # A lock for each, so that different steps compile side by side.
        lock, found = self._once((chains, placement.key), lambda: (threading.Lock(), list[Value]()))
        with lock:
            if not found:
                found.append(work())
        return found[0]
