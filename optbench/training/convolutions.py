"""Keeps convolutions fast inside loops and conditionals on a CPU.

XLA's CPU back end has a fast convolution for one layout, and converts the others to it only at
a program's top level. A gradient's convolutions have other layouts, so inside the step loop, an
accumulation or Sophia's refresh they ran 10 to 28 times slower. Converting them as they are
lowered mends that for every model, a user's too.
"""

import functools
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core.primitives import conv_general_dilated_p as convolution
from jax.interpreters import mlir


def _is_thin(shapes: Any, params: dict[str, Any]) -> bool:
    """A plain image convolution of very few channels, such as a first layer."""
    kernel = shapes[1].shape
    steps = (*params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"])
    groups = (params["feature_group_count"], params["batch_group_count"])
    plain = {*steps, *groups} == {1} and np.min(params["padding"], initial=0) >= 0
    return bool(plain and len(kernel) == 4 and kernel[2] <= 4 and max(kernel[:2]) <= 5)


def _patches_times_kernel(x: jax.Array, w: jax.Array, params: dict[str, Any]) -> jax.Array:
    """Less than half the time of XLA's own, which runs along the channels."""
    # The barriers keep three quick copies from being fused into one slow one.
    x = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), *params["padding"], (0, 0))))
    for axis in (2, 1):
        size, window = x.shape[axis], w.shape[axis - 1]
        shifts = [jax.lax.slice_in_dim(x, i, size - window + 1 + i, 1, axis) for i in range(window)]
        x = jax.lax.optimization_barrier(jnp.concatenate(shifts, -1))
    product = jnp.dot(
        x.reshape(-1, x.shape[-1]),
        w.reshape(-1, w.shape[-1]),
        preferred_element_type=params["preferred_element_type"],
    )
    return product.reshape(*x.shape[:-1], -1)


@functools.cache
def lower_convolutions_fast() -> None:
    try:
        # JAX lets us register a rule but has no public way to reach the one it replaces.
        from jax._src.interpreters.mlir import _lowerings, _platform_specific_lowerings

        original = (
            _platform_specific_lowerings["cpu"].get(convolution) or _lowerings[convolution]
        ).rule
    except (ImportError, AttributeError, KeyError):
        logging.getLogger("optbench").warning("with this JAX, convolutions on a CPU will be slow")
        return

    def rule(context: Any, *operands: Any, **params: Any) -> Any:
        inputs, kernel, outputs = given = params["dimension_numbers"]
        last = len(inputs) - 1
        channels_last = (0, last, *range(1, last))
        fast = jax.lax.ConvDimensionNumbers(
            channels_last, (last, last - 1, *range(last - 1)), channels_last
        )
        if given == fast and _is_thin(context.avals_in, params):
            as_product = functools.partial(_patches_times_kernel, params=params)
            return mlir.lower_fun(as_product, multiple_results=False)(context, *operands)
        if given == fast or params.get("out_sharding") is not None:
            return original(context, *operands, **params)

        def converted(x: jax.Array, w: jax.Array) -> jax.Array:
            x = x.transpose(inputs[0], *inputs[2:], inputs[1])
            w = w.transpose(*kernel[2:], kernel[1], kernel[0])
            y = convolution.bind(x, w, **{**params, "dimension_numbers": fast})
            return y.transpose(np.argsort((outputs[0], *outputs[2:], outputs[1])))

        return mlir.lower_fun(converted, multiple_results=False)(context, *operands)

    mlir.register_lowering(convolution, rule, platform="cpu")
