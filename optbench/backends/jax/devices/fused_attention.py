"""Whether cuDNN may compute an attention: it must run here, and agree with the plain form."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.models.kernels import Attention, Kernels, using
from optbench.backends.jax.models.transformer import attend
from optbench.common.environment import switch
from optbench.common.errors import describe_crash, logger

# Relative to the norm. Rounding in bfloat16 gives under 0.01, and a wrong mask or scale over 0.3.
TOLERANCE = 0.05
_LONGEST_TRIAL = 2048


def why_not(placement: Placement) -> str | None:
    """What rules cuDNN out on this placement, whatever the model."""
    if not switch("OPTBENCH_FUSED_ATTENTION", default=True):
        return "OPTBENCH_FUSED_ATTENTION switches it off"
    capability = str(getattr(placement.devices[0], "compute_capability", "")).partition(".")[0]
    if placement.platform != "gpu" or not capability.isdigit() or int(capability) < 8:
        return "it needs an NVIDIA GPU of compute capability 8.0 or later"
    if placement.traits.deterministic:
        return "its backward pass is not deterministic"
    if placement.replicas < len(placement.devices):
        return "it cannot take heads that --model-shards has split"
    return None


def fusing(placement: Placement) -> Callable[[Attention], bool] | None:
    """A function that says whether cuDNN computes an attention here; None if it never does."""

    @functools.cache
    def fuses(attention: Attention) -> bool:
        own = next(x for x in placement.devices if x.process_index == jax.process_index())
        # The caller is tracing a step, and a new thread is not.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: placement.on_every_host(_works(own, attention))).result()

    if placement.on_every_host(why_not(placement) is None):
        return fuses
    return None


def disagreement(device: Any, attention: Attention) -> float:
    """The relative error of cuDNN's result or gradient, against the plain form in float32."""
    shape = (2, min(attention.length, _LONGEST_TRIAL), 3, 2, attention.head_size)
    qkv = np.random.default_rng(0).normal(size=shape).astype(attention.dtype)

    def measure(qkv: np.ndarray, kernels: Kernels) -> list[np.ndarray]:
        def loss(qkv: jax.Array) -> tuple[jax.Array, jax.Array]:
            with using(kernels):
                mixed = attend(qkv, attention.causal).astype(jnp.float32)
            return jnp.sum(jnp.sin(mixed)), mixed

        found = jax.jit(jax.grad(loss, has_aux=True))(jax.device_put(qkv, device))
        return [np.asarray(x, np.float32) for x in found]

    fused = measure(qkv, Kernels(lambda _: True))
    plain = measure(qkv.astype(np.float32), Kernels())
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(fused, plain, strict=True)]
    return float(np.max(errors))


@functools.cache
def _works(device: Any, attention: Attention) -> bool:
    if attention.dtype.itemsize != 2 or attention.head_size % 8 or attention.head_size > 128:
        return False
    try:
        error = disagreement(device, attention)
        if error <= TOLERANCE:
            return True
        reason = f"its results are off by {error:.0%}"
    except Exception as crash:
        reason = describe_crash(crash)
    logger.warning("cuDNN's attention failed a trial (%s), so the plain form is used", reason)
    return False
