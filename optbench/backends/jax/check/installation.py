"""What is installed on this machine, and whether JAX can reach its accelerators."""

import contextlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path

import jaxlib

from optbench.backends.jax.check.outcome import Finding
from optbench.backends.jax.devices import cudnn
from optbench.backends.jax.devices.hardware import gpu_file, has_tpu
from optbench.common.version import __version__

_LIBRARIES = re.compile(r"jax(lib)?$|flax$|optax$|numpy$|nvidia-(cudnn|nccl)-cu\d+$")
_PLUGINS = re.compile(r"jax-(cuda|rocm)\d+-plugin$|libtpu$")
_VARIABLES = re.compile(r"JAX_PLATFORMS|XLA_|CUDA_VISIBLE|OPTBENCH_(DEVICE|FUSED|CPU)")
_DRIVER = Path("/proc/driver/nvidia/version")
_FIRST_DRIVER_FOR_CUDA_13 = 580


def _installed(pattern: re.Pattern[str]) -> dict[str, str]:
    """The versions of the packages whose names match, in alphabetical order."""
    found = []
    for package in importlib.metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if pattern.match(name):
            found.append((name, package.version))
    return dict(sorted(found))


def _shown(versions: dict[str, str]) -> str:
    return ", ".join(map(" ".join, versions.items())) or "none"


def _driver() -> str | None:
    with contextlib.suppress(OSError):
        found = re.search(r"\b\d{3,}\.\d+(\.\d+)?", _DRIVER.read_text())
        if found:
            return found[0]
    return None


def driver_and_plugin(backend: str | None) -> Finding:
    """Whether JAX can use the accelerator. `backend` is the platform it chose, if it started."""
    plugins = _installed(_PLUGINS)
    driver = _driver()
    facts = f"NVIDIA driver: {driver or 'none'}; JAX's plug-ins: {_shown(plugins)}"
    clash = cudnn.clash()
    if clash:
        facts = f"{facts}. {clash}"
    if backend not in ("cpu", None):
        return not (clash and backend == "gpu"), facts
    if not (gpu_file() or has_tpu()):
        return None, f"this machine has no GPU or TPU. {facts}"
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return None, f"JAX_PLATFORMS=cpu keeps JAX off the accelerator. {facts}"
    return False, f"JAX cannot use the accelerator. {facts}. {_remedy(plugins, driver)}"


def _remedy(plugins: dict[str, str], driver: str | None) -> str:
    if not gpu_file():
        if "libtpu" in plugins:
            return "Another process may hold the chips"
        return "Install optbench's `tpu` extra"
    cuda = {name: version for name, version in plugins.items() if "cuda" in name}
    if driver and int(driver.partition(".")[0]) < _FIRST_DRIVER_FOR_CUDA_13:
        if "jax-cuda12-plugin" not in cuda:
            return "This driver needs optbench's `cuda12` extra, in the place of `cuda`"
    elif not cuda:
        return "Install optbench's `cuda` extra, or `cuda12` for a V100 or an older card"
    if len(cuda) > 1 or set(cuda.values()) != {jaxlib.__version__}:
        return f"Keep one plug-in, of jaxlib's version {jaxlib.__version__}"
    return (
        "Check CUDA_VISIBLE_DEVICES, and that LD_LIBRARY_PATH holds no other CUDA. A V100 or an "
        "older card needs the `cuda12` extra"
    )


def described() -> dict[str, str]:
    """The facts that a bug report needs."""
    variables = (f"{name}={x}" for name, x in sorted(os.environ.items()) if _VARIABLES.match(name))
    return {
        "optbench": f"{__version__} on Python {platform.python_version()}",
        "system": platform.platform(),
        "libraries": _shown(_installed(_LIBRARIES)),
        "environment": " ".join(variables) or "nothing set",
    }
