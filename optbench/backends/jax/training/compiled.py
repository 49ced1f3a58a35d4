"""The compiled functions of one optimizer on one task and placement, shared by its runs."""

from enum import StrEnum
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from optbench.backends.jax.devices.fused_attention import fusing
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.models.kernels import Kernels
from optbench.backends.jax.models.libraries.network import stats_of
from optbench.backends.jax.optim.groups import named_arrays
from optbench.backends.jax.training import step
from optbench.backends.jax.training.chain_factory import (
    DROPOUT_STREAM,
    INIT_STREAM,
    ChainFactory,
    seed_key,
)
from optbench.backends.jax.training.counting import gradient_counter
from optbench.backends.jax.training.evaluation import Evaluator
from optbench.backends.jax.training.feeding import make_feeder
from optbench.backends.jax.training.objective import Passes, micro_batches
from optbench.backends.jax.training.step import TrainState
from optbench.backends.jax.training.task import Task, Variables
from optbench.data.batches import Batches
from optbench.store.spec import RunSpec

_STATISTICS_BATCHES = 16


class Recompute(StrEnum):
    """Where a model's blocks are computed a second time, so as not to be kept in memory."""

    NEVER = ""
    CURVATURE = "in the passes that the optimizer makes itself"
    ALWAYS = "in every backward pass"


class RunArgs(NamedTuple):
    """What differs between the runs that share a compiled step."""

    key: Any  # from the seed
    numbers: dict[str, Any]  # the learning rate and the other real-valued settings, by dotted key


class CompiledTask:
    """The part that does not depend on the optimizer."""

    def __init__(self, task: Task, placement: Placement) -> None:
        if task.spec.full_float32:
            placement = placement.in_full_float32()
        self.task = task
        self.placement = placement
        self.fuses = None
        if task.spec.model.arguments.get("fused_attention") is not False:
            self.fuses = fusing(placement)
        self.feeder = make_feeder(task, placement)
        self.evaluator = Evaluator(task, placement, Kernels(self.fuses))
        self.init = placement.compile(self._init, rarely_run=True)
        self._statistics = placement.compile(self._average_statistics)

    def _init(self, key: jax.Array, given: dict[str, jax.Array]) -> Variables:
        drawn = self.task.init(jax.random.fold_in(key, INIT_STREAM))
        leaves = [given.get(path, leaf) for path, leaf in named_arrays(drawn).items()]
        return jax.tree.unflatten(jax.tree.structure(drawn), leaves)

    def initial(self, key: Any) -> Variables:
        """A seed's first weights. Those of `init_from` are arguments, and never drawn."""
        return self.init(key, self.placement.put(self.placement.join([self.task.start])))

    def with_fresh_statistics(
        self, variables: Variables, batches: list[Batches], key: Any
    ) -> Variables:
        """Batch statistics measured at these weights, on each run's first batches."""
        inputs = self.placement.join([own.steps(0, _STATISTICS_BATCHES)[0] for own in batches])
        return self._statistics(variables, self.placement.put_batches(inputs), key)

    def _average_statistics(self, variables: Variables, inputs: Any, key: Any) -> Variables:
        stats = stats_of(variables)

        def measure(inputs: Any) -> Any:
            _, moved = self.task.forward(
                variables["params"], stats, inputs, key, axis_name=self.placement.axis, momentum=0.0
            )
            return moved["batch_stats"]

        by_batch = jax.vmap(lambda batch: micro_batches(batch, self.task.train.accumulate))(inputs)
        in_a_row = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), by_batch)
        measured = jax.lax.map(measure, in_a_row)
        return {**variables, "batch_stats": jax.tree.map(lambda x: x.mean(0), measured)}


class CompiledStep:
    """`start` makes a state, `steps` consumes one to make the next, and `readout` reads one."""

    def __init__(self, shared: CompiledTask, chains: ChainFactory, recompute: Recompute) -> None:
        self.shared = shared
        self.task = shared.task
        self.placement = shared.placement
        self.chains = chains
        self.recompute = recompute
        counter = None
        if chains.calls and not chains.sample.optimizer.gradient_evaluations:
            counter = gradient_counter()
        self._passes = Passes(
            self.placement.axis,
            gradient=Kernels(shared.fuses, recompute is Recompute.ALWAYS),
            # cuDNN's attention has no second derivative.
            curvature=Kernels(None, recompute is not Recompute.NEVER),
            frozen=chains.sample.frozen,
            counter=counter,
        )
        self.start = self.placement.compile(self._initial_state)
        self.steps = self.placement.compile(self._train_steps, donate=(0,), common=(3, 4))
        self.readout = self.placement.compile(self._evaluation_weights)

    def args(self, spec: RunSpec) -> RunArgs:
        return RunArgs(seed_key(spec.seed), self.chains.numbers(spec.optimizer))

    def outline(self, spec: RunSpec) -> tuple[TrainState, Any, Any, Any, Any]:
        """The arguments of `steps` for a run alone, as shapes on the devices."""
        placement = self.placement
        feeder = self.shared.feeder
        args = self.args(spec)
        return (
            placement.outline(jax.eval_shape(self._initial_state, self.task.variables, args)),
            placement.outline(args),
            placement.outline_batches(feeder.shapes),
            placement.outline(np.zeros(2, np.int32)),
            placement.outline_whole(feeder.resident),
        )

    def _initial_state(self, variables: Variables, args: RunArgs) -> TrainState:
        return step.initial_state(self.task, self.chains.chain(*args), variables, self._passes)

    def _train_steps(
        self, state: TrainState, args: RunArgs, loaded: Any, count_and_period: Any, resident: Any
    ) -> TrainState:
        def batch_at(index: jax.Array) -> Any:
            return self.shared.feeder.assemble(resident, jax.tree.map(lambda x: x[index], loaded))

        key = jax.random.fold_in(args.key, DROPOUT_STREAM)
        # The chain is built under the trace, so a run's learning rate is an argument of the step.
        chain = self.chains.chain(args.key, args.numbers)
        return step.train_steps(
            self.task, chain, state, batch_at, count_and_period, key, self._passes
        )

    def _evaluation_weights(self, state: TrainState, args: RunArgs) -> tuple[Variables, Any]:
        """The variables to score, and the optimizer's diagnostics."""
        chain = self.chains.chain(args.key, args.numbers)
        params, opt_state = step.unpacked(self.task, chain, state)
        weights = chain.eval_params(opt_state, params)
        diagnostics = chain.diagnostics(opt_state)
        if state.scale is not None:
            diagnostics |= {"loss_scale": state.scale.scale, "skipped_steps": state.tally.skipped}
        return {**state.stats, "params": optax.tree.cast_like(weights, params)}, diagnostics
