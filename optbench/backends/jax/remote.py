"""The environments of a driver and of its workers in other processes. It never imports JAX."""

import os
import sys

from optbench.backends.jax.devices.hardware import has_tpu

# They change a run's numbers or its memory, so a worker must have the driver's.
_FORWARDED = (
    "OPTBENCH_CPU_REWRITES",
    "OPTBENCH_DEVICE_MEMORY",
    "OPTBENCH_FUSED_ATTENTION",
    "XLA_FLAGS",
    "NVIDIA_TF32_OVERRIDE",
)


def leave_accelerators() -> dict[str, str]:
    """The variables under which a driver, which only traces shapes, leaves the devices free."""
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if has_tpu():  # one process owns a machine's chips
        variables["JAX_PLATFORMS"] = "cpu"
        if "jax" in sys.modules:  # it has read the variable already
            sys.modules["jax"].config.update("jax_platforms", "cpu")
    return variables


def worker_environment(on_accelerators: bool) -> dict[str, str]:
    """The variables with which a worker's process must start."""
    variables = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
    if not on_accelerators:
        variables["JAX_PLATFORMS"] = "cpu"
    return variables
