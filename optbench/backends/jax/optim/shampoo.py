"""Shampoo (Gupta et al., arXiv:1802.09568) with Adam grafting (Shi et al., arXiv:2309.06497)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, Count, Positive, sensitive
from optbench.backends.jax.optim.factors import (
    Factors,
    accumulate,
    identities,
    product,
    routes,
    transform,
)
from optbench.backends.jax.optim.interface import Optimizer, Tree
from optbench.backends.jax.optim.stacks import per_layer


class ShampooState(NamedTuple):
    adam: Any
    factors: Tree
    roots: Tree


def _inverse_roots(factors: Factors, damping: float) -> Factors:
    """Each of a tensor's k factors to the power -1/(2k), up to a scale."""
    order = 2 * sum(factor is not None for factor in factors)
    roots = list(factors)
    for axis, factor in enumerate(factors):
        if factor is not None:
            values, vectors = jnp.linalg.eigh(factor)
            # Grafting discards the scale, so work relative to the largest eigenvalue.
            relative = jnp.maximum(values, 0) / jnp.maximum(values[-1], 1e-30)
            roots[axis] = product(vectors * (relative + damping) ** (-1 / order), vectors.T)
    return tuple(roots)


@per_layer
@sensitive("b1", "b2", learning_rate=(1e-4, 1e-1))
def shampoo(
    learning_rate: optax.Schedule,
    b1: Beta = 0.9,
    b2: Beta = 0.99,
    eps: Positive = 1e-8,
    matrix_epsilon: Positive = 1e-6,
    precondition_frequency: Count = 10,
    max_precond_dim: Count = 10_000,
) -> Optimizer:
    """Momentum times each axis's inverse root, at the length of Adam's step.

    A tensor with k preconditioned axes takes the power -1/(2k) of each factor, a moving average
    with rate `b2`, damped by `matrix_epsilon` times its largest eigenvalue. Roots are computed
    on updates 1, f + 1 and so on. Vectors take Adam's step. An axis longer than
    `max_precond_dim` is left alone, where Distributed Shampoo would split it into blocks.
    """
    adam = optax.scale_by_adam(b1, b2, eps)

    def init(params: Tree) -> ShampooState:
        factors = jax.tree.map(lambda p: identities(p, max_precond_dim, 0.0), params)
        roots = jax.tree.map(lambda p: identities(p, max_precond_dim), params)
        return ShampooState(adam.init(params), factors, roots)

    def update(grads: Tree, state: ShampooState, params: Tree = None) -> tuple[Tree, ShampooState]:
        count = state.adam.count
        grafts, moments = adam.update(grads, state.adam)
        factors = jax.tree.map(lambda g, f: accumulate(f, g, b2), grads, state.factors)
        roots = jax.lax.cond(
            count % precondition_frequency == 0,
            lambda: jax.tree.map(lambda _, f: _inverse_roots(f, matrix_epsilon), grads, factors),
            lambda: state.roots,
        )

        def change(graft: jax.Array, m: jax.Array, root: Factors) -> jax.Array:
            if all(matrix is None for matrix in root):
                return -learning_rate(count) * graft
            direction = transform(m, root)
            length = jnp.linalg.norm(graft) / jnp.maximum(jnp.linalg.norm(direction), 1e-30)
            return -learning_rate(count) * length * direction

        updates = jax.tree.map(change, grafts, moments.mu, roots)  # type: ignore[attr-defined]
        return updates, ShampooState(moments, factors, roots)

    transformation = optax.GradientTransformation(init, update)  # type: ignore[arg-type]
    parts = routes("shampoo", max_precond_dim)
    return Optimizer(transformation, period=precondition_frequency, routes=parts)
