"""Number formats and loss scaling."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from optbench.backends.jax.optim.interface import Tree
from optbench.recipe.schema import LossScale

COMPUTE_DTYPES = {
    "float32": jnp.float32,
    "bfloat16": jnp.bfloat16,
    "float16": jnp.float16,
    "pure_float16": jnp.float16,
}


def cast(tree: Tree, dtype: Any) -> Tree:
    """The tree with its floating-point arrays in another format."""

    def converted(array: Any) -> Any:
        if jnp.issubdtype(array.dtype, jnp.floating):
            return array.astype(dtype)
        return array

    return jax.tree.map(converted, tree)


def all_finite(tree: Tree) -> jax.Array:
    leaves = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.all(jnp.array([jnp.isfinite(x).all() for x in leaves]))


class ScaleState(NamedTuple):
    scale: jax.Array
    good_steps: jax.Array
    bad_steps: jax.Array


def initial_scale(settings: LossScale) -> ScaleState:
    return ScaleState(jnp.float32(settings.initial), jnp.int32(0), jnp.int32(0))


def next_scale(settings: LossScale, state: ScaleState, finite: jax.Array) -> ScaleState:
    """PyTorch's rule, with `patience` overflows in a row before the scale shrinks."""
    good = jnp.where(finite, state.good_steps + 1, 0)
    bad = jnp.where(finite, 0, state.bad_steps + 1)
    grow = good >= settings.growth_interval
    shrink = bad >= settings.patience
    factor = jnp.where(grow, settings.growth_factor, jnp.where(shrink, settings.backoff_factor, 1))
    scale = (state.scale * factor).astype(jnp.float32)
    # From zero or infinity there would be no way back.
    scale = jnp.where(jnp.isfinite(scale) & (scale > 0), scale, state.scale)
    return ScaleState(scale, jnp.where(grow, 0, good), jnp.where(shrink, 0, bad))


@jax.custom_vjp
def scale_gradient(tree: Tree, factor: jax.Array) -> Tree:
    """The identity, whose backward pass multiplies by `factor`.

    One on the loss and its inverse on the parameters give scaled float16 arithmetic between
    them, while every caller, a Hessian product included, sees unscaled values.
    """
    return tree


scale_gradient.defvjp(
    lambda tree, factor: (tree, factor),
    lambda factor, grads: (jax.tree.map(lambda g: g * factor, grads), None),
)


class _Halved(NamedTuple):
    values: jax.Array
    exponent: jax.Array


def pack(state: Any, halve: bool) -> Any:
    """An optimizer's state as plain arrays; with `halve`, its tensors in float16.

    A second moment near 1e-10 is zero in float16, so each tensor is stored with a power of two
    that brings its largest element near the top of the range.
    """

    def packed(leaf: Any) -> Any:
        leaf = jnp.asarray(leaf)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(leaf)
        if halve and leaf.ndim and leaf.dtype == jnp.float32:
            exponent = jnp.maximum(jnp.frexp(jnp.abs(leaf).max(initial=0))[1] - 15, -100)
            return _Halved((leaf * _power_of_two(-exponent)).astype(jnp.float16), exponent)
        return jax.lax.convert_element_type(leaf, leaf.dtype)  # drops a weak type

    return jax.tree.map(packed, state)


def unpack(stored: Any, layout: Any) -> Any:
    """The inverse of `pack`, given the shapes of the original."""

    def unpacked(original: Any, leaf: Any) -> jax.Array:
        if isinstance(leaf, _Halved):
            return leaf.values.astype(jnp.float32) * _power_of_two(leaf.exponent)
        if jnp.issubdtype(original.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(leaf)
        return leaf

    return jax.tree.map(unpacked, layout, stored)


def _power_of_two(exponent: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type((exponent.astype(jnp.int32) + 127) << 23, jnp.float32)
