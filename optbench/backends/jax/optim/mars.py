"""MARS-AdamW (Yuan et al., arXiv:2411.10438): Adam on a gradient with reduced variance."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, NonNegative, Positive, sensitive, within
from optbench.backends.jax.optim.interface import OwnRates, Tree, add_decay
from optbench.backends.jax.optim.schedules import LearningRate
from optbench.backends.jax.optim.stacks import per_layer


class MarsState(NamedTuple):
    updates: jax.Array
    last_grads: Tree
    moments: Any


@per_layer
@sensitive("b1", "b2", learning_rate=(3e-4, 1e-1), gamma=within(0, 1))
def mars(
    learning_rate: LearningRate,
    decay_rates: Tree,
    b1: Beta = 0.95,
    b2: Beta = 0.99,
    gamma: NonNegative = 0.025,
    eps: Positive = 1e-8,
    optimize_1d: bool = False,
    adam_learning_rate: NonNegative | None = None,
    adam_b1: Beta = 0.9,
    adam_b2: Beta = 0.95,
) -> OwnRates:
    """AdamW whose two moments take in a corrected gradient c.

        c = g + gamma b1 / (1 - b1) (g - the last step's g)
        c = c / max(1, |c|), tensor by tensor

    As in the authors' code, the last gradient is that of the last batch, so there is no second
    pass; the paper's exact form computes it again on this batch. Also as there, vectors take
    plain AdamW, unless `optimize_1d` is set. Their `adam_learning_rate` defaults to
    `learning_rate`, where the authors' stays at 0.003, and they follow the shared decay, which
    exempts them. The authors correct only tensors of exactly two axes, and this corrects those
    with more too.
    """
    if adam_learning_rate is None:
        adam_peak = learning_rate.peak
    else:
        adam_peak = adam_learning_rate
    schedules = {"mars": learning_rate, "adamw": learning_rate.with_peak(adam_peak)}

    def route(tensor: jax.Array) -> str:
        if optimize_1d or tensor.ndim > 1:
            return "mars"
        return "adamw"

    def routes(tensors: Tree) -> Tree:
        return jax.tree.map(route, tensors)

    adams = optax.partition(
        {
            "mars": optax.scale_by_adam(b1, b2, eps),
            "adamw": optax.scale_by_adam(adam_b1, adam_b2, eps),
        },
        routes,
    )

    def corrected(grad: jax.Array, last: jax.Array, route: str) -> jax.Array:
        if route == "adamw":
            return grad
        c = grad + gamma * b1 / (1 - b1) * (grad - last)
        return c / jnp.maximum(jnp.linalg.norm(c), 1)

    def rates(state: MarsState) -> Tree:
        now = {route: schedule(state.updates) for route, schedule in schedules.items()}
        return jax.tree.map(now.get, routes(state.last_grads))

    def init(params: Tree) -> MarsState:
        zeros = optax.tree.zeros_like(params)
        return MarsState(jnp.zeros((), jnp.int32), zeros, adams.init(params))

    def update(grads: Tree, state: MarsState, params: Tree) -> tuple[Tree, MarsState]:
        fed = jax.tree.map(corrected, grads, state.last_grads, routes(grads))
        directions, moments = adams.update(fed, state.moments)
        steps = add_decay(directions, params, decay_rates)
        updates = jax.tree.map(lambda step, rate: -rate * step, steps, rates(state))
        return updates, MarsState(state.updates + 1, grads, moments)

    transformation = optax.GradientTransformation(init, update)  # type: ignore[arg-type]
    return OwnRates(transformation, routes=routes, rates=rates)
