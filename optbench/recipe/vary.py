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
        return {name for value in self.values for name in settings_of(self.key, value)}


def settings_of(key: str, value: Any = None) -> set[str]:
    """What giving a key this value sets. All units of a run's length are one setting."""
    if isinstance(value, dict) and value:
        return {name for k, v in value.items() for name in settings_of(f"{key}.{k}".lstrip("."), v)}
    return {"the run's length" if key.removeprefix("train.") in RUN_LENGTHS else f"`{key}`"}


class Combination(NamedTuple):
    name: str
    changes: list[tuple[_Axis, Any]]
    earlier: list[str]  # those that its searches start from, the nearest first

    def applied(self, source: Located, prefix: str) -> Located:
        """`prefix` comes before the name of every combination that is made from `source`."""
        # A whole section goes first, or it would undo a change to one of its keys.
        for axis, value in sorted(self.changes, key=lambda x: len(x[0].key.removesuffix(".type"))):
            source = merge(source, patch(source, axis.key.split("."), value, axis.position))
        if "warm_start" not in source:
            source.put("warm_start", [prefix + name for name in self.earlier], source.position)
        return source


def combinations(document: Located) -> list[Combination]:
    """In the order of the lists, with the last key changing fastest. None without `vary`."""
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
    ends = Counter(_end(axis.key) for axis in axes)
    words = [_words(axis, ends[_end(axis.key)] > 1) for axis in axes]

    def name(place: tuple[int, ...]) -> str:
        return "-".join(own[index] for own, index in zip(words, place, strict=True))

    return [
        Combination(
            name(place),
            [(axis, axis.values[index]) for axis, index in zip(axes, place, strict=True)],
            list(map(name, _earlier(place))),
        )
        for place in itertools.product(*(range(len(axis.values)) for axis in axes))
    ]


def refuse_overruled(document: Located, key: str, value: Any, where: str) -> None:
    """A change that `vary` would silently undo is a mistake."""
    stated = document.get("vary")
    for axis in _axes(stated, "") if isinstance(stated, Located) else ():
        both = axis.settings & settings_of(key, value)
        if both:
            hint = f"change the list `vary.{axis.key}`, or delete it with `null`"
            raise InputError(f"`vary` sets {min(both)}, so this would have no effect", hint, where)


def _earlier(place: tuple[int, ...]) -> list[tuple[int, ...]]:
    """A neighbour, and then the first along each key, whose winner shows what tuning gained."""
    moved = [axis for axis in reversed(range(len(place))) if place[axis]]
    steps = [(axis, place[axis] - 1) for axis in moved[:1]] + [(axis, 0) for axis in moved]
    return list(dict.fromkeys((*place[:axis], index, *place[axis + 1 :]) for axis, index in steps))


def _axes(mapping: Located, prefix: str) -> Iterator[_Axis]:
    for name, values in mapping.items():
        key, position = prefix + name, mapping.at(name)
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


def _end(key: str) -> str:
    """Its last word, with any indices after it."""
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
        key = _end(axis.key)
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
    """Of a mapping, only the first key counts, so that names stay short."""
    if isinstance(value, dict) and value:
        first = next(iter(value))
        return _word(key if first == "type" else first, value[first])
    parts = [f"{x:.12g}" if isinstance(x, float) else str(x) for _, x in leaves(value)]
    # A name is typed in `--set` and in YAML, where most punctuation means something.
    text = "x".join(part.rpartition("/")[2] for part in parts)
    if isinstance(value, bool):
        text = text.lower()
    else:
        text = text.replace("%", "pct")
    if value in (None, [], {}):
        text = "none"
    speaks_for_itself = isinstance(value, str) and text[:1].isalpha() and text != "none"
    return re.sub(r"[^\w.+-]+", "_", text if speaks_for_itself else f"{key}_{text}")
