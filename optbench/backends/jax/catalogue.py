"""What exists: the built-ins with their arguments and defaults, and the bundled recipes."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, get_args

from optbench.backends.jax.models.libraries.linen import FLAX_FIELDS
from optbench.backends.jax.models.registry import LOSSES, MODELS
from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.declarations import sensitive_settings, standard_search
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
    named = parameters(function).items()
    arguments = ", ".join(f"{key}: {_yaml(p.default)}" for key, p in named if key not in hidden)
    declared = sensitive_settings(function)
    ranges = [(key, *ends) for key, ends in declared.items() if ends]
    search = ", ".join(f"{key}: {{log_uniform: [{a:g}, {b:g}]}}" for key, a, b in ranges)
    standard = ""
    if declared:
        standard = ", ".join(standard_search(function))
    return Entry(name, (function.__doc__ or "").partition("\n")[0], arguments, standard, search)


def catalogue() -> dict[str, list[Entry]]:
    shapes = ", ".join(get_args(Schedule.model_fields["type"].annotation))
    fields = [(k, field.default) for k, field in Schedule.model_fields.items() if k != "type"]
    filled_in = (*FLAX_FIELDS, "num_classes", "mup_base")
    return {
        "optimizers": [_entry(name, function, SUPPLIED) for name, function in OPTIMIZERS.items()],
        "schedules": [Entry(shapes, "", ", ".join(f"{k}: {_yaml(v)}" for k, v in fields))],
        "models": [_entry(n, model, filled_in) for n, model in MODELS.items()],
        "losses": [_entry(name, loss, ("outputs", "targets")) for name, loss in LOSSES.items()],
        "data": [_entry(name, source, ("context",)) for name, source in SOURCES.items()],
        "recipes": [
            Entry(name, read_file(path).get("description", ""))
            for name, path in bundled_recipes().items()
        ],
    }
