"""Kronecker factors, one per axis of a tensor, as Shampoo and SOAP keep them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from optbench.backends.jax.optim.interface import Tree

Factors = tuple[jax.Array | None, ...]  # None for an axis that is left alone

# An accelerator's default rounds the inputs of a product, which an eigenbasis does not survive.
_EXACT = jax.lax.Precision.HIGHEST


def identities(tensor: jax.Array, max_size: int, fill: float = 1.0) -> Factors:
    """A multiple of the identity for each axis that is to be preconditioned."""
    factors: list[jax.Array | None] = []
    for size in tensor.shape:
        if tensor.ndim > 1 and size <= max_size:
            factors.append(fill * jnp.eye(size, dtype=tensor.dtype))
        else:
            factors.append(None)
    return tuple(factors)


def routes(name: str, max_size: int) -> Callable[[Tree], Tree]:
    """`name` for each tensor that has a factor. The others take Adam's step."""

    def route(tensor: jax.Array) -> str:
        if tensor.ndim > 1 and min(tensor.shape) <= max_size:
            return name
        return "adamw"

    return lambda shapes: jax.tree.map(route, shapes)


def accumulate(factors: Factors, grad: jax.Array, decay: float) -> Factors:
    """Move each factor toward the gradient's product with itself over all other axes."""
    moved = list(factors)
    for axis, factor in enumerate(factors):
        if factor is not None:
            others = [other for other in range(grad.ndim) if other != axis]
            gram = jnp.tensordot(grad, grad, (others, others), precision=_EXACT)
            moved[axis] = decay * factor + (1 - decay) * gram
    return tuple(moved)


def transform(tensor: jax.Array, matrices: Factors, inverse: bool = False) -> jax.Array:
    """Multiply each axis by its matrix, or by that matrix's transpose."""
    for matrix in matrices:
        # Each contraction moves the first axis to the end, so a full round restores the order.
        if matrix is None:
            tensor = jnp.moveaxis(tensor, 0, -1)
        else:
            tensor = jnp.tensordot(tensor, matrix, ([0], [int(inverse)]), precision=_EXACT)
    return tensor


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision=_EXACT)
