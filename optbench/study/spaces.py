"""What an adaptive search covers, from the recipe and from the optimizer's own function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.declarations import (
    averaging_factors,
    sensitive_settings,
    standard_search,
)
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.common.errors import OptbenchError, describe_crash, suggest
from optbench.recipe.arguments import SettingError, parameters
from optbench.recipe.located import dotted
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.schema import USUAL_MODIFIERS, in_steps
from optbench.recipe.spaces import Space, is_number, leaves, substitute
from optbench.store.description import USUAL_FACTORS, is_factor
from optbench.store.spec import TaskSpec
from optbench.study.search.axes import RATE, Axis

# An exact zero would be another compiled program, and some optimizers refuse it.
_FACTOR_LIMITS = 0.01, 0.99999
_USUAL_FACTOR, _USUAL_RATE = 0.9, 0.01


@dataclass(frozen=True)
class Coverage:
    entry: OptimizerEntry  # with every searched key in its settings and in its space
    axes: list[Axis]
    left_out: list[str]  # the numeric settings that could matter and are not searched
    at_default: list[str]  # those of them that the standard search has and the recipe omits


def function_of(entry: OptimizerEntry, identity: str) -> Callable[..., Any]:
    try:
        return optimizer_function(entry.settings["type"], identity)
    except OptbenchError:
        raise
    except (Exception, SystemExit) as error:
        raise OptbenchError(f"the optimizer's plug-in failed: {describe_crash(error)}") from error


def _defaults(function: Callable[..., Any]) -> dict[str, float]:
    """The arguments whose default is a number, other than those that the runner gives."""
    named = parameters(function).items()
    return {
        name: float(given.default) if given.annotation in (float, "float") else given.default
        for name, given in named
        if is_number(given.default) and name not in SUPPLIED
    } | {dotted(path): float(v) for path, v in leaves(_lists(function)) if is_number(v)}


def _lists(function: Callable[..., Any]) -> dict[str, list[Any]]:
    """The default of a PyTorch class's `betas`, whose places are searched one by one."""
    default = getattr(parameters(function).get("betas"), "default", None)
    listed = is_pytorch(function) and isinstance(default, tuple | list)
    if listed:
        return {"betas": list(default or ())}
    return {}


def searched_arguments(entry: OptimizerEntry, function: Callable[..., Any]) -> list[str]:
    """The arguments whose `auto` means a search. For the others it is text."""
    declared = [key for key in sensitive_settings(function) if "." in key]
    places = [key for key in declared if key.partition(".")[0] in entry.auto_arguments]
    return [key for key in (*entry.auto_arguments, *places) if key in _defaults(function)]


def optional_arguments(entry: OptimizerEntry, function: Callable[..., Any]) -> list[str]:
    """The arguments that get `auto` as text, where the user may well have meant a number."""
    named = parameters(function)
    return [key for key in entry.auto_arguments if key in named and named[key].default is None]


def _check_declarations(function: Callable[..., Any]) -> None:
    defaults, named = _defaults(function), parameters(function)
    for key, ends in sensitive_settings(function).items():
        if key in (*defaults, RATE, "weight_decay") or (ends and key in named):
            continue
        message = f"`{key}` is declared sensitive, but is no argument with a numeric default"
        if key in named:
            hint = f"give it a range, as in {key}=(0.1, 10)"
        else:
            hint = suggest(key, defaults)
        raise SettingError(message, hint, "type")


def _unstated(entry: OptimizerEntry, function: Callable[..., Any]) -> list[str]:
    """The keys of the standard search for which the recipe gives no value."""
    settings, chosen = entry.settings, entry.settings.get("with") or {}
    keys = [x for x in standard_search(function) if settings.get(x.partition(".")[0]) is None]
    return keys + [f"with.{name}" for name in USUAL_MODIFIERS if chosen.get(name) is True]


