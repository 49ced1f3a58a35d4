"""The compiled programs around a step that PyTorch takes. Weights are one vector in a `Layout`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from optbench.backends.jax.optim.chain import ChainState
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.training import step
from optbench.backends.jax.training.chain_factory import (
    DROPOUT_STREAM,
    OPTIMIZER_STREAM,
    ChainFactory,
)
from optbench.backends.jax.training.compiled import CompiledStep, CompiledTask, Recompute, RunArgs
from optbench.backends.jax.training.objective import Objective
from optbench.backends.jax.training.step import TrainState
from optbench.backends.jax.training.task import Variables
from optbench.common.errors import logger
from optbench.store.spec import RunSpec

# It is given the weights, the gradient and the report, and returns the next weights.
Update = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# The places in a call's `order`.
_FIRST_STEP, _EVERY, _COUNT, _TICKET = range(4)


def _call_back(function: Callable[..., Any], like: jax.Array, *arguments: jax.Array) -> jax.Array:
    """Inside a program, the result of a function of NumPy arrays, which is shaped as `like`."""
    from jax.experimental.buffer_callback import buffer_callback

    def fill(_: Any, result: Any, *buffers: Any) -> None:
        np.asarray(result)[...] = function(*map(np.asarray, buffers))

    return buffer_callback(fill, jax.ShapeDtypeStruct(like.shape, like.dtype))(*arguments)


@functools.cache
def _can_call_back(device: jax.Device) -> bool:
    """Whether `_call_back` works with this JAX, in which it is an experimental feature."""
    numbers = np.arange(3, dtype=np.float32)
    try:
        negated = jax.jit(lambda x: _call_back(np.negative, x, x))(jax.device_put(numbers, device))
        if np.array_equal(negated, -numbers):
            return True
    except Exception:
        logger.debug("a program could not call back", exc_info=True)
    logger.warning("with this JAX, the steps of PyTorch's optimizers will be slower on a CPU")
    return False


class BridgedStep(CompiledStep):
    """Here `steps` makes the ordinary step's passes for one batch, and leaves out its update.

    It consumes nothing, so a closure can call it again at other weights. Its `order` has the step
    at which the loaded batches begin, the steps between evaluations, a count and a ticket.

    Where it `loops`, it takes that count of whole steps instead, and calls back for the update
    that holds the ticket. On a CPU, leaving the program at each step adds a quarter to a small one.
    """

    def __init__(self, shared: CompiledTask, chains: ChainFactory, recompute: Recompute) -> None:
        super().__init__(shared, chains, recompute)
        assert chains.bridge
        self.bridge = chains.bridge
        self._layout = chains.bridge.layout
        alone_on_cpu = self.placement.platform == "cpu" and self.placement.axis is None
        could_loop = alone_on_cpu and not self.bridge.makes_passes
        self.loops = could_loop and _can_call_back(self.placement.devices[0])
        self._updates: dict[int, Update] = {}
        self._tickets = itertools.count()
        if self.loops:
            self.steps = self.placement.compile(self._loop)
        else:
            self.steps = self.placement.compile(self._gradient)
        self.finish = self.placement.compile(self._finish)
        self.hessian_product = self.placement.compile(self._hessian_product)
        self.sampled_grads = self.placement.compile(self._sampled_grads)

    def outline(self, spec: RunSpec) -> tuple[TrainState, Any, Any, Any, Any]:
        state, args, loaded, _, resident = super().outline(spec)
        return state, args, loaded, self.placement.outline(np.zeros(4, np.int32)), resident

    @contextlib.contextmanager
    def ticket_for(self, update: Update) -> Iterator[int]:
        """Runs share this program, so each must say whose update it is to call."""
        ticket = next(self._tickets)
        self._updates[ticket] = update
        try:
            yield ticket
        finally:
            del self._updates[ticket]

    def _loop(
        self, state: TrainState, args: RunArgs, loaded: Any, order: Any, resident: Any
    ) -> TrainState:
        # The program keeps `update`, so through `self` it would keep itself for ever.
        updates = self._updates

        def update(ticket: np.ndarray, *given: np.ndarray) -> np.ndarray:
            return updates[int(ticket)](*given)

        def more(state: TrainState) -> jax.Array:
            end = order[_FIRST_STEP] + order[_COUNT]
            return jnp.asarray(state.tally.step < end) & ~state.tally.diverged

        def one(state: TrainState) -> TrainState:
            after, grads, report = self._gradient(state, args, loaded, order, resident)
            weights = _call_back(update, grads, order[_TICKET], state.params, grads, report)
            if not self.bridge.finishes:
                return after._replace(params=weights)
            finished = self._finish(state, args, weights, grads)
            applied = after.tally.failed_in_a_row == 0
            unmoved = (weights, after.opt_state)
            weights, opt_state = optax.tree.where(applied, finished, unmoved)
            return after._replace(params=weights, opt_state=opt_state)

        return jax.lax.while_loop(more, one, state)

    def _initial_state(self, variables: Variables, args: RunArgs) -> TrainState:
        state = super()._initial_state(variables, args)
        return state._replace(params=self._layout.flat(state.params))

    def _evaluation_weights(self, state: TrainState, args: RunArgs) -> tuple[Variables, Any]:
        state = state._replace(params=self._layout.tree(state.params))
        return super()._evaluation_weights(state, args)

    def _objective(
        self, state: TrainState, args: RunArgs, loaded: Any, order: Any, resident: Any
    ) -> tuple[Objective, Tree]:
        """The loss on this step's batch, and the weights as the model's tree."""
        own = jax.tree.map(lambda x: x[state.tally.step - order[_FIRST_STEP]], loaded)
        batch = self.shared.feeder.assemble(resident, own)
        key = jax.random.fold_in(args.key, DROPOUT_STREAM)
        objective = step.objective_at(self.task, state, batch, key, self._passes)
        # Or the transposes would be merged into the model's products, and change their kernels.
        return objective, jax.lax.optimization_barrier(self._layout.tree(state.params))

    def _gradient(
        self, state: TrainState, args: RunArgs, loaded: Any, order: Any, resident: Any
    ) -> tuple[TrainState, jax.Array, jax.Array]:
        """The next state without its weights, the optimizer's gradient, and a report.

        That has the loss, the share of the peak rate, the number of the update, and whether it
        is to be made and the run has diverged. One array is fetched far faster than five.
        """
        objective, params = self._objective(state, args, loaded, order, resident)
        chain = self.chains.chain(*args)
        count = state.opt_state.updates
        loss, grads, stats = objective.value_and_grad(params)
        state = step.with_sums_from(state, order[_EVERY])._replace(params=None)
        moved = None, stats, state.opt_state._replace(updates=count + 1)
        after = step.concluded(objective, state, moved, chain.learning_rate(count), loss, grads)
        # A line search needs the loss whose gradient it is given.
        loss += chain.penalty(params)
        share = self.bridge.share(chain, count)
        flags = after.tally.failed_in_a_row == 0, after.tally.diverged
        numbers = jnp.array([loss, share], jnp.float32).view(jnp.int32)
        report = jnp.concatenate([numbers, jnp.array([count + 1, *flags], jnp.int32)])
        return after, self._layout.flat(chain.prepared(grads, params)), report

    def _finish(
        self, state: TrainState, args: RunArgs, moved: jax.Array, grads: jax.Array
    ) -> tuple[jax.Array, ChainState]:
        chain = self.chains.chain(*args)
        return self.bridge.finish(chain, state.opt_state, state.params, moved, grads)

    def _hessian_product(self, direction: jax.Array, *given: Any) -> jax.Array:
        objective, params = self._objective(*given)
        product = jax.jvp(jax.grad(objective), (params,), (self._layout.tree(direction),))[1]
        return self._layout.flat(optax.tree.cast_like(product, params))

    def _sampled_grads(self, state: TrainState, args: RunArgs, *given: Any) -> jax.Array:
        objective, params = self._objective(state, args, *given)
        key = jax.random.fold_in(jax.random.fold_in(args.key, OPTIMIZER_STREAM), state.tally.step)
        sample = objective.extras(jnp.zeros(()), params)["sampled_grad_fn"]
        return self._layout.flat(sample(params, key))
