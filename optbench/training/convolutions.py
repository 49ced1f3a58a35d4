"""Keeps convolutions fast inside loops and conditionals on a CPU.

XLA's CPU back end has a fast convolution for one layout, and converts the others to it only at
a program's top level. A gradient's convolutions have other layouts, so inside the step loop, an
accumulation or Sophia's refresh they ran 10 to 28 times slower. Converting them as they are
lowered mends that for every model, a user's too.
"""

import logging
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend.core.primitives import conv_general_dilated_p as convolution
from jax.interpreters import mlir


@cache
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
        if given == fast or params.get("out_sharding") is not None:
            return original(context, *operands, **params)

        def converted(x: jax.Array, w: jax.Array) -> jax.Array:
            x = x.transpose(inputs[0], *inputs[2:], inputs[1])
            w = w.transpose(*kernel[2:], kernel[1], kernel[0])
            y = convolution.bind(x, w, **{**params, "dimension_numbers": fast})
            return y.transpose(np.argsort((outputs[0], *outputs[2:], outputs[1])))

        return mlir.lower_fun(converted, multiple_results=False)(context, *operands)

    mlir.register_lowering(convolution, rule, platform="cpu")
