"""Reading an optimizer's function for what an adaptive search needs to know."""

from collections.abc import Callable
from typing import Any

from optbench.backends.interface import OptimizerArguments
from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.declarations import (
    averaging_factors,
    declared_bounds,
    sensitive_settings,
    standard_search,
)
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.common.errors import OptbenchError, describe_crash
from optbench.recipe.arguments import parameters
from optbench.recipe.located import dotted
from optbench.recipe.spaces import is_number, leaves


def read_arguments(kind: str, identity: str) -> OptimizerArguments:
    """Import the optimizer of this `type`, and return its defaults and its declarations."""
    try:
        function = optimizer_function(kind, identity)
    except OptbenchError:
        raise
    except (Exception, SystemExit) as error:
        raise OptbenchError(f"the optimizer's plug-in failed: {describe_crash(error)}") from error
    named = {name: parameter.default for name, parameter in parameters(function).items()}
    lists = {}
    if is_pytorch(function) and isinstance(named.get("betas"), tuple | list):
        lists["betas"] = list(named["betas"])
    bounds = declared_bounds(function)
    sensitive = sensitive_settings(function) | dict.fromkeys(bounds)
    return OptimizerArguments(
        named=named,
        numbers=_numeric_defaults(function, lists),
        lists=lists,
        sensitive=sensitive,
        standard=standard_search(function),
        factors=averaging_factors(function),
        bounds=bounds,
    )


def _numeric_defaults(
    function: Callable[..., Any], lists: dict[str, list[Any]]
) -> dict[str, float]:
    """The defaults that are numbers, other than those of the arguments that the runner gives."""
    numbers = {}
    for name, parameter in parameters(function).items():
        if name in SUPPLIED or not is_number(parameter.default):
            continue
        numbers[name] = parameter.default
        if parameter.annotation in (float, "float"):
            numbers[name] = float(parameter.default)
    for path, value in leaves(lists):
        if is_number(value):
            numbers[dotted(path)] = float(value)
    return numbers
