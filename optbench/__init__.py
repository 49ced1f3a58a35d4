"""Find out whether one optimizer is really better than another.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from optbench.common.errors import InputError, OptbenchError
from optbench.common.version import __version__ as __version__

if TYPE_CHECKING:
    from optbench.backends.jax.optim.declarations import sensitive, within
    from optbench.backends.jax.optim.interface import Optimizer
    from optbench.backends.jax.prediction import predict
    from optbench.recipe.load import load_recipe
    from optbench.report.notebook import compare
    from optbench.store.results import load_params, load_results
    from optbench.study.study import run

__all__ = [
    "InputError",
    "OptbenchError",
    "Optimizer",
    "compare",
    "load_params",
    "load_recipe",
    "load_results",
    "predict",
    "run",
    "sensitive",
    "within",
]

# Imported on first use, so that `--help` and `compare` never wait for JAX.
_HOMES = {
    "Optimizer": "backends.jax.optim.interface",
    "compare": "report.notebook",
    "load_params": "store.results",
    "load_recipe": "recipe.load",
    "load_results": "store.results",
    "predict": "backends.jax.prediction",
    "run": "study.study",
    "sensitive": "backends.jax.optim.declarations",
    "within": "backends.jax.optim.declarations",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'optbench' has no attribute {name!r}")
    return getattr(import_module(f"optbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
