"""A run on its devices. Training, timing and `check` all take their steps here."""

import math
import time
from typing import Any, Self

import jax
import numpy as np

from optbench.optim.groups import tensor_paths
from optbench.store.arrays import Arrays
from optbench.training.compiled import CompiledStep
from optbench.training.spec import RunSpec
from optbench.training.step import Tally, TrainState
from optbench.training.task import Variables

_NO_LIMIT = 2**31


def named_arrays(tree: Any) -> Arrays:
    return dict(zip(tensor_paths(tree), jax.tree.leaves(tree), strict=True))


class Run:
    def __init__(self, spec: RunSpec, compiled: CompiledStep) -> None:
        self.spec, self.compiled, self.placement = spec, compiled, compiled.placement
        self.seconds = 0.0  # spent in `advance`
        self._shared, self._args = compiled.shared, compiled.args(spec)
        self._batches = self._shared.batches(spec.seed)
        self._ahead: tuple[int, Any] | None = None
        self._hold(compiled.start(self._shared.init(self._args.key), self._args))

    def _hold(self, state: TrainState) -> None:
        self.state = state
        self.tally: Tally = self.placement.get(state.tally)  # which waits for the devices
        self.step = int(self.tally.step)

    def prepare(self) -> None:
        """Compile the step now, so that no clock is running while it happens."""
        batches, order = self._shared.feed(self._batches, 0, 1), np.zeros(2, np.int32)
        self.compiled.steps.prepare(self.state, self._args, batches, self.placement.put(order))

    def advance(self, until: int, every: int = _NO_LIMIT, most: int = _NO_LIMIT) -> int:
        """Take up to `most` steps toward step `until` in one compiled call, and return how many.

        A call never crosses a multiple of `every`, at which the tally's sums start again.
        """

        def load(start: int) -> tuple[int, Any]:
            count = min(until - start, every - start % every, most, self._shared.steps_per_call)
            return count, self._shared.feed(self._batches, start, count)

        began = time.perf_counter()
        count, batches = self._ahead or load(self.step)
        order = self.placement.put(np.array([count, self.step % every == 0], np.int32))
        state = self.compiled.steps(self.state, self._args, batches, order)
        # An accelerator is busy by now, so its next batches cost no time.
        self._ahead = load(self.step + count) if self.step + count < until else None
        self._hold(state)
        self.seconds += time.perf_counter() - began
        return count

    def advance_to(self, step: int) -> Self:
        while self.step < step and not self.tally.diverged:
            self.advance(step)
        return self

    def readout(self) -> tuple[Variables, dict[str, Any]]:
        """The variables to evaluate, and the optimizer's diagnostics."""
        variables, diagnostics = self.compiled.readout(self.state, self._args)
        if self.compiled.chains.averages and self.compiled.task.has_stats:
            variables = self._shared.with_fresh_statistics(variables, self._batches, self._args.key)
        return variables, self.placement.get(diagnostics)

    def checkpoint(self) -> Arrays:
        return named_arrays(self.placement.get(self.state))

    def restore(self, arrays: Arrays) -> bool:
        """Go on from a checkpoint, if its arrays are the ones that this run's state has."""
        theirs, ours = (
            [(name, array.shape, array.dtype) for name, array in named.items()]
            for named in (arrays, self.checkpoint())
        )
        if theirs == ours:
            state = jax.tree.unflatten(jax.tree.structure(self.state), arrays.values())
            self._hold(self.placement.put(state))
        return theirs == ours

    @property
    def state_bytes(self) -> int:
        """The size of one copy of the optimizer's own state."""
        leaves = jax.tree.leaves(self.state.opt_state.inner)
        size = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
        return size // self.placement.replicas if self.placement.axis else size
