"""The axis of each searched setting: its scale, its limits and where it starts."""

import math
from collections.abc import Sequence
from dataclasses import replace

from optbench.backends.interface import OptimizerArguments
from optbench.recipe.arguments import SettingError, beyond_bounds
from optbench.recipe.schema import USUAL_MODIFIERS
from optbench.recipe.setting_kinds import (
    DECAY_LENGTH,
    MOMENTA,
    OUTER_RATE,
    RATE,
    SECOND_FACTORS,
    WARMUP,
    is_weight_decay,
    looks_like_factor,
)
from optbench.recipe.spaces import LONGEST_SHARE, Space, is_number
from optbench.store.description import is_factor
from optbench.study.search.axes import Axis, three_digits

# An exact zero would be another compiled program, and some optimizers refuse it.
_FACTOR_LIMITS = (0.01, 0.99999)
_NO_LIMITS = (-1e30, 1e30)
_USUAL_FACTOR = 0.9
_OUTER_RATE_SCALE = 3.0
_SMALL_DECAY = 0.01


def usual_rate(steps: int) -> float:
    """A guess at AdamW's best rate: 0.015 for 400 steps, and 0.001 for 90,000."""
    return three_digits(0.3 / math.sqrt(steps))


def is_own_rate(second_rate: str) -> bool:
    """Whether a second rate is a rate in its own right, and not a multiple of the first."""
    return second_rate.endswith(("_learning_rate", "_lr"))


def axis_of(
    key: str, space: Space | None, arguments: OptimizerArguments, steps: int, fixed_rate: float
) -> Axis:
    """A setting's axis. `space` is the recipe's for it. `fixed_rate` is 1 if that is searched."""
    ends: Sequence[float] | None = arguments.sensitive.get(key)
    if space and space.kind in ("uniform", "log_uniform"):
        ends = space.values
    elif space and space.start_is_stated:
        ends = [space.values[0]] * 2
    axis = _runner_axis(key, steps, fixed_rate, space) or _argument_axis(key, arguments, ends)

    if space and space.kind == "grid":
        return _on_grid(key, space)
    if space and space.start_is_stated:
        axis = _from_stated(axis, space)
    elif space and space.kind != "auto":
        axis = _in_range(axis, space)
    else:
        axis = _from_guess(axis, arguments, steps)
    bounds = bounds_of(key, space, arguments)
    if not bounds:
        return axis
    if space and space.start_is_stated and not bounds[0] <= space.values[0] <= bounds[1]:
        raise beyond_bounds(key, space.values[0], bounds)
    must_be_whole = key in (WARMUP, DECAY_LENGTH) or (space and space.integer)
    if axis.scale == "whole" and not must_be_whole and any(end % 1 for end in bounds):
        axis = Axis(key, float(axis.start), start_is_known=axis.start_is_known)
    return _bounded(axis, bounds)


def bounds_of(
    key: str, space: Space | None, arguments: OptimizerArguments
) -> tuple[float, float] | None:
    """The hard bounds that the recipe and the optimizer state, taken together."""
    stated = [bounds for bounds in (space and space.within, arguments.bounds.get(key)) if bounds]
    if not stated:
        return None
    low = max(bounds[0] for bounds in stated)
    high = min(bounds[1] for bounds in stated)
    if low >= high:
        message = f"`{key}` has a `within` that lies outside the optimizer's own bounds"
        raise SettingError(message, "widen it, or remove it", key)
    return low, high