def cover(entry: OptimizerEntry, function: Callable[..., Any], task: TaskSpec) -> Coverage:
    defaults, declared = _defaults(function), sensitive_settings(function)
    _check_declarations(function)
    unstated, searched = _unstated(entry, function), searched_arguments(entry, function)
    standard = []
    if entry.standard:
        standard = unstated
    settings = entry.settings | dict.fromkeys((x for x in standard if "." not in x), "auto")
    for name, default in _lists(function).items():
        wanted = any(key.startswith(f"{name}.") for key in (*searched, *standard))
        if wanted and not isinstance(settings.get(name), list):
            settings[name] = default
    settings = substitute(settings, dict.fromkeys((*searched, *standard), "auto"))
    rate = 1
    if is_number(settings[RATE]):
        rate = float(settings[RATE])
    space, axes = dict(entry.space), []
    for key in [*space, *entry.auto_keys, *searched, *standard]:
        ranged = key in space and space[key].kind != "grid"
        if ranged:
            ends = space[key].values
        else:
            ends = declared.get(key)
        axis = _runner_axis(key, task, rate or 1) or _argument_axis(key, function, ends)
        if key in space:
            axis = _in_space(axis, space[key])
        elif ends:
            axis = replace(axis, start=_middle(axis, *ends))
        space.setdefault(key, Space("auto", (axis.start,)))
        axes.append(axis)
    stated = [dotted(path) for path, value in leaves(settings) if is_number(value)]
    usual = [RATE, "weight_decay", "schedule.warmup", *defaults, *stated]
    left_out = [key for key in dict.fromkeys(usual) if key not in space]
    return Coverage(OptimizerEntry(settings, space), axes, left_out, [] if standard else unstated)


def _runner_axis(key: str, task: TaskSpec, fixed_rate: float) -> Axis | None:
    section, name, steps = key.partition(".")[0], key.rpartition(".")[2], task.steps
    if section != name and section not in ("schedule", "clip", "groups", "with"):
        return None
    if name in ("weight_decay", "l2"):
        return Axis(key, 0.0, "decay", unit=1 / (steps * fixed_rate))
    warmup = min(in_steps(task.train.schedule.warmup, steps), steps) or max(steps // 10, 1)
    return {
        RATE: Axis(key, _USUAL_RATE),
        "layer_decay": Axis(key, _USUAL_FACTOR, "factor", _FACTOR_LIMITS),
        "learning_rate_scale": Axis(key, 1.0),
        "schedule.warmup": Axis(key, warmup, "whole", (1, steps)),
        "schedule.decay_steps": Axis(key, max(steps // 2, 1), "whole", (1, steps)),
        "schedule.end": Axis(key, 0.1, limits=(1e-4, 1)),
        "clip.global_norm": Axis(key, 1.0),
        "clip.value": Axis(key, 0.1),
        "with.hyperball": Axis(key, USUAL_MODIFIERS["hyperball"]),
        "with.average": Axis(key, USUAL_MODIFIERS["average"], "factor", _FACTOR_LIMITS),
    }.get(name if section == "groups" else key)


def _argument_axis(key: str, function: Callable[..., Any], ends: Sequence[float] | None) -> Axis:
    default = _defaults(function).get(key, 0.0)
    known = key in _defaults(function) and is_factor(key, ())
    if known or key in averaging_factors(function) or _looks_like_factor(key, ends or [default]):
        return Axis(key, default if 0 < default < 1 else _USUAL_FACTOR, "factor", _FACTOR_LIMITS)
    if default < 0:
        return Axis(key, float(default), "linear", (-1e30, 1e30), abs(default))
    if isinstance(default, int) and not any(end % 1 for end in ends or ()):
        return Axis(key, default or 1, "whole", (min(default, 1), 64 * max(default, 1)))
    return Axis(key, default or 0.1)


def _looks_like_factor(key: str, values: Sequence[float]) -> bool:
    """A plug-in need not say that its momentum stays below 1, so its name or values must."""
    low, high = min(values), max(values)
    if key in USUAL_FACTORS or key.rstrip("_0123456789") in USUAL_FACTORS:
        return low >= 0 and low < 1 and (high == 0 or 0.5 <= high <= 1)
    return low >= 0.5 and 0.8 <= high < 1


def _in_space(axis: Axis, space: Space) -> Axis:
    """The axis for a key that has a grid, or a range that its scale must be able to hold."""
    if space.kind == "grid":
        if all(map(is_number, space.values)):
            ordered = sorted(space.values)
        else:
            ordered = space.values
        return Axis(axis.key, ordered[0], "choice", choices=tuple(ordered))
    (low, high), runner = space.values, axis.key.partition(".")[0] in ("schedule", "layer_decay")
    start = space.at(0.5)
    if axis.scale == "decay":
        return axis
    if runner:
        return replace(axis, start=start or axis.start)
    if space.integer and low >= 0:
        return Axis(axis.key, start, "whole", (min(low, 1), 64 * high))
    if low < 0:
        return Axis(axis.key, start, "linear", (-1e30, 1e30), (high - low) / 2)
    stays_factor = axis.scale == "factor" and high <= 1
    if stays_factor:
        return replace(axis, start=start)
    return Axis(axis.key, start)


def _middle(axis: Axis, low: float, high: float) -> float:
    return axis.value((axis.position({axis.key: low}) + axis.position({axis.key: high})) / 2)
