"""What an adaptive search covers, from the recipe and from what the optimizer says of itself."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from optbench.backends.interface import OptimizerArguments
from optbench.common.errors import suggest
from optbench.recipe.arguments import SettingError
from optbench.recipe.located import dotted
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.schema import USUAL_MODIFIERS, OptimizerSettings
from optbench.recipe.setting_kinds import DECAY_LENGTH, OUTER_RATE, RATE, WARMUP, is_second_rate
from optbench.recipe.spaces import Space, is_number, leaves, substitute
from optbench.study.search.axes import Axis
from optbench.study.setting_axes import axis_of, bounds_of


@dataclass(frozen=True)
class Coverage:
    entry: OptimizerEntry  # with every searched key in its settings and in its space
    arguments: OptimizerArguments
    axes: list[Axis]
    bounds: dict[str, tuple[float, float]]  # that the recipe or the optimizer states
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


def example(entry: OptimizerEntry, arguments: OptimizerArguments, steps: int) -> OptimizerSettings:
    """The settings at the start of the search, were it to have no second rate added."""
    covered = cover(entry, replace(arguments, useless=[OUTER_RATE]), steps).entry
    return covered.at(next(covered.extremes()))


def cover(entry: OptimizerEntry, arguments: OptimizerArguments, steps: int) -> Coverage:
    """An axis for each key that has a range, says `auto`, or belongs to the standard search."""
    _check_declarations(arguments)
    entry = _without_useless_lengths(entry, arguments)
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
    bounds = {}
    for key in dict.fromkeys([*entry.space, *entry.auto_keys, *added_keys]):
        axis = axis_of(key, space.get(key), arguments, steps, fixed_rate)
        axes.append(axis)
        stated_bounds = bounds_of(key, space.get(key), arguments)
        if stated_bounds:
            bounds[key] = stated_bounds
        own = space.get(key) or Space("auto", ())
        if own.kind == "auto" and not own.start_is_stated:
            space[key] = replace(own, values=(axis.start,))

    stated = [dotted(path) for path, value in leaves(settings) if is_number(value)]
    numeric = [RATE, "weight_decay", WARMUP, *at_default, *arguments.numbers, *stated]
    left_out = [key for key in dict.fromkeys(numeric) if key not in (*space, *arguments.useless)]
    return Coverage(OptimizerEntry(settings, space), arguments, axes, bounds, left_out, at_default)


def _without_useless_lengths(
    entry: OptimizerEntry, arguments: OptimizerArguments
) -> OptimizerEntry:
    """The entry without the `auto` lengths of a schedule that the optimizer does not follow."""
    settings = copy.deepcopy(entry.settings)
    space = dict(entry.space)
    for key in (WARMUP, DECAY_LENGTH):
        is_auto = key in entry.auto_keys or (key in space and space[key].kind == "auto")
        if is_auto and key in arguments.useless:
            del settings["schedule"][key.removeprefix("schedule.")]
            space.pop(key, None)
    return OptimizerEntry(settings, space)


def _check_declarations(arguments: OptimizerArguments) -> None:
    """Refuse a setting that is declared sensitive and gives the search nowhere to start."""
    for key, ends in arguments.sensitive.items():
        if key in (*arguments.numbers, RATE, "weight_decay"):
            continue
        if (ends or key in arguments.bounds) and key in arguments.named:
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
    has_second_rate = any(is_second_rate(dotted(path)) for path, _ in leaves(entry.settings))
    if OUTER_RATE not in arguments.useless and not has_second_rate:
        keys.append(OUTER_RATE)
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
