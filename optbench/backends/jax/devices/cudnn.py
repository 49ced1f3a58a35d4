"""Noticing two builds of cuDNN in one environment, which pip installs without a complaint."""

import functools
import importlib.metadata

from optbench.backends.jax.devices import hardware
from optbench.common.errors import logger

# JAX's `cuda12` extra needs the first, and PyTorch's default wheel needs the second.
_BUILDS = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")


def clash() -> str | None:
    """What is wrong and how to mend it, if both builds are installed."""
    try:
        installed = [f"{name} {importlib.metadata.version(name)}" for name in _BUILDS]
    except importlib.metadata.PackageNotFoundError:
        return None
    return (
        f"{' and '.join(installed)} are both installed and overwrite each other's files, so JAX or "
        f"PyTorch loads the wrong cuDNN. Run `pip uninstall torch {' '.join(_BUILDS)}`. Then "
        "install optbench's `cuda12` extra again, with a build of PyTorch for CUDA 12 or the CPU "
        "if you need one. PyTorch's default build goes only with the `cuda` extra"
    )


@functools.cache
def warn_of_clash() -> None:
    """Warn of the clash once, on a machine that has a GPU."""
    if not hardware.gpu_file():
        return
    problem = clash()
    if problem:
        logger.warning("%s", problem)
