"""The compiled programs around a step that PyTorch takes. Weights are one vector in a `Layout`."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from optbench.optim.chain import ChainState
from optbench.optim.interface import Tree
from optbench.training import step
from optbench.training.chains import DROPOUT_STREAM, OPTIMIZER_STREAM, ChainFactory
from optbench.training.compiled import CompiledStep, CompiledTask, Recompute, RunArgs
from optbench.training.objective import Objective
from optbench.training.step import TrainState
from optbench.training.task import Variables


class BridgedStep(CompiledStep):
    """Here `steps` makes the ordinary step's passes for one batch, and leaves out its update.

    It consumes nothing, so a closure can call it again at other weights. Its `order[0]` is the
    step at which the loaded batches begin.
    """

    def __init__(self, shared: CompiledTask, chains: ChainFactory, recompute: Recompute) -> None:
        super().__init__(shared, chains, recompute)
        assert chains.bridge
        self.bridge, self._layout = chains.bridge, chains.bridge.layout
        self.steps = self.placement.compile(self._gradient)
        self.finish = self.placement.compile(self._finish)
        self.hessian_product = self.placement.compile(self._hessian_product)
        self.sampled_grads = self.placement.compile(self._sampled_grads)

    def _initial_state(self, variables: Variables, args: RunArgs) -> TrainState:
        state = super()._initial_state(variables, args)
        return state._replace(params=self._layout.flat(state.params))

    def _evaluation_weights(self, state: TrainState, args: RunArgs) -> tuple[Variables, Any]:
        state = state._replace(params=self._layout.tree(state.params))
        return super()._evaluation_weights(state, args)

    def _objective(
        self, state: TrainState, args: RunArgs, loaded: Any, order: Any, resident: Any
    ) -> tuple[Objective, Tree]:
        own = jax.tree.map(lambda x: x[state.tally.step - order[0]], loaded)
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
        chain, count = self.chains.chain(*args), state.opt_state.updates
        loss, grads, stats = objective.value_and_grad(params)
        state = step.with_sums_from(state, order[1])._replace(params=None)
        moved = None, stats, state.opt_state._replace(updates=count + 1)
        after = step.concluded(self.task, state, moved, chain.learning_rate(count), loss, grads)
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
