"""`vary`: a workload for each combination of some keys' values."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from optbench.common.credentials import is_secret
from optbench.common.errors import InputError
from optbench.recipe.located import Located, Position, dotted
from optbench.recipe.merge import merge, patch
from optbench.recipe.schema import RUN_LENGTHS, WorkloadSection
from optbench.recipe.spaces import leaves
from optbench.recipe.validation import suggest_key

MAX_COMBINATIONS = 1000
_EXAMPLE = "write `vary: {model.width: [32, 64]}`"


class _Axis(NamedTuple):
    key: str
    values: list[Any]
    position: Position

    @property
    def settings(self) -> set[str]:
        settings = set()
        for value in self.values:
            settings |= settings_of(self.key, value)
        return settings


def settings_of(key: str, value: Any = None) -> set[str]:
    """What giving a key this value sets. All units of a run's length are one setting."""
    if isinstance(value, dict) and value:
        settings = set()
        for inner_key, inner_value in value.items():
            settings |= settings_of(f"{key}.{inner_key}".lstrip("."), inner_value)
        return settings
    if key.removeprefix("train.") in RUN_LENGTHS:
        return {"the run's length"}
    return {f"`{key}`"}


class Combination(NamedTuple):
    name: str
    changes: list[tuple[_Axis, Any]]
    earlier: list[str]  # those that its searches start from, the nearest first

    def applied(self, source: Located, prefix: str) -> Located:
        """`source` with these changes. `prefix` begins the names of the workloads made from it."""
        # A whole section goes first, or it would undo a change to one of its keys.
        ordered = sorted(self.changes, key=lambda change: len(change[0].key.removesuffix(".type")))
        for axis, value in ordered:
            source = merge(source, patch(source, axis.key.split("."), value, axis.position))
        if "warm_start" not in source:
            source.put("warm_start", [prefix + name for name in self.earlier], source.position)
        return source


def combinations(document: Located) -> list[Combination]:
    """What `vary` makes, in the order of its lists, with the last key changing fastest."""
    stated = document.get("vary")
    if not stated:
        return []
    if not isinstance(stated, Located):
        raise InputError("`vary` should be a mapping", _EXAMPLE, document.where("vary"))
    axes = list(_axes(stated, ""))
    if not axes:
        return []
    total = math.prod(len(axis.values) for axis in axes)
    if total > MAX_COMBINATIONS:
        message = f"`vary` makes {total:,} workloads, and the limit is {MAX_COMBINATIONS:,}"
        raise InputError(message, "list fewer values", document.where("vary"))
    for first, second in itertools.combinations(axes, 2):
        both = first.settings & second.settings
        if both:
            message = f"`vary` has {min(both)} twice"
            raise InputError(message, "remove one", second.position.text)
    short_keys = Counter(_short_key(axis.key) for axis in axes)
    words = [_words(axis, in_full=short_keys[_short_key(axis.key)] > 1) for axis in axes]

    def name(place: tuple[int, ...]) -> str:
        return "-".join(own[index] for own, index in zip(words, place, strict=True))

    made = []
    # A place is the index of a value on each axis.
    for place in itertools.product(*(range(len(axis.values)) for axis in axes)):
        changes = [(axis, axis.values[index]) for axis, index in zip(axes, place, strict=True)]
        earlier = [name(other) for other in _earlier(place)]
        made.append(Combination(name(place), changes, earlier))
    return made


def refuse_overruled(document: Located, key: str, value: Any, where: str) -> None:
    """Refuse a change that `vary` would silently undo."""
    stated = document.get("vary")
    if not isinstance(stated, Located):
        return
    for axis in _axes(stated, ""):
        both = axis.settings & settings_of(key, value)
        if both:
            hint = f"change the list `vary.{axis.key}`, or delete it with `null`"
            raise InputError(f"`vary` sets {min(both)}, so this would have no effect", hint, where)


def _earlier(place: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The places whose winners a search at this one starts from.

    They are a neighbour, and then the first along each axis, whose winner shows what tuning gained.
    """

    def moved_to(axis: int, index: int) -> tuple[int, ...]:
        return (*place[:axis], index, *place[axis + 1 :])

    advanced = [axis for axis in reversed(range(len(place))) if place[axis] > 0]
    if not advanced:
        return []
    earlier = [moved_to(advanced[0], place[advanced[0]] - 1)]
    for axis in advanced:
        if moved_to(axis, 0) not in earlier:
            earlier.append(moved_to(axis, 0))
    return earlier


def _axes(mapping: Located, prefix: str) -> Iterator[_Axis]:
    for name, values in mapping.items():
        key = prefix + name
        position = mapping.at(name)
        section = key.partition(".")[0]
        if section not in WorkloadSection.model_fields:
            hint = suggest_key(section, WorkloadSection.model_fields)
            raise InputError(f"`vary` cannot change `{key}`", hint, position.text)
        if isinstance(values, Located):
            yield from _axes(values, f"{key}.")
        elif isinstance(values, list) and values and all(key.split(".")):
            yield _Axis(key, values, position)
        elif values is not None:
            raise InputError(f"`vary.{key}` needs a list of values", _EXAMPLE, position.text)


def _short_key(key: str) -> str:
    """A dotted key's last word, with any indices after it."""
    return re.split(r"\.(?!\d)", key)[-1].replace(".", "_")


def _words(axis: _Axis, in_full: bool) -> list[str]:
    """What each value adds to a workload's name."""
    for index, value in enumerate(axis.values):
        if value in axis.values[:index]:
            message = f"`vary.{axis.key}` lists a value twice"
            raise InputError(message, "remove one of them", axis.position.text)
    if in_full:
        key = axis.key.replace(".", "_")
    else:
        key = _short_key(axis.key)
    words = [_word(key, value) for value in axis.values]
    if len(set(words)) < len(words) or _holds_secret(axis):
        return [f"{key}_{number}" for number in range(1, len(words) + 1)]
    return words


def _holds_secret(axis: _Axis) -> bool:
    """A workload's name is shared with its study, so it must not spell one out."""
    for value in axis.values:
        for path, leaf in leaves(value):
            if is_secret(dotted((axis.key, *path)), leaf):
                return True
    return False


def _word(key: str, value: Any) -> str:
    """How one value reads in a workload's name, as in `width_32` or `cosine`."""
    if isinstance(value, dict) and value:
        # Only the first key counts, so that names stay short.
        first = next(iter(value))
        if first == "type":
            return _word(key, value[first])
        return _word(first, value[first])

    text = _value_text(value)
    speaks_for_itself = isinstance(value, str) and text[:1].isalpha() and text != "none"
    if not speaks_for_itself:
        text = f"{key}_{text}"
    # A name is typed in `--set` and in YAML, where most punctuation means something.
    return re.sub(r"[^\w.+-]+", "_", text)


def _value_text(value: Any) -> str:
    """A value in short: a list as `8x16`, a path by its file's name, and `10%` as `10pct`."""
    if value in (None, [], {}):
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    parts = []
    for _, leaf in leaves(value):
        if isinstance(leaf, float):
            parts.append(f"{leaf:.12g}")
        else:
            parts.append(str(leaf).rpartition("/")[2])
    return "x".join(parts).replace("%", "pct")
