"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of Shampoo's factors."""

from typing import NamedTuple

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


class SoapState(NamedTuple):
    calls: jax.Array
    mu: Tree
    nu: Tree  # in the rotated basis
    factors: Tree
    bases: Tree


def _eigenbasis(factor: jax.Array) -> jax.Array:
    """The eigenvectors as columns, from the largest eigenvalue down."""
    _, vectors = jnp.linalg.eigh(factor + 1e-30 * jnp.eye(len(factor), dtype=factor.dtype))
    return vectors[:, ::-1]


def _power_iteration(nu: jax.Array, factors: Factors, bases: Factors) -> tuple[jax.Array, Factors]:
    """Improve each basis, sorting it, and `nu` with it, by estimated eigenvalue."""
    improved = list(bases)
    for axis, (factor, basis) in enumerate(zip(factors, bases, strict=True)):
        if factor is not None and basis is not None:
            image = product(factor, basis)
            order = jnp.argsort(-jnp.sum(basis * image, axis=0))
            nu = jnp.take(nu, order, axis)
            improved[axis] = jnp.linalg.qr(image[:, order])[0]
    return nu, tuple(improved)


@per_layer
@sensitive("b1", "b2", learning_rate=(3e-4, 1e-1))
def soap(
    learning_rate: optax.Schedule,
    decay_rates: Tree,
    b1: Beta = 0.95,
    b2: Beta = 0.95,
    shampoo_beta: Beta | None = None,
    eps: Positive = 1e-8,
    precondition_frequency: Count = 10,
    max_precond_dim: Count = 10_000,
) -> Optimizer:
    """Adam on gradients rotated into the factors' eigenbasis, as the official code has it.

    The first call only builds the basis. Every `precondition_frequency` updates, one power
    iteration refreshes it. Vectors and axes longer than `max_precond_dim` are not rotated. The
    decay shrinks the parameters after the step. `shampoo_beta` defaults to `b2`.
    """
    if shampoo_beta is None:
        factor_decay = b2
    else:
        factor_decay = shampoo_beta

    def init(params: Tree) -> SoapState:
        zeros = optax.tree.zeros_like(params)
        factors = jax.tree.map(lambda p: identities(p, max_precond_dim, 0.0), params)
        bases = jax.tree.map(lambda p: identities(p, max_precond_dim), params)
        return SoapState(jnp.zeros((), jnp.int32), zeros, zeros, factors, bases)

    def update(grads: Tree, state: SoapState, params: Tree) -> tuple[Tree, SoapState]:
        started = state.calls > 0
        n = jnp.maximum(state.calls, 1)
        rate = jnp.where(started, learning_rate(state.calls), 0)
        seen = jax.tree.map(lambda g: jnp.where(started, g, 0), grads)
        mu = optax.tree.update_moment(seen, state.mu, b1, 1)
        nu = optax.tree.update_moment(jax.tree.map(transform, seen, state.bases), state.nu, b2, 2)

        def change(p: jax.Array, m: jax.Array, v: jax.Array, q: Factors, decay: float) -> jax.Array:
            direction = transform(transform(m, q) / (jnp.sqrt(v) + eps), q, inverse=True)
            step = -rate * jnp.sqrt(1 - b2**n) / (1 - b1**n) * direction
            return step - rate * decay * (p + step)

        updates = jax.tree.map(change, params, mu, nu, state.bases, decay_rates)
        factors = jax.tree.map(lambda g, f: accumulate(f, g, factor_decay), grads, state.factors)

        def first_bases() -> tuple[Tree, Tree]:
            return nu, jax.tree.map(_eigenbasis, factors)

        def refreshed_bases() -> tuple[Tree, Tree]:
            pairs = jax.tree.map(_power_iteration, nu, factors, state.bases)
            sorted_nu = jax.tree.map(lambda _, pair: pair[0], nu, pairs)
            return sorted_nu, jax.tree.map(lambda _, pair: pair[1], nu, pairs)

        def same_bases() -> tuple[Tree, Tree]:
            return nu, state.bases

        due = n % precondition_frequency == 0
        branch = jnp.where(started, jnp.where(due, 1, 2), 0)
        nu, bases = jax.lax.switch(branch, [first_bases, refreshed_bases, same_bases])
        return updates, SoapState(state.calls + 1, mu, nu, factors, bases)

    transformation = optax.GradientTransformation(init, update)  # type: ignore[arg-type]
    parts = routes("soap", max_precond_dim)
    return Optimizer(transformation, period=precondition_frequency, routes=parts)
