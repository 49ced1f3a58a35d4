"""Runs on their devices. Training, timing and `check` all take their steps here."""

import functools
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from optbench.backends.jax.optim.groups import named_arrays
from optbench.backends.jax.training.compiled import CompiledStep
from optbench.backends.jax.training.step import Tally, TrainState
from optbench.backends.jax.training.task import Variables
from optbench.store.arrays import Arrays
from optbench.store.spec import RunSpec

_NO_LIMIT = 2**31 - 1


@dataclass(eq=False)
class Run:
    """Where one run stands."""

    spec: RunSpec
    row: int  # in its stack
    tally: Tally = field(init=False)
    seconds: float = 0.0  # spent in `advance`
    ended: bool = False

    @property
    def step(self) -> int:
        return int(self.tally.step)


class Stack:
    """The runs that one compiled call advances: a lone one, unless the placement is stacked.

    They need not be at the same step. A list that a method returns has an entry for each `row`.
    """

    def __init__(self, specs: Sequence[RunSpec], compiled: CompiledStep) -> None:
        self.compiled = compiled
        self.placement = compiled.placement
        self.runs = [Run(spec, row) for row, spec in enumerate(specs)]
        self._feeder = compiled.shared.feeder
        self._batches = functools.cache(self._feeder.batches)
        self._loader = ThreadPoolExecutor(1)
        self._ahead: tuple[int, Future[Any]] | None = None
        self._args = self.placement.put(self.placement.join([compiled.args(x) for x in specs]))
        self._resident = jax.block_until_ready(self.placement.put_whole(self._feeder.resident))
        self._hold(compiled.start(compiled.shared.initial(self._args.key), self._args), self.runs)

    def _each(self, tree: Any) -> list[Any]:
        """Each row's part of a tree, on the host. It waits for the devices."""
        return self.placement.split(self.placement.get(tree))

    def _hold(self, state: TrainState, runs: Sequence[Run]) -> None:
        """Take on a new state, and bring these runs' tallies up to date."""
        self.state = state
        tallies = self._each(state.tally)
        for run in runs:
            run.tally = tallies[run.row]

    def going(self, until: int) -> list[Run]:
        """The runs that still have steps to take before step `until`."""
        alive = [run for run in self.runs if not run.tally.diverged and not run.ended]
        return [run for run in alive if run.step < until]

    def prepare(self) -> None:
        """Compile the step now, so that no clock is running while it happens."""
        loaded = self._feeder.feed([(self._batches(self.runs[0].spec.seed), 0)], 1)
        count_and_period = self.placement.put(np.zeros(2, np.int32))
        self.compiled.steps.prepare(
            self.state, self._args, loaded, count_and_period, self._resident
        )

    def advance(self, until: int, every: int = _NO_LIMIT, most: int = _NO_LIMIT) -> int:
        """Take up to `most` steps toward step `until` in one compiled call, and return how many.

        No run crosses a multiple of `every`, at which its tally's sums start again.
        """
        began = time.perf_counter()
        going = self.going(until)
        now = {run: run.step for run in going}
        count, loading = self._ahead or self._load(now, until, every, most)
        # Before the call, because a GPU holds the calling thread for as long as the loop lasts.
        later = {run: step + count for run, step in now.items() if step + count < until}
        self._ahead = None
        if later:
            self._ahead = self._load(later, until, every, most)
        state = self._stepped(loading.result(), count, min(every, _NO_LIMIT))
        self._hold(state, going)
        for run in going:
            run.seconds += time.perf_counter() - began
        return count

    def _load(
        self, steps: dict[Run, int], until: int, every: int, most: int
    ) -> tuple[int, Future[Any]]:
        """The length of the call that begins at these steps, and its batches, as they load."""
        count = min(most, self._feeder.steps_per_call)
        starts = {}
        for run, step in steps.items():
            count = min(count, until - step, every - step % every)
            starts[run] = (self._batches(run.spec.seed), step)
        # The row of a run that has ended is still computed, on any batches, and never read.
        any_start = next(iter(starts.values()))
        rows = [starts.get(run, any_start) for run in self.runs]
        return count, self._loader.submit(self._feeder.feed, rows, count)

    def _stepped(self, loaded: Any, count: int, every: int) -> TrainState:
        count_and_period = self.placement.put(np.array([count, every], np.int32))
        state: TrainState = self.compiled.steps(
            self.state, self._args, loaded, count_and_period, self._resident
        )
        return state

    def advance_to(self, step: int) -> Self:
        while self.going(step):
            self.advance(step)
        return self

    def _to_evaluate(self) -> TrainState:
        return self.state

    def readout(self) -> tuple[Variables, list[dict[str, Any]]]:
        """The variables to evaluate, on the devices, and the optimizer's diagnostics."""
        variables, diagnostics = self.compiled.readout(self._to_evaluate(), self._args)
        if self.compiled.chains.averages and self.compiled.task.has_stats:
            # Batches of their own, since the loader's thread may be using the others.
            batches = [self._feeder.batches(run.spec.seed) for run in self.runs]
            shared = self.compiled.shared
            variables = shared.with_fresh_statistics(variables, batches, self._args.key)
        return variables, self._each(diagnostics)

    def weights(self) -> list[Arrays]:
        return self.on_host(self.readout()[0])

    def on_host(self, variables: Variables) -> list[Arrays]:
        return [named_arrays(own) for own in self._each(variables)]

    def on_devices(self, weights: dict[Run, Arrays]) -> Variables:
        """The inverse of `on_host`. The other runs' rows repeat one of these."""
        shapes = self.compiled.task.variables
        any_weights = next(iter(weights.values()))
        trees = []
        for run in self.runs:
            own = weights.get(run, any_weights)
            leaves = [own[path] for path in named_arrays(shapes)]
            trees.append(jax.tree.unflatten(jax.tree.structure(shapes), leaves))
        return self.placement.put(self.placement.join(trees))

    def checkpoints(self) -> list[Arrays]:
        """Each is the same as that of the run alone, which can therefore resume in any company."""
        return [named_arrays(state) for state in self._each(self.state)]

    def restore(self, stored: dict[Run, Arrays]) -> list[Run]:
        """Go on from those checkpoints whose arrays fit the state, and return their runs."""
        rows = [named_arrays(state) for state in self._each(self.state)[: len(self.runs)]]
        counts_gradients = self.state.tally.gradients is not None
        restored = []
        for run, checkpoint in stored.items():
            checkpoint = _with_gradient_count(checkpoint, counts_gradients)
            if _layout(checkpoint) == _layout(rows[run.row]):
                rows[run.row] = checkpoint
                restored.append(run)
        structure = jax.tree.structure(self.state)
        states = [jax.tree.unflatten(structure, row.values()) for row in rows]
        del self.state  # the devices may not have room for two
        self._hold(self.placement.put(self.placement.join(states)), restored)
        return restored

    def gradient_evaluations(self, run: Run) -> float | None:
        """The gradients that a run has taken so far, or None if they could not be counted."""
        declared = self.compiled.chains.sample.optimizer.gradient_evaluations
        if declared:
            return float(declared(run.step))
        if run.tally.gradients is not None:
            return int(run.tally.gradients)
        if self.compiled.chains.calls:
            return None
        return run.step

    @property
    def exceptions(self) -> list[str]:
        """How its runs depart from the shared rules."""
        found = list(self.compiled.chains.sample.exceptions)
        if "device_mean" in self.compiled.chains.calls:
            devices = 1
            if self.placement.axis:
                devices = self.placement.replicas
            found.append(f"depends on the number of devices in a run, here {devices}")
        where = self.compiled.recompute
        if where:
            found.append(f"recomputes the model's blocks {where} to fit, which costs time")
        return found

    @property
    def state_bytes(self) -> int:
        """The size of one copy of one run's optimizer's own state, with any average."""
        leaves = jax.tree.leaves((self.state.opt_state.inner, self.state.opt_state.average))
        size = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
        if self.placement.axis:
            return size // self.placement.replicas
        return size // self.placement.width


def _layout(checkpoint: Arrays) -> list[Any]:
    return [(name, array.shape, array.dtype) for name, array in checkpoint.items()]


def _with_gradient_count(checkpoint: Arrays, wanted: bool) -> Arrays:
    """The checkpoint with a count of gradients if one is `wanted`, and otherwise without."""
    if not wanted:
        return {name: array for name, array in checkpoint.items() if name != "tally/gradients"}
    if "tally/gradients" in checkpoint or "tally/step" not in checkpoint:
        return checkpoint
    # A run that was stored without a count took at least one gradient a step.
    return checkpoint | {"tally/gradients": checkpoint["tally/step"]}
