"""The one training step, pure, for every optimizer, model and placement.

`train_step` takes the batch's gradient from an `Objective`, has the `Chain` turn it into updates,
and adds those to the parameters. The learning rate is applied inside the chain.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.devices.branches import in_any_run
from optbench.backends.jax.models.libraries.network import stats_of
from optbench.backends.jax.optim.chain import Chain
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.training import precision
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
    """The parameters and the optimizer's state in the format in which a `TrainState` holds them."""
    pure = task.train.precision == "pure_float16"
    if pure:
        params = precision.cast(params, jnp.float16)
    return params, precision.pack(opt_state, halve=pure)


def unpacked(task: Task, chain: Chain, state: TrainState) -> tuple[Tree, Any]:
    """The parameters and the optimizer's state at full width, as its arithmetic needs them."""
    params = jax.tree.map(lambda x, like: x.astype(like.dtype), state.params, task.shapes)
    return params, precision.unpack(state.opt_state, jax.eval_shape(chain.init, task.shapes))


def initial_state(task: Task, chain: Chain, variables: Variables, passes: Passes) -> TrainState:
    """A run's state at step 0, given its first weights."""
    stats = stats_of(variables)
    params, opt_state = _stored(task, variables["params"], chain.init(variables["params"]))
    scale = None
    if task.train.scaling:
        scale = precision.initial_scale(task.train.scaling)
    zero = jnp.zeros((), jnp.float32)
    zero_count = jnp.zeros((), jnp.int32)
    tally = Tally(
        step=zero_count,
        skipped=zero_count,
        failed_in_a_row=zero_count,
        diverged=jnp.zeros((), bool),
        learning_rate=zero,
        applied=zero_count,
        loss_sum=zero,
        grad_norm_sum=zero,
    )
    if passes.counter:
        tally = tally._replace(gradients=zero_count)
    return TrainState(params, stats, opt_state, scale, tally)


def objective_at(
    task: Task, state: TrainState, batch: Any, key: jax.Array, passes: Passes
) -> Objective:
    """The batch's loss, with this step's dropout key, statistics and loss scale."""
    key = jax.random.fold_in(key, state.tally.step)
    inputs, targets = batch
    targets = with_mean_weight_one(targets, passes.axis)
    loss_scale = None
    if state.scale:
        loss_scale = state.scale.scale
    return Objective(task, state.stats, inputs, targets, key, loss_scale, passes)


def train_step(
    task: Task, chain: Chain, state: TrainState, batch: Any, key: jax.Array, passes: Passes
) -> TrainState:
    """One update on one batch, or on this device's share of it."""
    params, opt_state = unpacked(task, chain, state)
    objective = objective_at(task, state, batch, key, passes)
    loss, grads, stats = objective.value_and_grad(params)
    rate = chain.learning_rate(opt_state.updates)  # for the log

    def update(grads: Tree) -> tuple[Tree, Any]:
        return chain.update(grads, opt_state, params, **objective.extras(loss, grads))

    counter = passes.counter
    if counter and state.tally.gradients is not None:
        updated, taken = counter.with_count(lambda: update(counter.marked_gradient(grads)))
        updates, opt_state = updated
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
    task = objective.task
    params, stats, opt_state = moved
    applied = jnp.isfinite(loss)
    scale = None
    if task.train.scaling and state.scale:
        # The state is tested too, since a Hessian product can overflow where the gradient did not.
        applied = precision.all_finite((loss, grads, opt_state))
        scale = precision.next_scale(task.train.scaling, state.scale, applied)
        unmoved = (state.params, state.stats, state.opt_state)
        params, stats, opt_state = optax.tree.where(applied, moved, unmoved)
    tally = _counted(task, state.tally, applied, rate, loss, optax.tree.norm(grads))
    # A batch without weight has no loss, and its 0 must not lower the logged mean.
    tally = tally._replace(
        applied=jnp.where(objective.has_weight, tally.applied, state.tally.applied)
    )
    return TrainState(params, stats, opt_state, scale, tally)


def _counted(
    task: Task, tally: Tally, applied: jax.Array, rate: Any, loss: jax.Array, grad_norm: Any
) -> Tally:
    """The tally after one more step, whose update was `applied` or not."""
    scaling = task.train.scaling
    failures_allowed = 0
    if scaling:
        failures_allowed = _HOPELESS_BACKOFFS * scaling.patience
    failed = jnp.where(applied, 0, tally.failed_in_a_row + 1)
    return Tally(
        step=tally.step + 1,
        skipped=tally.skipped + (~applied & (scaling is not None)),
        failed_in_a_row=failed,
        diverged=failed > failures_allowed,
        learning_rate=jnp.where(applied, rate, tally.learning_rate).astype(jnp.float32),
        applied=tally.applied + applied,
        loss_sum=tally.loss_sum + jnp.where(applied, loss, 0).astype(jnp.float32),
        grad_norm_sum=tally.grad_norm_sum + jnp.where(applied, grad_norm, 0).astype(jnp.float32),
        gradients=tally.gradients,
    )


def with_sums_from(state: TrainState, every: jax.Array) -> TrainState:
    """The state with its tally's sums set to zero, if its step is a multiple of `every`."""
    tally = state.tally
    fresh = tally.step % every == 0
    tally = tally._replace(
        applied=jnp.where(fresh, 0, tally.applied),
        loss_sum=jnp.where(fresh, 0, tally.loss_sum),
        grad_norm_sum=jnp.where(fresh, 0, tally.grad_norm_sum),
    )
    return state._replace(tally=tally)


def train_steps(
    task: Task,
    chain: Chain,
    state: TrainState,
    batch_at: Callable[[jax.Array], Any],
    count_and_period: jax.Array,
    key: jax.Array,
    passes: Passes,
) -> TrainState:
    """`count` steps, with new sums if they begin at a multiple of `period`.

    The count is an argument, so a call of any length runs the same compiled step, and where a
    run was cut into calls leaves no trace in its numbers. Divergence ends the steps. In a stack,
    a diverged run is carried along while others go on, and its tally stays as it was.
    """

    def more(carry: tuple[jax.Array, TrainState]) -> jax.Array:
        index, current = carry
        return (index < count_and_period[0]) & in_any_run(~current.tally.diverged)

    def step(carry: tuple[jax.Array, TrainState]) -> tuple[jax.Array, TrainState]:
        index, before = carry
        after = train_step(task, chain, before, batch_at(index), key, passes)
        tally = optax.tree.where(before.tally.diverged, before.tally, after.tally)
        return index + 1, after._replace(tally=tally)

    start = (jnp.int32(0), with_sums_from(state, count_and_period[1]))
    _, state = jax.lax.while_loop(more, step, start)
    return state
