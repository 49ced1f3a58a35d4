"""Rewrites of the operations that XLA's CPU back end runs slowly, for every model, a user's too.

XLA has a fast convolution for one layout, and converts the others to it only at a program's top
level. A gradient's convolutions have other layouts, so inside the step loop, an accumulation or
Sophia's refresh they are 10 to 28 times slower unless they are converted as they are lowered.
"""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optbench.common.environment import switch
from optbench.common.errors import logger

Rewrite = Callable[[jax.Array, jax.Array], jax.Array] | None

# Below this many rows, a transposed copy gains nothing: for a matrix, and for a stack of them.
_LONG_SUM = (256, 32)
# JAX's rules are for the whole process, so ours defer to its own outside our compilations.
_OURS = contextvars.ContextVar("compiling for optbench", default=False)
_INSTALLING = threading.Lock()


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
        size = x.shape[axis]
        window = w.shape[axis - 1]
        shifts = [jax.lax.slice_in_dim(x, i, size - window + 1 + i, 1, axis) for i in range(window)]
        x = jax.lax.optimization_barrier(jnp.concatenate(shifts, -1))
    product = jnp.dot(
        x.reshape(-1, x.shape[-1]),
        w.reshape(-1, w.shape[-1]),
        preferred_element_type=params["preferred_element_type"],
    )
    return product.reshape(*x.shape[:-1], -1)


def _rewrite_convolution(shapes: Any, params: dict[str, Any]) -> Rewrite:
    """A faster form of this convolution, or None if it is fast as it is."""
    given = params["dimension_numbers"]
    inputs, kernel, outputs = given
    last = len(inputs) - 1
    channels_last = (0, last, *range(1, last))
    fast = jax.lax.ConvDimensionNumbers(
        channels_last, (last, last - 1, *range(last - 1)), channels_last
    )
    if given == fast:
        if not _is_thin(shapes, params):
            return None
        return functools.partial(_patches_times_kernel, params=params)

    def converted(x: jax.Array, w: jax.Array) -> jax.Array:
        x = x.transpose(inputs[0], *inputs[2:], inputs[1])
        w = w.transpose(*kernel[2:], kernel[1], kernel[0])
        y = jax.lax.conv_general_dilated_p.bind(x, w, **{**params, "dimension_numbers": fast})
        return y.transpose(np.argsort((outputs[0], *outputs[2:], outputs[1])))

    return converted


def _rewrite_product(shapes: Any, params: dict[str, Any]) -> Rewrite:
    """A gradient sums over both operands' rows, which XLA's faster kernel cannot do."""
    rows = shapes[0].ndim - 2
    if rows not in (0, 1) or shapes[1].ndim != rows + 2 or shapes[0].shape[rows] < _LONG_SUM[rows]:
        return None
    batch = (tuple(range(rows)),) * 2
    if params["dimension_numbers"] != (((rows,), (rows,)), batch):
        return None
    plain = {**params, "dimension_numbers": (((rows + 1,), (rows,)), batch)}

    def transposed_first(a: jax.Array, b: jax.Array) -> jax.Array:
        if a.shape[-1] > b.shape[-1]:
            return transposed_first(b, a).mT
        # Without the barriers, XLA folds this transpose, or a later one, back into the product.
        barrier = jax.lax.optimization_barrier
        transposed = barrier(barrier(a).mT)
        return barrier(jax.lax.dot_general_p.bind(transposed, b, **plain))

    return transposed_first


def _register(primitive: Any, rewrite: Callable[[Any, dict[str, Any]], Rewrite]) -> None:
    """Have JAX lower this primitive by `rewrite`, in optbench's own programs."""
    # JAX lets us register a rule but has no public way to reach the one it replaces.
    from jax._src.interpreters.mlir import _lowerings, _platform_specific_lowerings
    from jax.interpreters.mlir import lower_fun, register_lowering

    original = (_platform_specific_lowerings["cpu"].get(primitive) or _lowerings[primitive]).rule

    def rule(context: Any, *operands: Any, **params: Any) -> Any:
        if _OURS.get() and params.get("out_sharding") is None:
            try:
                faster = rewrite(context.avals_in, params)
                if faster:
                    return lower_fun(faster, multiple_results=False)(context, *operands)
            except Exception:  # another JAX may give the primitive other parameters
                _warn_of_slowness()
        return original(context, *operands, **params)

    register_lowering(primitive, rule, platform="cpu")


@functools.cache
def _install() -> None:
    try:
        _register(jax.lax.conv_general_dilated_p, _rewrite_convolution)
        _register(jax.lax.dot_general_p, _rewrite_product)
    except Exception:
        _warn_of_slowness()


@functools.cache
def _warn_of_slowness() -> None:
    logger.warning("with this JAX, convolutions on a CPU will be slow")


def cpu_options(lowered: Any) -> dict[str, Any]:
    """The compiler's options for a program that was lowered inside `cpu_rewrites`."""
    # The option is experimental, so it is given only to the release on which it was measured.
    if _OURS.get() and jax.__version__.startswith("0.10.") and ".convolution" in lowered.as_text():
        # YNNPACK's kernels suit a Transformer, but a CNN's step is faster without them.
        return {"xla_cpu_experimental_ynn_fusion_type": ""}
    return {}


@contextlib.contextmanager
def cpu_rewrites() -> Iterator[None]:
    """Rewrite what this thread lowers meanwhile, unless `OPTBENCH_CPU_REWRITES` is 0."""
    wanted = switch("OPTBENCH_CPU_REWRITES", default=True)
    if wanted:
        with _INSTALLING:
            _install()
    token = _OURS.set(wanted)
    try:
        yield
    finally:
        _OURS.reset(token)
