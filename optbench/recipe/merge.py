"""The one merging rule behind `extends`, `like`, `workloads` and `--set`."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from optbench.common.errors import InputError
from optbench.recipe import yaml_reader
from optbench.recipe.keys import Whole, split
from optbench.recipe.located import Key, Located, Position, dotted
from optbench.recipe.schema import RUN_LENGTHS, switched_on
from optbench.recipe.spaces import is_space
from optbench.recipe.urls import refuse_credentials

# The sections for which a bare name is short for `{type: name}`.
_TYPED = ("data", "model", "loss", "schedule", "parametrization")


def merge(base: Any, over: Any, path: tuple[Key, ...] = (), held: Position | None = None) -> Any:
    """`over` laid on `base`, which was written at `held`. Neither is changed."""
    if isinstance(base, str) and isinstance(over, Located):
        if path[-1] == "init_from":
            base = typed(base, held or over.position, "path")
        elif path[-1] in _TYPED or path[-2:-1] == ("metrics",):
            base = typed(base, held or over.position)
    if not isinstance(base, Located) or not isinstance(over, Located):
        return over
    if _replaces(base, over, path):
        return over

    # A run's length in one unit replaces its length in any other.
    if path[-1:] == ("train",) and any(over.get(key) is not None for key in RUN_LENGTHS):
        result = base.clone(without=RUN_LENGTHS)
    else:
        result = base.clone()
    # A null inside a workload has yet to delete from the top level.
    keeps_nulls = len(path) >= 2 and path[0] == "workloads"
    for key, value in over.items():
        if value is None and key in result and not keeps_nulls:
            del result[key]
            continue
        merged = merge(result.get(key), value, (*path, key), result.at(key))
        if isinstance(merged, Located) and merged is not value:
            result.put(key, merged, result.at(key))  # it was added to, so it keeps its position
        else:
            result.put(key, merged, over.at(key))
    return result


def typed(name: str, position: Position, key: str = "type") -> Located:
    """The mapping for which a bare name is short."""
    result = Located(position)
    result.put(key, name, position)
    return result


def _replaces(base: Located, over: Located, path: tuple[Key, ...]) -> bool:
    """Whether `over` takes the place of `base` whole, and is not merged with it key by key."""
    if is_space(base) or is_space(over) or path[-1:] == ("clip",):
        return True
    old_type = base.get("type")
    is_optimizer = path[-2:-1] == ("optimizers",)
    if is_optimizer and "type" not in base and "like" not in base:
        old_type = path[-1]  # its label
    new_type = over.get("type")
    if old_type is None or new_type is None:
        return False
    return str(old_type).lower() != str(new_type).lower()


def apply_override(settings: Located, override: str) -> Located:
    """Settings that inherit nothing, with one `dotted.key=YAML_VALUE` applied."""
    parts, value, position = read_override(override)
    return merge(settings, patch(settings, parts, value, position))


def read_override(override: str) -> tuple[list[str], Any, Position]:
    """The key's parts and the value of a `dotted.key=YAML_VALUE`."""
    refuse_credentials(override, "--set")  # before any message can quote it
    position = Position(f"--set {override}", Path.cwd())
    parts, text = split(override) or ([], "")
    if not 0 < len(parts) <= yaml_reader.MAX_DEPTH:
        raise InputError("expected KEY=VALUE", "write --set train.steps=100", position.text)
    if not text.strip():
        hint = f"to delete, write {override.strip()}null"
        raise InputError("the value is missing", hint, position.text)
    return parts, yaml_reader.parse(text, lambda _: position, parts[-1]), position


def patch(
    node: Any, parts: list[str], value: Any, position: Position, path: tuple[Key, ...] = ()
) -> Any:
    """What must be merged onto `node` to set `parts` below it."""
    if not parts:
        return value
    if path[-1:] == ("with",) and isinstance(node, str | list) and not parts[0].isdecimal():
        modifiers = _spelt_out_modifiers(node, position)
        if isinstance(modifiers, Located):
            return merge(modifiers, patch(modifiers, parts, value, position, path), path)
    if isinstance(node, list):
        if not parts[0].isdecimal() or int(parts[0]) >= len(node):
            message = f"`{dotted(path)}` is a list of {len(node)}"
            raise InputError(message, "index it from 0, or set it whole", position.text)
        index = int(parts[0])
        items = list(node)
        change = patch(items[index], parts[1:], value, position, (*path, index))
        items[index] = merge(items[index], change, (*path, index))
        return [item for item in items if item is not None]
    known: dict[str, Any] = {}
    if isinstance(node, Located):
        known = node
    key, rest = first_key(parts, known)
    result = Located(position)
    result.put(key, patch(known.get(key), rest, value, position, (*path, key)), position)
    return result


def first_key(parts: list[str], known: Container[str]) -> tuple[str, list[str]]:
    """The key that these parts begin with, and the parts below it.

    A name may hold dots, so the longest run of parts that is a known key wins.
    """
    for count in range(len(parts), 1, -1):
        joined = ".".join(parts[:count])
        if joined in known and not any(isinstance(part, Whole) for part in parts[:count]):
            return joined, parts[count:]
    return str(parts[0]), parts[1:]


def _spelt_out_modifiers(modifiers: Any, position: Position) -> Any:
    """A name or a list under `with` as a mapping, which can be changed key by key."""
    switched = switched_on(modifiers)
    if not isinstance(switched, dict):
        return modifiers
    result = Located(position)
    for key, value in switched.items():
        result.put(key, value, position)
    return result
