"""AMSGrad (Reddi et al., 2018), as PyTorch computes it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, Positive, sensitive
from optbench.backends.jax.optim.interface import Tree


class AmsgradState(NamedTuple):
    updates: jax.Array
    mu: Tree
    nu: Tree
    nu_max: Tree


@sensitive("b1", "b2", learning_rate=(1e-4, 1e-1))
def amsgrad(
    learning_rate: optax.Schedule, b1: Beta = 0.9, b2: Beta = 0.999, eps: Positive = 1e-8
) -> optax.GradientTransformation:
    """Adam divided by the largest second moment so far.

    The maximum is taken before bias correction. `optax.amsgrad` takes it afterwards, which
    freezes the denominator at the first, most inflated estimates and is another algorithm.
    """

    def init(params: Tree) -> AmsgradState:
        zeros = optax.tree.zeros_like(params)
        return AmsgradState(jnp.zeros((), jnp.int32), zeros, zeros, zeros)

    def update(grads: Tree, state: AmsgradState, params: Tree = None) -> tuple[Tree, AmsgradState]:
        t = state.updates + 1
        rate = learning_rate(state.updates)
        mu = optax.tree.update_moment(grads, state.mu, b1, 1)
        nu = optax.tree.update_moment(grads, state.nu, b2, 2)
        nu_max = jax.tree.map(jnp.maximum, state.nu_max, nu)

        def change(m: jax.Array, v: jax.Array) -> jax.Array:
            return -rate * m / (1 - b1**t) / (jnp.sqrt(v / (1 - b2**t)) + eps)

        return jax.tree.map(change, mu, nu_max), AmsgradState(t, mu, nu, nu_max)

    return optax.GradientTransformation(init, update)