def _runner_axis(key: str, steps: int, fixed_rate: float, space: Space | None) -> Axis | None:
    """The axis of a setting that every optimizer has, or None for one of its own arguments."""
    if is_weight_decay(key):
        return Axis(key, 0.0, "decay", limits=(0, 1e30), unit=1 / (steps * fixed_rate))
    if key in (WARMUP, DECAY_LENGTH) and space and space.integer:
        return Axis(key, max(steps // 10, 1), "whole", (1, steps))
    one_step = min(three_digits(1 / steps), 0.1)
    axes = {
        RATE: Axis(key, usual_rate(steps)),
        OUTER_RATE: Axis(key, _OUTER_RATE_SCALE, limits=(1e-4, 1e4)),
        "layer_decay": Axis(key, _USUAL_FACTOR, "factor", _FACTOR_LIMITS),
        WARMUP: Axis(key, 0.07, limits=(one_step, 0.8), offset=0.02),
        DECAY_LENGTH: Axis(key, 0.45, limits=(0.02, LONGEST_SHARE)),
        "schedule.end": Axis(key, 0.1, limits=(1e-4, 1)),
        "clip.global_norm": Axis(key, 1.0),
        "clip.value": Axis(key, 0.1),
        "with.hyperball": Axis(key, USUAL_MODIFIERS["hyperball"]),
        "with.average": Axis(key, USUAL_MODIFIERS["average"], "factor", _FACTOR_LIMITS),
    }
    if key.startswith("groups.") and key.endswith(".learning_rate_scale"):
        return Axis(key, 1.0)
    return axes.get(key)


def _argument_axis(key: str, arguments: OptimizerArguments, ends: Sequence[float] | None) -> Axis:
    """The axis of an optimizer's own argument, by its default and the ends of any range."""
    default = arguments.numbers.get(key, 0.0)
    values = ends or [default]
    known_factor = key in arguments.factors or (key in arguments.numbers and is_factor(key, ()))
    if known_factor or looks_like_factor(key, min(values), max(values)):
        start = _USUAL_FACTOR
        if 0 < default < 1:
            start = default
        return Axis(key, start, "factor", _FACTOR_LIMITS)
    if default < 0:
        return Axis(key, float(default), "linear", _NO_LIMITS, abs(default))
    if isinstance(default, int) and not any(end % 1 for end in ends or ()):
        return Axis(key, default or 1, "whole", (min(default, 1), 64 * max(default, 1)))
    return Axis(key, default or 0.1)


def _on_grid(key: str, space: Space) -> Axis:
    choices = tuple(space.values)
    if all(is_number(choice) for choice in choices):
        choices = tuple(sorted(choices))
    return Axis(key, choices[0], "choice", choices=choices)


def _in_range(axis: Axis, space: Space) -> Axis:
    """The axis for a key that has a range, which its scale must be able to hold."""
    low, high = space.values
    start = space.at(0.5)
    if axis.scale == "decay":
        return axis
    if axis.key.partition(".")[0] in ("schedule", "layer_decay"):
        return replace(axis, start=start or axis.start)
    if space.integer and low >= 0:
        return Axis(axis.key, start, "whole", (min(low, 1), 64 * high))
    if low < 0:
        return Axis(axis.key, start, "linear", _NO_LIMITS, (high - low) / 2)
    if axis.scale == "factor" and high <= 1:
        return replace(axis, start=start)
    return Axis(axis.key, start)


def _from_stated(axis: Axis, space: Space) -> Axis:
    """The axis for a key that starts from the recipe's value."""
    (start,) = space.values
    if start < 0:
        return Axis(axis.key, float(start), "linear", _NO_LIMITS, abs(start), start_is_known=True)
    if start == 0:
        if axis.scale in ("factor", "whole") or axis.key in (WARMUP, DECAY_LENGTH):
            return replace(axis, start=axis.within_limits(0))
        return axis  # a logarithm cannot start there, and zero says nothing of the scale
    if axis.scale == "whole" or space.integer:
        limits = axis.limits
        if not axis.key.startswith("schedule."):
            limits = (1, 64 * start)
        axis = Axis(axis.key, int(start), "whole", limits)
    elif axis.scale == "factor" and start > 1:
        axis = Axis(axis.key, start)
    return replace(axis, start=axis.within_limits(start), start_is_known=True)


def _from_guess(axis: Axis, arguments: OptimizerArguments, steps: int) -> Axis:
    """The axis for a key with no start from the recipe. Defaults suit far longer runs than most."""
    key = axis.key
    usual = arguments.sensitive.get(key)
    if usual and key == arguments.second_rate and is_own_rate(key):
        start = min(max(_OUTER_RATE_SCALE * usual_rate(steps), usual[0]), usual[1])
        return replace(axis, start=three_digits(start), usual=usual)
    if usual and axis.scale != "decay":
        low, high = (axis.position({key: end}) for end in usual)
        return replace(axis, start=axis.value((low + high) / 2), usual=usual)
    name = key.removeprefix("adam_")
    if name in MOMENTA and axis.scale == "factor":
        # Long runs do best with a longer memory than the usual default of 0.9 gives.
        return _with_memory(replace(axis, start=max(axis.start, 0.95)), math.sqrt(steps) / 4)
    if name in SECOND_FACTORS and axis.scale == "factor":
        return _with_memory(axis, math.sqrt(steps))
    return axis


def _with_memory(axis: Axis, most_steps: float) -> Axis:
    """A factor's axis, with a start whose average remembers no more steps than these."""
    factor = round(1 - three_digits(1 / max(most_steps, 2)), 12)
    return replace(axis, start=min(axis.start, factor))


def _bounded(axis: Axis, bounds: tuple[float, float]) -> Axis:
    """The axis with hard bounds, on a scale that can reach both."""
    low, high = bounds
    if axis.key in (RATE, OUTER_RATE, WARMUP, DECAY_LENGTH) or axis.scale == "decay":
        low = max(low, 0)
        bounds = (low, high)
    if axis.scale == "decay":
        # Its position cannot follow the rate, or the bounds would move too.
        unit = axis.start / 5 or min(high / 30, _SMALL_DECAY)
        return replace(axis, limits=bounds, follows_rate=False, unit=unit)
    if axis.scale == "whole":
        limits = (math.ceil(low), math.floor(high))
        if axis.key.startswith("schedule."):
            limits = (max(limits[0], 1), int(min(limits[1], axis.limits[1])))
        if limits[0] > limits[1]:
            message = f"`{axis.key}` can take no value within [{low:g}, {high:g}]"
            raise SettingError(message, "allow a whole number that fits the run", axis.key)
        axis = replace(axis, limits=limits)
    elif axis.scale != "linear" and 0 <= low < axis.limits[1] and axis.limits[0] < high:
        # A logarithm cannot reach zero, for which a millionth of the start must stand.
        lowest = max(low or min(axis.start, high) * 1e-6, axis.limits[0])
        axis = replace(axis, limits=(lowest, min(high, axis.limits[1])))
    else:
        axis = replace(axis, scale="linear", limits=bounds, unit=(high - low) / 2)
    return replace(axis, start=axis.within_limits(axis.start))
