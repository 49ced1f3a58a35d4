"""What an optimizer says about its settings, where it is defined."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import Field

from optbench.backends.jax.optim.interface import is_pytorch
from optbench.recipe.arguments import beyond_bounds, parameters
from optbench.recipe.located import dotted
from optbench.recipe.schema import OptimizerSettings
from optbench.recipe.setting_kinds import MOMENTA, SECOND_FACTORS, looks_like_factor
from optbench.recipe.spaces import is_number, leaves

Function = TypeVar("Function", bound=Callable[..., Any])

# Annotations that the recipe's values are checked against.
Beta = Annotated[float, Field(ge=0, lt=1)]
# A schedule-free x is recovered from y and z, which needs some of x in y.
Interpolation = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]


class Bounds(NamedTuple):
    low: float
    high: float


def within(low: float, high: float) -> Bounds:
    """Bounds that no value of a setting may cross, as in `@sensitive(share=within(0, 1))`."""
    if not (is_number(low) and is_number(high) and low < high):
        raise ValueError("`within` needs two finite numbers, lower first")
    return Bounds(low, high)


def sensitive(*names: str, **ranges: tuple[float, float]) -> Callable[[Function], Function]:
    """Declare the arguments that the standard search tunes, beside the settings that all share.

    A name alone is searched from its default. One that is given a range of positive numbers, as
    in `gamma=(0.01, 100)`, is searched from the middle of that. Neither limits the search, while
    `share=within(0, 1)` does.
    """
    if not all(isinstance(name, str) for name in names):
        raise TypeError('`sensitive` takes names, as in @optbench.sensitive("b1")')
    for name, ends in ranges.items():
        if isinstance(ends, Bounds):
            continue
        if not (isinstance(ends, tuple | list) and len(ends) == 2 and 0 < ends[0] <= ends[1]):
            raise ValueError(f"`sensitive` needs two positive numbers for {name}, lower first")

    def declare(function: Function) -> Function:
        function.sensitive_settings = dict.fromkeys(names) | ranges  # type: ignore[attr-defined]
        return function

    return declare


def never_decays(function: Function) -> Function:
    """Declare that a built-in follows the schedule's warm-up, and not its decay."""
    function.never_decays = True  # type: ignore[attr-defined]
    return function


def sensitive_settings(function: Callable[..., Any]) -> dict[str, tuple[float, float] | None]:
    """What `sensitive` declared of a function: each name, with its range or bounds if any."""
    inherited = {}
    if isinstance(function, partial):
        inherited = sensitive_settings(function.func)
    return getattr(function, "sensitive_settings", inherited)


def declared_bounds(function: Callable[..., Any]) -> dict[str, Bounds]:
    declared = sensitive_settings(function)
    return {name: ends for name, ends in declared.items() if isinstance(ends, Bounds)}


def refuse_out_of_bounds(function: Callable[..., Any], settings: OptimizerSettings) -> None:
    """Raise if the recipe, or one of its ranges, gives a value that the function rules out."""
    bounds = declared_bounds(function)
    if not bounds:
        return
    for path, value in leaves(settings.model_dump(exclude_unset=True)):
        key = dotted(path)
        if key in bounds and is_number(value) and not bounds[key].low <= value <= bounds[key].high:
            raise beyond_bounds(key, value, bounds[key])


def standard_search(function: Callable[..., Any]) -> list[str]:
    """The optimizer's own part of the standard search, with the rate and the weight decay.

    Both of Adam's factors are in it whether or not they are declared. If nothing is declared, so
    is every argument that looks like a momentum.
    """
    declared = sensitive_settings(function)
    factors = averaging_factors(function)
    if declared:
        factors = [name for name in factors if name in (*MOMENTA, *SECOND_FACTORS)]
    else:
        factors = [name for name, default in _defaults(function) if _is_momentum(name, default)]
    return list(dict.fromkeys(["learning_rate", "weight_decay", *declared, *factors]))


def averaging_factors(function: Callable[..., Any]) -> list[str]:
    """The arguments that cannot exceed 1, by their annotations or by their usual names."""
    annotations = (Beta, Beta | None, Interpolation)
    factors = []
    for name, parameter in parameters(function).items():
        if parameter.annotation in annotations:
            factors.append(name)
    for name, default in _defaults(function):
        if name in (*MOMENTA, *SECOND_FACTORS) and _is_momentum(name, default):
            factors.append(name)
    return list(dict.fromkeys(factors))


def _defaults(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    """Each argument's default. A PyTorch class's `betas` count one by one."""
    defaults = []
    for name, parameter in parameters(function).items():
        default = parameter.default
        if name == "betas" and is_pytorch(function) and isinstance(default, tuple | list):
            defaults += [(f"betas.{place}", beta) for place, beta in enumerate(default)]
        else:
            defaults.append((name, default))
    return defaults


def _is_momentum(name: str, default: Any) -> bool:
    if not is_number(default):
        return False
    if default == 0:  # most such arguments switch an option off
        return name == "momentum"
    return default < 1 and looks_like_factor(name, default, default)
