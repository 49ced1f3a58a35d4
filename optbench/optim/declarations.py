"""What a built-in optimizer says about its settings, where it is defined."""

from collections.abc import Callable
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


def search_ranges(**ranges: tuple[float, float]) -> Callable[[Function], Function]:
    """Declare log-uniform ranges that are a fair start on small models."""

    def declare(function: Function) -> Function:
        vars(function)["search_ranges"] = ranges
        return function

    return declare


def averaging_factors(function: Callable[..., Any]) -> list[str]:
    """The arguments that are annotated as unable to exceed 1."""
    factors = (Beta, Beta | None, Interpolation)
    return [name for name, given in parameters(function).items() if given.annotation in factors]
