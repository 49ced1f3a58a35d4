"""A mean over devices that no `vmap` can take for its own.

Models call their `vmap`'s axis "batch", as the devices' is called. Inside it, a plain `pmean` would
see one device's examples alone.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from optbench.common.errors import logger


def device_mean(x: jax.Array, axis: str) -> jax.Array:
    """The mean of `x` over the devices of the `pmap` with this axis."""
    return _working_form()(x, axis)


@functools.cache
def _working_form() -> Callable[[jax.Array, str], jax.Array]:
    """The primitive, which has derivatives in both modes, unless this JAX cannot define it."""
    try:
        mean = _as_primitive()
        gradient = jax.vmap(jax.grad(lambda x: mean(x, "devices")))
        jax.make_jaxpr(gradient)(jax.ShapeDtypeStruct((2,), jnp.float32))
    except Exception:
        logger.debug("the mean over devices is not a primitive", exc_info=True)
        return _by_custom_rules
    return mean


def _as_primitive() -> Callable[[jax.Array, str], jax.Array]:
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    def batched(args: Any, dims: Any, *, axis: str) -> tuple[jax.Array, Any]:
        return primitive.bind(*args, axis=axis), dims[0]

    primitive = Primitive("device_mean")
    primitive.def_abstract_eval(lambda x, *, axis: x)
    ad.deflinear2(primitive, lambda grad, _, *, axis: [primitive.bind(grad, axis=axis)])
    batching.primitive_batchers[primitive] = batched
    lowering = mlir.lower_fun(lambda x, *, axis: jax.lax.pmean(x, axis), multiple_results=False)
    mlir.register_lowering(primitive, lowering)
    return lambda x, axis: primitive.bind(x, axis=axis)


def _past_any_vmap(x: jax.Array, axis: str) -> jax.Array:
    @jax.custom_batching.custom_vmap
    def mean(x: jax.Array) -> jax.Array:
        # `pmean` would divide by the size of the `vmap` under which this is traced.
        return jax.lax.psum(x, axis) / jax.lax.psum(jnp.ones_like(x), axis)

    mean.def_vmap(lambda size, batched, x: (mean(x), batched[0]))
    return mean(x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _by_custom_rules(x: jax.Array, axis: str) -> jax.Array:
    """The same mean by JAX's public functions. It has a gradient, and `jvp` of that gradient."""
    return _past_any_vmap(x, axis)


_by_custom_rules.defvjp(
    lambda x, axis: (_past_any_vmap(x, axis), None),
    lambda axis, _, grad: (_past_any_vmap(grad, axis),),
)
