"""Search spaces, and the dotted keys at which they stand in an optimizer's settings."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from optbench.common.errors import suggest
from optbench.recipe.located import Key, dotted
from optbench.recipe.schema import ADAPTIVE_CAP, Settings

KINDS = ("log_uniform", "uniform", "grid", "auto")
LONGEST_SHARE = 0.99  # a 1 would be a single step
_LENGTHS = ("warmup", "decay_steps")  # in steps, or as shares of the run
# Keys whose ranges need no `integer: true`, in a plug-in too. This is recipe syntax, and closed:
# another name here would change the trials, and so the run ids, of every plug-in that uses it.
_COUNTS = frozenset(
    {"warmup", "decay_steps", "update_interval", "num_probes", "ns_steps"}
    | {"precondition_frequency", "max_precond_dim", "min_dim_size_to_factor"}
)


def is_space(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in (*KINDS, "within"))


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value.lower() == "auto"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Space:
    kind: str
    values: tuple[Any, ...]  # a grid's points, a range's two ends, or where `auto` starts
    integer: bool = False
    within: tuple[float, float] | None = None  # the bounds that no trial crosses
    start_is_stated: bool = False  # otherwise `auto` has only a value that can stand for any

    @staticmethod
    def parse(key: Key, value: Mapping[str, Any]) -> "Space":
        """The space that a recipe writes under `key`. A bad one raises ValueError(what, remedy)."""
        kind = next((kind for kind in KINDS if kind in value), "auto")
        options = ["integer", "within"]
        extra = sorted(set(value) - {kind, *options})
        if extra:
            raise ValueError(f"has `{extra[0]}` beside `{kind}`", suggest(extra[0], options))
        within = None
        if value.get("within") is not None:
            within = _two_ends(_as_shares(key, value["within"]), "within")

        if kind == "grid":
            space = _grid(value[kind])
        elif kind == "auto":
            space = _auto(key, value.get(kind), within, bool(value.get("integer")))
        else:
            space = _range(key, kind, value[kind], value.get("integer"))
        if within is None:
            return space
        for item in space.values:
            if not (is_number(item) and within[0] <= item <= within[1]):
                message = f"has {item}, which is not within [{within[0]:g}, {within[1]:g}]"
                raise ValueError(message, "change that value, or `within`")
        return replace(space, within=within)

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
        if self.kind == "auto":
            stated["auto"] = None
        if self.start_is_stated:
            stated["auto"] = self.values[0]
        if self.within:
            stated["within"] = list(self.within)
        if self.integer:
            stated["integer"] = True
        return stated


def _grid(values: Any) -> Space:
    if not isinstance(values, list) or not values or any(map(is_space, values)):
        raise ValueError("needs a list of values", "write {grid: [0.1, 0.2]}")
    if any(item in values[:index] for index, item in enumerate(values)):
        raise ValueError("lists a value twice", "remove one of them")
    return Space("grid", tuple(values))


def _range(key: Key, kind: str, values: Any, integer: Any) -> Space:
    ends = _two_ends(values, kind)
    if kind == "log_uniform" and ends[0] <= 0:
        raise ValueError("needs positive ends", "use `uniform` for a range that includes 0")
    whole = all(end == int(end) for end in ends)
    if integer and not whole:
        raise ValueError("is to be whole, but its ends are not", "round them")
    if integer is None:
        integer = whole and key in _COUNTS
    if key in _LENGTHS and not whole and ends[0] < 1 <= ends[1]:
        hint = "give two numbers of steps, or two shares below 1"
        raise ValueError("has a share of the run at one end, and steps at the other", hint)
    return Space(kind, ends, bool(integer))


def _auto(key: Key, start: Any, within: tuple[float, float] | None, integer: bool) -> Space:
    if within and (start is None or start is True):
        middle = sum(within) / 2
        if integer or (key in _COUNTS and within[1] > 1):
            return Space("auto", (round(middle),), integer=True)
        return Space("auto", (middle,))
    (start,) = _as_shares(key, [start])
    if not is_number(start):
        raise ValueError("needs a number to start from", "write {auto: 0.001}, or just `auto`")
    if integer and start != int(start):
        raise ValueError("is to be whole, but its start is not", "round it")
    counts_steps = start >= 1 or (start == 0 and within is not None and within[1] > 1)
    if integer or (key in _COUNTS and counts_steps and start == int(start)):
        return Space("auto", (int(start),), integer=True, start_is_stated=True)
    return Space("auto", (start,), start_is_stated=True)


def _two_ends(values: Any, name: str) -> tuple[float, float]:
    if not (isinstance(values, list) and len(values) == 2 and all(map(is_number, values))):
        raise ValueError("needs two numbers", f"write {{{name}: [0.001, 0.1]}}")
    if values[0] >= values[1]:
        raise ValueError("has an empty range", "give the lower end first")
    return values[0], values[1]


def _as_shares(key: Key, values: Any) -> Any:
    """A schedule's lengths, with each percentage as a share of the run."""
    if key not in _LENGTHS or not isinstance(values, list):
        return values
    shares = list(values)
    for index, value in enumerate(values):
        if isinstance(value, str) and value.endswith("%"):
            with contextlib.suppress(ValueError):  # it stays text, which is then refused
                shares[index] = min(float(value[:-1]) / 100, LONGEST_SHARE)
    return shares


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
