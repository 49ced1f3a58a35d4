"""Checking a recipe's keys against the signature of the function that will receive them."""

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from optbench.common.errors import InputError, suggest
from optbench.recipe import plugins
from optbench.recipe.plugin_sources import is_plugin
from optbench.recipe.spaces import KINDS
from optbench.recipe.validation import suggest_key

_VARIADIC = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
_EMPTY = inspect.Parameter.empty


class SettingError(InputError):
    """A bad setting, whose file and line the study finds from `key`."""

    def __init__(self, message: str, hint: str | None = None, key: str = "") -> None:
        super().__init__(message, hint)
        self.key = key


def lookup(kind: str, built_ins: Mapping[str, Any], noun: str, identity: str | None = None) -> Any:
    """The built-in or plug-in that a `type` names."""
    if is_plugin(kind):
        return plugins.load(kind, identity)
    if kind not in built_ins:
        hint = f"{suggest(kind, built_ins)} (a plug-in is `type: file.py:name`)"
        raise SettingError(f"unknown {noun} type `{kind}`", hint, "type")
    return built_ins[kind]


def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The arguments that a function names."""
    named = inspect.signature(function).parameters
    return {name: value for name, value in named.items() if value.kind not in _VARIADIC}


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    named = inspect.signature(function).parameters.values()
    return any(value.kind is inspect.Parameter.VAR_KEYWORD for value in named)


def bind(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    supplied: Collection[str] = (),
    also_valid: Collection[str] = (),
) -> dict[str, Any]:
    """The arguments, converted to the annotated types. The runner gives those in `supplied`."""
    named = {name: value for name, value in parameters(function).items() if name not in supplied}
    bound = {}
    for key, value in arguments.items():
        if key in named:
            bound[key] = _converted(key, value, named[key])
        elif takes_any_keyword(function) and key not in supplied:
            bound[key] = value
        else:
            raise SettingError(f"unknown key `{key}`", suggest_key(key, [*named, *also_valid]), key)
    for name, parameter in named.items():
        if parameter.default is _EMPTY and name not in bound:
            raise SettingError(f"`{name}` is missing", "add it; it has no default", name)
    return bound


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(annotation)
    except Exception:  # a plug-in may annotate with anything, and then goes unchecked
        return None


def _takes_flag(annotation: Any) -> bool:
    return annotation is Any or bool in (annotation, *typing.get_args(annotation))


def _converted(key: str, value: Any, parameter: inspect.Parameter) -> Any:
    """The value as the type that the parameter is annotated with, or that its default has."""
    annotation = parameter.annotation
    default = parameter.default
    if isinstance(annotation, str):
        annotation = {"int": int, "float": float, "bool": bool}.get(annotation, _EMPTY)
    adapter = None
    if annotation is not _EMPTY:
        adapter = _adapter(annotation)
    if adapter is None:
        if type(default) is float and isinstance(value, str):
            raise SettingError(f"`{key}` should be a number (found `{value}`)", "write 0.001", key)
        if type(default) is float and type(value) is int:
            return float(value)
        return value
    try:
        # Lax validation would read `false` as 0.0, where "off" is meant, and `true` as 1.0.
        if value is False and not _takes_flag(annotation):
            return adapter.validate_python(None)
        if value is True and not _takes_flag(annotation):
            return adapter.validate_python("true")
        return adapter.validate_python(value)
    except ValidationError as failure:
        if value is None and default is not _EMPTY:
            return default
        error = failure.errors()[0]
    hint = "`optbench list` shows the arguments and their defaults"
    if error["type"] == "int_from_float":
        hint = "search a whole number with a grid, or add `integer: true` to its range"
    elif isinstance(value, dict | list):
        hint = f"a search space is a mapping with one of {', '.join(KINDS)}, under an optimizer"
    problem = error["msg"].removeprefix("Input ")
    raise SettingError(f"`{key}` {problem} (found `{str(value)[:60]}`)", hint, key)


def beyond_bounds(key: str, value: float, bounds: tuple[float, float]) -> SettingError:
    low, high = bounds
    message = f"`{key}` is {value:g}, and the optimizer allows only {low:g} to {high:g}"
    return SettingError(message, "keep its value, range or grid within those", key)
