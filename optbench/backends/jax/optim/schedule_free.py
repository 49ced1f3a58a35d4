"""The schedule-free family (Defazio et al., arXiv:2405.15682).

    z = z - rate * (direction at y + decay * y)
    x = (1 - c) x + c z,  where c is this update's share of all the weights so far
    y = b1 x + (1 - b1) z

The model trains at y and is evaluated at x. The rate warms up as t/W and never decays. optax's
versions shift the warm-up by a step against the weights, so they are not used.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import (
    Beta,
    Count,
    Interpolation,
    NonNegative,
    Positive,
    never_decays,
    sensitive,
)
from optbench.backends.jax.optim.interface import Optimizer, Tree, add_decay
from optbench.backends.jax.optim.schedules import LearningRate
from optbench.backends.jax.optim.sophia import sophia_h


class ScheduleFreeState(NamedTuple):
    updates: jax.Array
    weight_sum: jax.Array
    z: Tree
    inner: Any


def _schedule_free(
    direction: optax.GradientTransformation,
    learning_rate: LearningRate,
    decay_rates: Tree,
    rate_scales: Tree,
    b1: float,
    weight_lr_power: float,
) -> Optimizer:
    schedule = learning_rate.without_decay()

    def init(params: Tree) -> ScheduleFreeState:
        zero = jnp.zeros((), float)
        return ScheduleFreeState(jnp.zeros((), jnp.int32), zero, params, direction.init(params))

    def average(state: ScheduleFreeState, params: Tree) -> Tree:
        return jax.tree.map(lambda y, z: z + (y - z) / b1, params, state.z)

    def update(
        grads: Tree, state: ScheduleFreeState, params: Tree, obj_fn: Any = None
    ) -> tuple[Tree, ScheduleFreeState]:
        steps, inner = optax.with_extra_args_support(direction).update(
            grads, state.inner, params, obj_fn=obj_fn
        )
        rate = schedule(state.updates)
        steps = jax.tree.map(
            lambda step, scale: -rate * scale * step,
            add_decay(steps, params, decay_rates),
            rate_scales,
        )
        # The peak cancels in c, and its square could underflow.
        weight = schedule.with_peak(1.0)(state.updates) ** weight_lr_power
        c = weight / (state.weight_sum + weight)
        updates = jax.tree.map(
            lambda y, z, step: c * (z - y) + (1 - b1 * (1 - c)) * step, params, state.z, steps
        )
        z = optax.tree.add(state.z, steps)
        return updates, ScheduleFreeState(state.updates + 1, state.weight_sum + weight, z, inner)

    transformation = optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]
    return Optimizer(transformation, eval_params=average, learning_rate=schedule)


@never_decays
@sensitive("b1", learning_rate=(1e-2, 10))
def schedule_free_sgd(
    learning_rate: LearningRate,
    decay_rates: Tree,
    rate_scales: Tree,
    b1: Interpolation = 0.9,
    weight_lr_power: NonNegative = 2.0,
) -> Optimizer:
    """SGD with iterate averaging in place of a decay schedule."""
    direction = optax.identity()
    return _schedule_free(direction, learning_rate, decay_rates, rate_scales, b1, weight_lr_power)


@never_decays
@sensitive("b1", "b2", learning_rate=(3e-4, 3e-1))
def schedule_free_adamw(
    learning_rate: LearningRate,
    decay_rates: Tree,
    rate_scales: Tree,
    b1: Interpolation = 0.9,
    b2: Beta = 0.999,
    eps: Positive = 1e-8,
    weight_lr_power: NonNegative = 2.0,
) -> Optimizer:
    """AdamW with iterate averaging in place of momentum and a decay schedule."""
    direction = optax.scale_by_rms(b2, eps, eps_in_sqrt=False, bias_correction=True)
    return _schedule_free(direction, learning_rate, decay_rates, rate_scales, b1, weight_lr_power)


@never_decays
@sensitive("b1", "b2", learning_rate=(3e-4, 1e-1), gamma=(0.01, 100))
def schedule_free_sophia(
    learning_rate: LearningRate,
    decay_rates: Tree,
    rate_scales: Tree,
    key: jax.Array,
    b1: Interpolation = 0.965,
    b2: Beta = 0.99,
    gamma: Positive = 0.01,
    eps: Positive = 1e-8,
    clip_threshold: Positive | None = 1.0,
    update_interval: Count = 10,
    num_probes: Count = 1,
) -> Optimizer:
    """Sophia-H without momentum, averaged uniformly in place of a decay schedule."""
    # A rate of -1 leaves the bare direction.
    sophia = sophia_h(
        lambda _: -1.0, key, 0.0, b2, gamma, eps, clip_threshold, update_interval, num_probes
    )
    return replace(
        _schedule_free(sophia.transformation, learning_rate, decay_rates, rate_scales, b1, 0.0),
        diagnostics=lambda state: {"unclipped_share": state.inner.unclipped_share},
        period=update_interval,
        gradient_evaluations=sophia.gradient_evaluations,
    )
