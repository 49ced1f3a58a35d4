"""What a recipe's `with` does to any optimizer's step: caution, the hyperball and an average.

A step u is added to the weights p, and g is the gradient. Layers that are stacked in one tensor
are treated one by one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.models.roles import stacked_axes
from optbench.backends.jax.optim.interface import Tree

HIDDEN = ("linear", "conv")


def _own_axes(tensor: jax.Array, role: str) -> list[int]:
    return [axis for axis in range(tensor.ndim) if axis not in stacked_axes(role)]


def _norm(tensor: jax.Array, role: str) -> jax.Array:
    return jnp.sqrt(jnp.sum(tensor**2, _own_axes(tensor, role), keepdims=True))


def _direction(tensor: jax.Array, role: str) -> jax.Array:
    norm = _norm(tensor, role)
    return tensor / jnp.where(norm > 0, norm, 1)


def cautious(updates: Tree, grads: Tree, roles: Tree) -> Tree:
    """Keep the elements where u g < 0, divided by their share (Liang et al., arXiv:2411.16085)."""

    def agreeing(step: jax.Array, grad: jax.Array, role: str) -> jax.Array:
        keep = jnp.sign(step) * jnp.sign(grad) < 0  # the product of two small numbers underflows
        share = keep.mean(_own_axes(step, role), keepdims=True, dtype=step.dtype)
        return step * keep / jnp.maximum(share, 1e-3)  # the authors' floor

    return jax.tree.map(agreeing, updates, grads, roles)


def shrinking(updates: Tree, params: Tree) -> Tree:
    """The weights where u p < 0, and zero elsewhere (Chen et al., arXiv:2510.12402)."""
    return jax.tree.map(lambda u, p: p * (jnp.sign(u) * jnp.sign(p) < 0), updates, params)


def radii(params: Tree, roles: Tree) -> Tree:
    """The norm at which the hyperball holds each hidden matrix, and None for other tensors."""

    def radius(tensor: jax.Array, role: str) -> jax.Array | None:
        if role in HIDDEN:
            return _norm(tensor, role)
        return None

    return jax.tree.map(radius, params, roles)


def on_hyperball(updates: Tree, params: Tree, radii: Tree, rates: Tree, roles: Tree) -> Tree:
    """Step by `rate` times the radius along u, and return to that radius.

    A matrix that starts at zero could never leave it, so it keeps the optimizer's own step.
    """

    def projected(step: jax.Array, p: jax.Array, radius: Any, rate: Any, role: str) -> jax.Array:
        if radius is None:
            return step
        moved = radius * _direction(p + rate * radius * _direction(step, role), role) - p
        return jnp.where(radius > 0, jnp.where(rate > 0, moved, 0), step)

    return jax.tree.map(projected, updates, params, radii, rates, roles)


def average(state: optax.EmaState, decay: Any, params: Tree) -> Tree:
    """The moving average so far, in which the starting weights have no part."""
    corrected = optax.tree.bias_correction(state.ema, decay, jnp.maximum(state.count, 1))
    return optax.tree.where(state.count > 0, corrected, params)
