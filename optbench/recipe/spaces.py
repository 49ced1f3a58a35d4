"""Search spaces, and the dotted keys at which they stand in an optimizer's settings."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from optbench.common.errors import suggest
from optbench.recipe.located import Key, dotted
from optbench.recipe.schema import ADAPTIVE_CAP, Settings

KINDS = ("log_uniform", "uniform", "grid")
# Keys whose ranges need no `integer: true`, in a plug-in too. This is recipe syntax, and closed:
# another name here would change the trials, and so the run ids, of every plug-in that uses it.
_COUNTS = frozenset(
    {"warmup", "decay_steps", "update_interval", "num_probes", "ns_steps"}
    | {"precondition_frequency", "max_precond_dim", "min_dim_size_to_factor"}
)


def is_space(value: Any) -> bool:
    return isinstance(value, dict) and any(kind in value for kind in KINDS)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.lower() == "auto"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Space:
    kind: str
    values: tuple[Any, ...]  # a grid's points, a range's two ends, or where `auto` starts
    integer: bool = False

    @staticmethod
    def parse(key: Key, value: Mapping[str, Any]) -> "Space":
        """The space that a recipe writes under `key`. A bad one raises ValueError(what, remedy)."""
        kind = next(kind for kind in KINDS if kind in value)
        extra = sorted(set(value) - {kind, "integer"})
        if extra:
            raise ValueError(f"has `{extra[0]}` beside `{kind}`", suggest(extra[0], ["integer"]))
        values = value[kind]
        if kind == "grid":
            if not isinstance(values, list) or not values or any(map(is_space, values)):
                raise ValueError("needs a list of values", "write {grid: [0.1, 0.2]}")
            if any(item in values[:index] for index, item in enumerate(values)):
                raise ValueError("lists a value twice", "remove one of them")
            return Space(kind, tuple(values))
        if not (isinstance(values, list) and len(values) == 2 and all(map(is_number, values))):
            raise ValueError("needs two numbers", f"write {{{kind}: [0.001, 0.1]}}")
        if values[0] >= values[1]:
            raise ValueError("has an empty range", "give the lower end first")
        if kind == "log_uniform" and values[0] <= 0:
            raise ValueError("needs positive ends", "use `uniform` for a range that includes 0")
        whole = all(end == int(end) for end in values)
        if value.get("integer") and not whole:
            raise ValueError("is to be whole, but its ends are not", "round them")
        integer = value.get("integer", whole and key in _COUNTS)
        return Space(kind, tuple(values), bool(integer))

    def at(self, fraction: float) -> Any:
        """The value at a fraction, in [0, 1), of the way through the space."""
        if self.kind == "grid":
            return self.values[int(fraction * len(self.values))]
        low, high = self.values
        if self.integer:
            high += 1
        if self.kind == "log_uniform":
            value = math.exp(math.log(low) + fraction * (math.log(high) - math.log(low)))
        else:
            value = low + fraction * (high - low)
        if self.integer:
            return min(math.floor(value + 1e-9), math.floor(self.values[1]))
        # Three digits of the range's width read well, and hide differences in libm's last bit,
        # which would otherwise give the same trial another id on another machine.
        resolution = min(abs(value), high - low) or high - low
        digits = 2 - math.floor(math.log10(resolution))
        return float(min(max(round(value, digits), low), high))

    def to_dict(self) -> dict[str, Any]:
        stated: dict[str, Any] = {self.kind: list(self.values)}
        if self.integer:
            stated["integer"] = True
        return stated


def runs_in_full(spaces: Iterable[Mapping[str, Any]], start_trials: int) -> bool:
    """Whether these are grids with so few points that adaptive tuning simply tries them all."""
    points = math.prod(len(space.get("grid", ())) for space in spaces)
    return 0 < points <= max(ADAPTIVE_CAP, start_trials)


def leaves(settings: Any, path: tuple[Key, ...] = ()) -> Iterator[tuple[tuple[Key, ...], Any]]:
    """Every value and search space in nested settings, with its path."""
    if isinstance(settings, Settings):
        for key, value in settings:
            yield from leaves(value, (*path, key))
    elif isinstance(settings, dict) and not is_space(settings):
        for key, value in settings.items():
            yield from leaves(value, (*path, key))
    elif isinstance(settings, list):
        for index, value in enumerate(settings):
            yield from leaves(value, (*path, index))
    else:
        yield path, settings


def substitute(settings: Any, point: Mapping[str, Any], path: tuple[Key, ...] = ()) -> Any:
    """A copy of the settings with the values at `point`'s dotted keys replaced."""
    if dotted(path) in point:
        return point[dotted(path)]
    if isinstance(settings, Settings):  # not validated again, so the values may be traced
        return settings.model_copy(update=substitute(dict(iter(settings)), point, path))
    if isinstance(settings, dict):
        return {key: substitute(value, point, (*path, key)) for key, value in settings.items()}
    if isinstance(settings, list):
        return [substitute(value, point, (*path, index)) for index, value in enumerate(settings)]
    return settings


def tunable_floats(settings: Any) -> dict[str, float]:
    """The numbers that can change without a new compilation, by dotted key.

    A zero stays a constant: it switches something off, and its work and memory with it.
    """
    floats = {}
    for path, value in leaves(settings):
        if isinstance(value, float) and value != 0:
            floats[dotted(path)] = value
    return floats
