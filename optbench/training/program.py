"""The compiled functions of one optimizer on one task and placement, shared by its runs."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from optbench.data.batches import Batches
from optbench.optim.chain import Chain
from optbench.training import step
from optbench.training.evaluation import Evaluator
from optbench.training.method import DROPOUT_STREAM, INIT_STREAM, Method, Probe, seed_key
from optbench.training.objective import micro_batches
from optbench.training.placement import Placement
from optbench.training.step import TrainState
from optbench.training.task import Task, Variables

_MAX_STEPS_PER_CALL = 64
_MAX_BYTES_PER_CALL = 2**23
_STATISTICS_BATCHES = 16


class Knobs(NamedTuple):
    """What differs between the runs that share a program."""

    key: Any
    numbers: dict[str, Any]


class TaskProgram:
    """The part that does not depend on the optimizer."""

    def __init__(self, task: Task, placement: Placement) -> None:
        self.task, self.placement = task, placement
        self.evaluator = Evaluator(task, placement)
        self.init = placement.compile(self._init, rarely_run=True)
        self._statistics = placement.compile(self._average_statistics)
        example = task.dataset.train.take(np.zeros(1, np.int64))
        batch_bytes = task.train.batch_size * sum(array.nbytes for array in example)
        self.steps_per_call = int(
            np.clip(_MAX_BYTES_PER_CALL // batch_bytes, 1, _MAX_STEPS_PER_CALL)
        )

    def _init(self, key: jax.Array) -> Variables:
        return self.task.init(jax.random.fold_in(key, INIT_STREAM))

    def batches(self, seed: int) -> Batches:
        train = self.task.train
        return Batches(self.task.dataset, batch_size=train.batch_size, order=train.order, seed=seed)

    def feed(self, batches: Batches, start: int, count: int) -> Any:
        """The batches of `count` steps on the devices, padded to the one compiled shape."""

        def padded(array: np.ndarray) -> np.ndarray:
            if count == self.steps_per_call:
                return array
            full = np.zeros((self.steps_per_call, *array.shape[1:]), array.dtype)
            full[:count] = array
            return full

        return self.placement.put_batches(tuple(map(padded, batches.steps(start, count))))

    def with_fresh_statistics(self, variables: Variables, seed: int, key: Any) -> Variables:
        """Batch statistics measured at these weights, on the run's first batches."""
        inputs, _ = self.batches(seed).steps(0, _STATISTICS_BATCHES)
        return self._statistics(variables, self.placement.put_batches(inputs), key)

    def _average_statistics(self, variables: Variables, inputs: jax.Array, key: Any) -> Variables:
        stats = {name: tree for name, tree in variables.items() if name != "params"}

        def measure(inputs: jax.Array) -> Any:
            _, moved = self.task.forward(
                variables["params"], stats, inputs, key, axis_name=self.placement.axis, momentum=0.0
            )
            return moved["batch_stats"]

        micro = jax.vmap(lambda x: micro_batches(x, self.task.train.accumulate))(inputs)
        measured = jax.lax.map(measure, micro.reshape(-1, *micro.shape[2:]))
        return {**variables, "batch_stats": jax.tree.map(lambda x: x.mean(0), measured)}


class Program:
    def __init__(self, shared: TaskProgram, method: Method, probe: Probe) -> None:
        self.shared, self.task, self.placement = shared, shared.task, shared.placement
        self._method, self.probe = method, probe
        self.outline = method.outline()
        self._start = self.placement.compile(self._initial_state)
        self._readout = self.placement.compile(self._evaluation_weights)
        self.steps = self.placement.compile(self._train_steps, donate=(0,))
        self._averages = False

    def knobs(self, method: Method, seed: int) -> Knobs:
        numbers = method.numbers if self.probe.traced else {}
        return self.placement.put(
            Knobs(seed_key(seed), {name: np.float32(value) for name, value in numbers.items()})
        )

    def start(self, knobs: Knobs) -> TrainState:
        return self._start(self.shared.init(knobs.key), knobs)

    def prepare(self, state: TrainState, knobs: Knobs) -> None:
        """Compile the step now, so that no clock is running while it happens."""
        batches = self.shared.feed(self.shared.batches(0), 0, 1)
        self.steps.prepare(state, knobs, batches, self.placement.put(np.zeros(2, np.int32)))

    def advance(
        self, state: TrainState, knobs: Knobs, batches: Any, count: int, fresh: bool = False
    ) -> TrainState:
        """Take `count` steps, consuming `state`. With `fresh`, the tally's sums start again."""
        order = self.placement.put(np.array([count, fresh], np.int32))
        return self.steps(state, knobs, batches, order)

    def readout(
        self, state: TrainState, knobs: Knobs, seed: int
    ) -> tuple[Variables, dict[str, Any]]:
        """The variables to evaluate, and the optimizer's diagnostics."""
        variables, diagnostics = self._readout(state, knobs)
        if self._averages and self.task.has_stats:
            variables = self.shared.with_fresh_statistics(variables, seed, knobs.key)
        return variables, self.placement.get(diagnostics)

    def _chain(self, knobs: Knobs) -> Chain:
        return self._method.chain(knobs.key, knobs.numbers)

    def _initial_state(self, variables: Variables, knobs: Knobs) -> TrainState:
        return step.initial_state(self.task, self._chain(knobs), variables)

    def _train_steps(self, state: TrainState, knobs: Knobs, batches: Any, order: Any) -> TrainState:
        key = jax.random.fold_in(knobs.key, DROPOUT_STREAM)
        chain, axis = self._chain(knobs), self.placement.axis
        return step.train_steps(self.task, chain, state, batches, order, key, axis)

    def _evaluation_weights(self, state: TrainState, knobs: Knobs) -> tuple[Variables, Any]:
        chain = self._chain(knobs)
        params, opt_state = step.unpacked(self.task, chain, state)
        weights = chain.eval_params(opt_state, params)
        self._averages = weights is not params  # known only once the optimizer's state is traced
        diagnostics = chain.diagnostics(opt_state)
        if state.scale is not None:
            diagnostics |= {"loss_scale": state.scale.scale, "skipped_steps": state.tally.skipped}
        return {**state.stats, "params": optax.tree.cast_like(weights, params)}, diagnostics
