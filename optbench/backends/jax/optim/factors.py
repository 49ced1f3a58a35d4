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
    return tuple(
        fill * jnp.eye(size, dtype=tensor.dtype) if tensor.ndim > 1 and size <= max_size else None
        for size in tensor.shape
    )


def routes(name: str, max_size: int) -> Callable[[Tree], Tree]:
    """`name` for each tensor that has a factor. The others take Adam's step."""

    def route(tensor: jax.Array) -> str:
        if tensor.ndim > 1 and min(tensor.shape) <= max_size:
            return name
        return "adamw"

    return lambda shapes: jax.tree.map(route, shapes)


def accumulate(factors: Factors, grad: jax.Array, decay: float) -> Factors:
    """Move each factor toward the gradient's product with itself over all other axes."""

    def moved(axis: int, factor: jax.Array) -> jax.Array:
        others = [other for other in range(grad.ndim) if other != axis]
        product = jnp.tensordot(grad, grad, (others, others), precision=_EXACT)
        return decay * factor + (1 - decay) * product

    return tuple(None if f is None else moved(axis, f) for axis, f in enumerate(factors))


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
