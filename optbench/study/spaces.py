"""What an adaptive search covers, from the recipe and from what the optimizer says of itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from optbench.backends.interface import OptimizerArguments
from optbench.common.errors import suggest
from optbench.recipe.arguments import SettingError
from optbench.recipe.located import dotted
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.schema import USUAL_MODIFIERS, in_steps
from optbench.recipe.spaces import Space, is_number, leaves, substitute
from optbench.store.description import USUAL_FACTORS, is_factor
from optbench.store.spec import TaskSpec
from optbench.study.search.axes import RATE, Axis

# An exact zero would be another compiled program, and some optimizers refuse it.
_FACTOR_LIMITS = (0.01, 0.99999)
_NO_LIMITS = (-1e30, 1e30)
_USUAL_FACTOR = 0.9
_USUAL_RATE = 0.01


@dataclass(frozen=True)
class Coverage:
    entry: OptimizerEntry  # with every searched key in its settings and in its space
    axes: list[Axis]
    left_out: list[str]  # the numeric settings that could matter and are not searched
    at_default: list[str]  # those of them that the standard search has and the recipe omits


def searched_arguments(entry: OptimizerEntry, arguments: OptimizerArguments) -> list[str]:
    """The arguments whose `auto` means a search. For the others it is text."""
    keys = list(entry.auto_arguments)
    for key in arguments.sensitive:
        # `betas: auto` stands for its sensitive places, such as `betas.1`.
        name, _, place = key.partition(".")
        if place and name in entry.auto_arguments:
            keys.append(key)
    return [key for key in keys if key in arguments.numbers]


def optional_arguments(entry: OptimizerEntry, arguments: OptimizerArguments) -> list[str]:
    """The arguments that get `auto` as text, where the user may well have meant a number."""
    named = arguments.named
    return [key for key in entry.auto_arguments if key in named and named[key] is None]


def cover(entry: OptimizerEntry, arguments: OptimizerArguments, task: TaskSpec) -> Coverage:
    """An axis for each key that has a range, says `auto`, or belongs to the standard search."""
    _check_declarations(arguments)
    added_keys = searched_arguments(entry, arguments)
    at_default = _unstated(entry, arguments)
    if entry.standard:
        added_keys += at_default
        at_default = []
    settings = _with_auto(entry.settings, added_keys, arguments)

    fixed_rate = 1.0
    if is_number(settings[RATE]) and settings[RATE]:
        fixed_rate = float(settings[RATE])
    space = dict(entry.space)
    axes = []
    for key in [*entry.space, *entry.auto_keys, *added_keys]:
        ends: Sequence[float] | None = arguments.sensitive.get(key)
        if key in space and space[key].kind != "grid":
            ends = space[key].values
        axis = _runner_axis(key, task, fixed_rate) or _argument_axis(key, arguments, ends)
        if key in space:
            axis = _in_space(axis, space[key])
        elif ends:
            axis = replace(axis, start=_middle(axis, *ends))
        space.setdefault(key, Space("auto", (axis.start,)))
        axes.append(axis)

    stated = [dotted(path) for path, value in leaves(settings) if is_number(value)]
    numeric = [RATE, "weight_decay", "schedule.warmup", *arguments.numbers, *stated]
    left_out = [key for key in dict.fromkeys(numeric) if key not in space]
    return Coverage(OptimizerEntry(settings, space), axes, left_out, at_default)


def _check_declarations(arguments: OptimizerArguments) -> None:
    """Refuse a setting that is declared sensitive and gives the search nowhere to start."""
    for key, ends in arguments.sensitive.items():
        if key in (*arguments.numbers, RATE, "weight_decay"):
            continue
        if ends and key in arguments.named:
            continue
        message = f"`{key}` is declared sensitive, but is no argument with a numeric default"
        if key in arguments.named:
            hint = f"give it a range, as in {key}=(0.1, 10)"
        else:
            hint = suggest(key, arguments.numbers)
        raise SettingError(message, hint, "type")


def _unstated(entry: OptimizerEntry, arguments: OptimizerArguments) -> list[str]:
    """The keys of the standard search for which the recipe gives no value."""
    keys = []
    for key in arguments.standard:
        if entry.settings.get(key.partition(".")[0]) is None:
            keys.append(key)
    modifiers = entry.settings.get("with") or {}
    for name in USUAL_MODIFIERS:
        if modifiers.get(name) is True:
            keys.append(f"with.{name}")
    return keys


def _with_auto(
    stated: dict[str, Any], keys: list[str], arguments: OptimizerArguments
) -> dict[str, Any]:
    """The settings with `auto` at each of these keys. A list's other places keep their default."""
    settings = stated | {key: "auto" for key in keys if "." not in key}
    for name, default in arguments.lists.items():
        is_searched = any(key.startswith(f"{name}.") for key in keys)
        if is_searched and not isinstance(settings.get(name), list):
            settings[name] = default
    with_auto: dict[str, Any] = substitute(settings, dict.fromkeys(keys, "auto"))
    return with_auto


def _runner_axis(key: str, task: TaskSpec, fixed_rate: float) -> Axis | None:
    """The axis of a setting that every optimizer has, or None for one of its own arguments."""
    section = key.partition(".")[0]
    name = key.rpartition(".")[2]
    if section != name and section not in ("schedule", "clip", "groups", "with"):
        return None
    steps = task.steps
    if name in ("weight_decay", "l2"):
        return Axis(key, 0.0, "decay", unit=1 / (steps * fixed_rate))
    warmup = min(in_steps(task.train.schedule.warmup, steps), steps) or max(steps // 10, 1)
    axes = {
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
    }
    if section == "groups":
        return axes.get(name)
    return axes.get(key)


def _argument_axis(key: str, arguments: OptimizerArguments, ends: Sequence[float] | None) -> Axis:
    """The axis of an optimizer's own argument, by its default and the ends of any range."""
    default = arguments.numbers.get(key, 0.0)
    known_factor = key in arguments.factors or (key in arguments.numbers and is_factor(key, ()))
    if known_factor or _looks_like_factor(key, ends or [default]):
        start = default if 0 < default < 1 else _USUAL_FACTOR
        return Axis(key, start, "factor", _FACTOR_LIMITS)
    if default < 0:
        return Axis(key, float(default), "linear", _NO_LIMITS, abs(default))
    if isinstance(default, int) and not any(end % 1 for end in ends or ()):
        return Axis(key, default or 1, "whole", (min(default, 1), 64 * max(default, 1)))
    return Axis(key, default or 0.1)


def _looks_like_factor(key: str, values: Sequence[float]) -> bool:
    """A plug-in need not say that its momentum stays below 1, so its name or values must."""
    low = min(values)
    high = max(values)
    if key in USUAL_FACTORS or key.rstrip("_0123456789") in USUAL_FACTORS:
        return 0 <= low < 1 and (high == 0 or 0.5 <= high <= 1)
    return low >= 0.5 and 0.8 <= high < 1


def _in_space(axis: Axis, space: Space) -> Axis:
    """The axis for a key that has a grid, or a range that its scale must be able to hold."""
    if space.kind == "grid":
        choices = tuple(space.values)
        if all(is_number(choice) for choice in choices):
            choices = tuple(sorted(choices))
        return Axis(axis.key, choices[0], "choice", choices=choices)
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


def _middle(axis: Axis, low: float, high: float) -> float:
    """The value halfway between two others, on the axis's own scale."""
    low_position = axis.position({axis.key: low})
    high_position = axis.position({axis.key: high})
    return axis.value((low_position + high_position) / 2)
