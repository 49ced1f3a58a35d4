"""Rectified Adam (Liu et al., arXiv:1908.03265), as PyTorch computes it."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, Positive, sensitive
from optbench.backends.jax.optim.interface import Tree


@sensitive("b1", "b2", learning_rate=(3e-4, 3e-1))
def radam(
    learning_rate: optax.Schedule, b1: Beta = 0.9, b2: Beta = 0.999, eps: Positive = 1e-8
) -> optax.GradientTransformation:
    """Momentum alone until the second moment can be trusted, then a damped Adam.

    The effective sample size is a small difference of numbers near 2 / (1 - b2). In float32
    `optax.radam` loses most of its digits; `expm1` keeps them.
    """
    adam = optax.scale_by_adam(b1, b2)

    def update(grads: Tree, state: Any, params: Tree = None) -> tuple[Tree, Any]:
        rate = learning_rate(state.count)
        _, state = adam.update(grads, state)
        t = state.count
        x = -jnp.log(b2)
        limit = 1 + 2 / jnp.expm1(x)
        size = limit - 2 * t / jnp.expm1(t * x)
        damping = (size - 4) * (size - 2) * limit / ((limit - 4) * (limit - 2) * size)
        gain = jnp.sqrt(damping * -jnp.expm1(-t * x))

        def change(m: jax.Array, v: jax.Array) -> jax.Array:
            return -rate * m / (1 - b1**t) * jnp.where(size > 5, gain / (jnp.sqrt(v) + eps), 1)

        return jax.tree.map(change, state.mu, state.nu), state

    return optax.GradientTransformation(adam.init, update)
