"""`--with`: optimizers that are added to a recipe from the command line."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optbench.common.errors import InputError
from optbench.recipe.bundled import find_recipe
from optbench.recipe.keys import name_in_key, quoted
from optbench.recipe.load import extended, resolve
from optbench.recipe.located import Located, Position
from optbench.recipe.merge import merge, typed
from optbench.recipe.overrides import overridden
from optbench.recipe.resolved import Recipe
from optbench.recipe.schema import START_TRIALS
from optbench.recipe.spaces import is_number

# Of a recipe's Halton trials. More would leave too little of the cap for the search itself.
_MOST_KEPT = 16


def load_with(recipe: str, additions: Sequence[str], overrides: Sequence[str]) -> Recipe:
    """The recipe with each `TYPE` or `LABEL=TYPE` added. The overrides apply to those too."""
    path = find_recipe(recipe)
    document = extended(path)
    recorded = []  # the overrides that would make the same recipe
    if additions and _counts_halton_trials(document, path.stem):
        count = document["tune"]["trials"]
        recorded.append("tune.trials=null")
        if is_number(count) and count > START_TRIALS and "start_trials" not in document["tune"]:
            recorded.append(f"tune.start_trials={min(count, _MOST_KEPT)}")
        for override in recorded:
            document = overridden(document, override)
    for addition in additions:
        position = Position(f"--with {addition}", Path.cwd())
        label, kind = _parse(addition, position)
        if label in _labels(document):
            hint = f"give it another label, as in --with {shlex.quote(f'new={kind}')}"
            raise InputError(f"there is an optimizer `{label}` already", hint, position.text)
        added = Located(position)
        added.put("optimizers", Located(position), position)
        added["optimizers"].put(label, typed(kind, position), position)
        document = merge(document, added)
        recorded.append(f"optimizers.{name_in_key(label)}={{type: {quoted(kind)}}}")
    resolved = resolve(document, path.stem, tuple(overrides))
    return replace(resolved, overrides=(*recorded, *overrides))


def _counts_halton_trials(document: Located, name: str) -> bool:
    """Whether `tune.trials` is a number of Halton points, which would be far too low a cap."""
    tune = document.get("tune")
    if not isinstance(tune, Located) or "trials" not in tune:
        return False
    with contextlib.suppress(InputError):  # it may be complete only with the additions
        alone = resolve(document, name)
        says_auto = any(entry.auto_arguments for entry in alone.entries)
        return alone.tune.method != "adaptive" and not says_auto
    return str(tune.get("method")).lower() != "adaptive"


def _parse(addition: str, position: Position) -> tuple[str, str]:
    """The label and the type of one `--with`."""
    label, equals, kind = (part.strip() for part in addition.partition("="))
    if not equals:
        kind = label
        place, _, name = kind.rpartition(":")
        # A function called `make` says nothing, so its file names it.
        if name == "make":
            label = Path(place).stem
        else:
            label = name
    if not label or not kind:
        hint = "write --with lion, --with mine.py:make or --with LABEL=mine.py:make"
        raise InputError("expected TYPE or LABEL=TYPE", hint, position.text)
    if kind.endswith(".py"):
        raise InputError(f"{kind} names no function", f"write {kind}:make", position.text)
    return label, kind


def _labels(document: Located) -> set[str]:
    """The labels of the optimizers of the whole recipe, and of every workload."""
    sections = [document]
    if isinstance(document.get("workloads"), dict):
        sections += document["workloads"].values()
    labels: set[str] = set()
    for section in sections:
        if isinstance(section, dict) and isinstance(section.get("optimizers"), dict):
            labels.update(section["optimizers"])
    return labels
