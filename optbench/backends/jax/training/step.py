"""The one training step, pure, for every optimizer, model and placement."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.devices.stacked import in_any_run
from optbench.backends.jax.models.libraries.network import stats_of
from optbench.backends.jax.optim.chain import Chain
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.training import precision
from optbench.backends.jax.training.gradient_count import marked_gradient, with_count
from optbench.backends.jax.training.objective import Objective, Passes
from optbench.backends.jax.training.scoring import with_mean_weight_one
from optbench.backends.jax.training.task import Task, Variables

# After this many smaller loss scales have all failed, the cause is not overflow.
_HOPELESS_BACKOFFS = 40


class Tally(NamedTuple):
    """What the steps report. The sums run since the last evaluation."""

    step: jax.Array
    skipped: jax.Array
    failed_in_a_row: jax.Array
    diverged: jax.Array
    learning_rate: jax.Array
    applied: jax.Array
    loss_sum: jax.Array
    grad_norm_sum: jax.Array
    gradients: jax.Array | None = None  # in the whole run, if they are counted


class TrainState(NamedTuple):
    params: Tree
    stats: Variables
    opt_state: Any  # packed
    scale: precision.ScaleState | None
    tally: Tally


def _stored(task: Task, params: Tree, opt_state: Any) -> tuple[Tree, Any]:
    pure = task.train.precision == "pure_float16"
    return precision.cast(params, jnp.float16) if pure else params, precision.pack(opt_state, pure)


def unpacked(task: Task, chain: Chain, state: TrainState) -> tuple[Tree, Any]:
    """The parameters and the optimizer's state at full width, as its arithmetic needs them."""
    params = jax.tree.map(lambda x, like: x.astype(like.dtype), state.params, task.shapes)
    return params, precision.unpack(state.opt_state, jax.eval_shape(chain.init, task.shapes))


def initial_state(task: Task, chain: Chain, variables: Variables, passes: Passes) -> TrainState:
    stats = stats_of(variables)
    params, opt_state = _stored(task, variables["params"], chain.init(variables["params"]))
    scale = None
    if task.train.scaling:
        scale = precision.initial_scale(task.train.scaling)
    zero, none = jnp.zeros((), jnp.float32), jnp.zeros((), jnp.int32)
    tally = Tally(none, none, none, jnp.zeros((), bool), zero, none, zero, zero)
    if passes.counted:
        tally = tally._replace(gradients=none)
    return TrainState(params, stats, opt_state, scale, tally)


def objective_at(
    task: Task, state: TrainState, batch: Any, key: jax.Array, passes: Passes
) -> Objective:
    key = jax.random.fold_in(key, state.tally.step)
    (inputs, targets), loss_scale = batch, state.scale.scale if state.scale else None
    targets = with_mean_weight_one(targets, passes.axis)
    return Objective(task, state.stats, inputs, targets, key, loss_scale, passes)


def train_step(
    task: Task, chain: Chain, state: TrainState, batch: Any, key: jax.Array, passes: Passes
) -> TrainState:
    """One update on one batch, or on this device's share of it."""
    params, opt_state = unpacked(task, chain, state)
    objective = objective_at(task, state, batch, key, passes)
    loss, grads, stats = objective.value_and_grad(params)
    rate = chain.learning_rate(opt_state.updates)

    def update(grads: Tree) -> tuple[Tree, Any]:
        return chain.update(grads, opt_state, params, **objective.extras(loss, grads))

    if state.tally.gradients is not None:
        (updates, opt_state), taken = with_count(lambda: update(marked_gradient(grads)))
        # The step takes its own gradient even for an optimizer that uses none.
        gradients = state.tally.gradients + jnp.maximum(taken, 1)
        state = state._replace(tally=state.tally._replace(gradients=gradients))
    else:
        updates, opt_state = update(grads)
    params, opt_state = _stored(task, optax.apply_updates(params, updates), opt_state)
    return concluded(objective, state, (params, stats, opt_state), rate, loss, grads)


def concluded(
    objective: Objective,
    state: TrainState,
    moved: tuple[Tree, Any, Any],
    rate: Any,
    loss: Any,
    grads: Tree,
) -> TrainState:
    """The next state: the `moved` parameters, statistics and optimizer, unless they overflowed."""
    task, (params, stats, opt_state) = objective.task, moved
    applied, scale = jnp.isfinite(loss), None
    if task.train.scaling and state.scale:
        # The state is tested too, since a Hessian product can overflow where the gradient did not.
        applied = precision.all_finite((loss, grads, opt_state))
        scale = precision.next_scale(task.train.scaling, state.scale, applied)
        params, stats, opt_state = optax.tree.where(applied, (params, stats, opt_state), state[:3])
    tally = _counted(task, state.tally, applied, rate, loss, optax.tree.norm(grads))
    # A batch without weight has no loss, and its 0 must not lower the logged mean.
    tally = tally._replace(
        applied=jnp.where(objective.has_weight, tally.applied, state.tally.applied)
    )
    return TrainState(params, stats, opt_state, scale, tally)


def _counted(
    task: Task, tally: Tally, applied: jax.Array, rate: Any, loss: jax.Array, grad_norm: Any
) -> Tally:
    scaling = task.train.scaling
    failed = jnp.where(applied, 0, tally.failed_in_a_row + 1)
    return Tally(
        step=tally.step + 1,
        skipped=tally.skipped + (~applied & (scaling is not None)),
        failed_in_a_row=failed,
        diverged=failed > (_HOPELESS_BACKOFFS * scaling.patience if scaling else 0),
        learning_rate=jnp.where(applied, rate, tally.learning_rate).astype(jnp.float32),
        applied=tally.applied + applied,
        loss_sum=tally.loss_sum + jnp.where(applied, loss, 0).astype(jnp.float32),
        grad_norm_sum=tally.grad_norm_sum + jnp.where(applied, grad_norm, 0).astype(jnp.float32),
        gradients=tally.gradients,
    )


def with_sums_from(state: TrainState, every: jax.Array) -> TrainState:
    """With new sums, if its step is a multiple of `every`."""
    fresh, sums = state.tally.step % every == 0, ("applied", "loss_sum", "grad_norm_sum")
    cleared = {name: jnp.where(fresh, 0, getattr(state.tally, name)) for name in sums}
    return state._replace(tally=state.tally._replace(**cleared))


def train_steps(
    task: Task,
    chain: Chain,
    state: TrainState,
    batch_at: Callable[[jax.Array], Any],
    order: jax.Array,
    key: jax.Array,
    passes: Passes,
) -> TrainState:
    """`order[0]` steps, with new sums if they begin at a multiple of `order[1]`.

    The count is an argument, so a call of any length runs the same compiled step, and where a
    run was cut into calls leaves no trace in its numbers. Divergence ends the steps. In a stack,
    a diverged run is carried along while others go on, and its tally stays as it was.
    """

    def more(carry: tuple[jax.Array, TrainState]) -> jax.Array:
        return (carry[0] < order[0]) & in_any_run(~carry[1].tally.diverged)

    def step(carry: tuple[jax.Array, TrainState]) -> tuple[jax.Array, TrainState]:
        index, before = carry
        after = train_step(task, chain, before, batch_at(index), key, passes)
        tally = optax.tree.where(before.tally.diverged, before.tally, after.tally)
        return index + 1, after._replace(tally=tally)

    return jax.lax.while_loop(more, step, (jnp.int32(0), with_sums_from(state, order[1])))[1]
