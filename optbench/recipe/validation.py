"""Pydantic's complaints, reworded with file, line, key and remedy."""

import typing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from optbench.common.errors import InputError, suggest
from optbench.recipe.located import Key, Located, dotted
from optbench.recipe.yaml_reader import COMMA_HINT

Model = TypeVar("Model", bound=BaseModel)

# What other frameworks call our keys; spelling alone would not find these.
SYNONYMS = {
    "lr": "learning_rate",
    "wd": "weight_decay",
    "beta1": "b1",
    "beta2": "b2",
    "epsilon": "eps",
    "warmup_steps": "warmup",
    "dataset": "data",
    "n_layer": "layers",
    "num_layers": "layers",
    "block_size": "context",
}


def suggest_key(key: Key, valid: typing.Iterable[str]) -> str:
    names = list(valid)
    if key == "betas" and "b1" in names:
        return "write `b1` and `b2`"
    synonym = SYNONYMS.get(str(key).lower())
    if synonym in names:
        return suggest(synonym, names)
    return suggest(key, names)


def refuse_unknown(mapping: Located, valid: list[str], prefix: str) -> None:
    """Refuse the first key that is not valid. `prefix` is the mapping's own dotted key."""
    for key in mapping:
        if key not in valid:
            hint = suggest_key(key, valid)
            raise InputError(f"unknown key `{prefix}{key}`", hint, mapping.where(key))


def validate(model: type[Model], value: Any, source: Located, path: tuple[Key, ...] = ()) -> Model:
    """`value`, which stands at `path` in `source`, as typed settings."""
    try:
        return model.model_validate(value)
    except ValidationError as failure:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    location = (*path, *error["loc"])
    key = dotted(location)
    where = source.where(*location)
    found = error["input"]
    if error["type"] == "extra_forbidden":
        hint = suggest_key(location[-1], _keys_at(model, error["loc"][:-1]))
        raise InputError(f"unknown key `{key}`", hint, where)
    if error["type"] == "missing":
        raise InputError(f"`{key}` is missing", "add it; `optbench show sophia_lm` has one", where)
    if error["type"] == "literal_error":
        choices = [word.strip("',") for word in error["ctx"]["expected"].split() if word != "or"]
        raise InputError(f"`{key}` cannot be `{found}`", suggest(found, choices), where)
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    hint = "docs/reference/recipes.md describes every key"
    if error["type"] in ("model_type", "dict_type"):
        problem = "should be a mapping"
        names = _keys_at(model, error["loc"])
        if names:
            hint = f"its keys are {', '.join(names)}"
    elif error["type"] == "too_short":
        problem = "is empty"
    if isinstance(found, str) and found.replace(",", "").replace(".", "").isdecimal():
        hint = COMMA_HINT
    elif isinstance(found, list) and "number" in problem:
        hint = "to try several values, write {grid: [...]}"
    if not isinstance(found, dict):
        problem += f" (found `{str(found)[:60]}`)"
    raise InputError(f"`{key}` {problem}", hint, where)


def _keys_at(annotation: Any, path: tuple[Key, ...]) -> list[str]:
    """The valid keys of the section that lies at `path` within a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        names = [key for key in path if isinstance(key, str)]
        if not names:
            return list(annotation.model_fields)
        return _keys_at(annotation.model_fields[names[0]].annotation, tuple(names[1:]))
    if typing.get_origin(annotation) is dict:
        path = path[1:]  # its keys are the user's own names, as under `metrics`
    keys = []
    for inner in typing.get_args(annotation):  # of a list, a union and so on
        keys += _keys_at(inner, path)
    return keys
