"""What an optimizer says about its settings, where it is defined."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import Field

from optbench.recipe.arguments import parameters

Function = TypeVar("Function", bound=Callable[..., Any])

# Annotations that the recipe's values are checked against.
Beta = Annotated[float, Field(ge=0, lt=1)]
# A schedule-free x is recovered from y and z, which needs some of x in y.
Interpolation = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]


def sensitive(*names: str, **ranges: tuple[float, float]) -> Callable[[Function], Function]:
    """Declare the arguments that the standard search tunes, beside the rate and the decay.

    A name alone is searched from its default. One that is given a range of positive numbers, as
    in `gamma=(0.01, 100)`, is searched from the middle of that. Neither limits the search.
    """
    if not all(isinstance(name, str) for name in names):
        raise TypeError('`sensitive` takes names, as in @optbench.sensitive("b1")')
    for name, ends in ranges.items():
        if not (isinstance(ends, tuple | list) and len(ends) == 2 and 0 < ends[0] <= ends[1]):
            raise ValueError(f"`sensitive` needs two positive numbers for {name}, lower first")

    def declare(function: Function) -> Function:
        function.sensitive_settings = ranges | dict.fromkeys(names)  # type: ignore[attr-defined]
        return function

    return declare


def sensitive_settings(function: Callable[..., Any]) -> dict[str, tuple[float, float] | None]:
    """What `sensitive` declared of a function: each name, with its range if it has one."""
    inherited = {}
    if isinstance(function, partial):
        inherited = sensitive_settings(function.func)
    return getattr(function, "sensitive_settings", inherited)


def standard_search(function: Callable[..., Any]) -> list[str]:
    """The names of the settings that the standard search tunes."""
    names = ["learning_rate", "weight_decay", *sensitive_settings(function)]
    return list(dict.fromkeys(names))


def averaging_factors(function: Callable[..., Any]) -> list[str]:
    """The arguments that are annotated as unable to exceed 1."""
    factors = (Beta, Beta | None, Interpolation)
    return [name for name, given in parameters(function).items() if given.annotation in factors]
