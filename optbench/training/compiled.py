"""The compiled functions of one optimizer on one task and placement, shared by its runs."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from optbench.data.batches import Batches
from optbench.devices.placement import Placement
from optbench.training import step
from optbench.training.chains import DROPOUT_STREAM, INIT_STREAM, ChainFactory, seed_key
from optbench.training.evaluation import Evaluator
from optbench.training.objective import micro_batches
from optbench.training.spec import RunSpec
from optbench.training.step import TrainState
from optbench.training.task import Task, Variables

_MAX_STEPS_PER_CALL = 64
_MAX_BYTES_PER_CALL = 2**23
_STATISTICS_BATCHES = 16


class RunArgs(NamedTuple):
    """What differs between the runs that share a compiled step."""

    key: Any
    numbers: dict[str, Any]


class CompiledTask:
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

    def with_fresh_statistics(self, variables: Variables, batches: Batches, key: Any) -> Variables:
        """Batch statistics measured at these weights, on the run's first batches."""
        inputs, _ = batches.steps(0, _STATISTICS_BATCHES)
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


class CompiledStep:
    """`start` makes a state, `steps` consumes one to make the next, and `readout` reads one."""

    def __init__(self, shared: CompiledTask, chains: ChainFactory) -> None:
        self.shared, self.task, self.placement = shared, shared.task, shared.placement
        self.chains = chains
        self.start = self.placement.compile(self._initial_state)
        self.steps = self.placement.compile(self._train_steps, donate=(0,))
        self.readout = self.placement.compile(self._evaluation_weights)

    def args(self, spec: RunSpec) -> RunArgs:
        return self.placement.put(RunArgs(seed_key(spec.seed), self.chains.numbers(spec.optimizer)))

    def _initial_state(self, variables: Variables, args: RunArgs) -> TrainState:
        return step.initial_state(self.task, self.chains.chain(*args), variables)

    def _train_steps(
        self, state: TrainState, args: RunArgs, batches: Any, order: Any
    ) -> TrainState:
        key = jax.random.fold_in(args.key, DROPOUT_STREAM)
        chain, axis = self.chains.chain(*args), self.placement.axis
        return step.train_steps(self.task, chain, state, batches, order, key, axis)

    def _evaluation_weights(self, state: TrainState, args: RunArgs) -> tuple[Variables, Any]:
        chain = self.chains.chain(*args)
        params, opt_state = step.unpacked(self.task, chain, state)
        weights = chain.eval_params(opt_state, params)
        diagnostics = chain.diagnostics(opt_state)
        if state.scale is not None:
            diagnostics |= {"loss_scale": state.scale.scale, "skipped_steps": state.tally.skipped}
        return {**state.stats, "params": optax.tree.cast_like(weights, params)}, diagnostics
