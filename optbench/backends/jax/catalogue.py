"""What exists: the built-ins with their arguments and defaults, and the bundled recipes."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, get_args

from optbench.backends.jax.models.libraries.linen import FLAX_FIELDS
from optbench.backends.jax.models.registry import LOSSES, MODELS
from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.declarations import Bounds, sensitive_settings, standard_search
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.data.registry import SOURCES
from optbench.recipe.arguments import parameters
from optbench.recipe.bundled import bundled_recipes
from optbench.recipe.schema import Schedule
from optbench.recipe.yaml_reader import read_file


class Entry(NamedTuple):
    name: str
    summary: str
    arguments: str = ""
    standard: str = ""  # the settings of the standard search
    ranges: str = ""


def _yaml(value: Any) -> str:
    if value is inspect.Parameter.empty:
        return "(required)"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, tuple):
        return str(list(value))
    return str(value)


def _entry(name: str, function: Callable[..., Any], hidden: Collection[str]) -> Entry:
    """A built-in's entry, without the `hidden` arguments, which optbench fills in."""
    summary = (function.__doc__ or "").partition("\n")[0]
    arguments = []
    for key, parameter in parameters(function).items():
        if key not in hidden:
            arguments.append(f"{key}: {_yaml(parameter.default)}")
    declared = sensitive_settings(function)
    ranges = []
    for key, ends in declared.items():
        if isinstance(ends, Bounds):
            ranges.append(f"{key}: {{within: [{ends.low:g}, {ends.high:g}]}}")
        elif ends:
            low, high = ends
            ranges.append(f"{key}: {{log_uniform: [{low:g}, {high:g}]}}")
    standard = ""
    if declared:
        standard = ", ".join(standard_search(function))
    return Entry(name, summary, ", ".join(arguments), standard, ", ".join(ranges))


def _schedules() -> Entry:
    """One entry for all the shapes, which take the same arguments."""
    fields = dict(Schedule.model_fields)
    shapes = get_args(fields.pop("type").annotation)
    arguments = [f"{key}: {_yaml(field.default)}" for key, field in fields.items()]
    return Entry(", ".join(shapes), "", ", ".join(arguments))


def catalogue() -> dict[str, list[Entry]]:
    """The entries of each section of `optbench list`."""
    filled_in = (*FLAX_FIELDS, "num_classes", "mup_base")
    recipes = []
    for name, path in bundled_recipes().items():
        recipes.append(Entry(name, read_file(path).get("description", "")))
    return {
        "optimizers": [_entry(name, function, SUPPLIED) for name, function in OPTIMIZERS.items()],
        "schedules": [_schedules()],
        "models": [_entry(name, model, filled_in) for name, model in MODELS.items()],
        "losses": [_entry(name, loss, ("outputs", "targets")) for name, loss in LOSSES.items()],
        "data": [_entry(name, source, ("context",)) for name, source in SOURCES.items()],
        "recipes": recipes,
    }
