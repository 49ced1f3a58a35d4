"""Reading a recipe: `extends`, then overrides, then `workloads` and `vary`, then `like`."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from optbench.common.errors import InputError
from optbench.recipe.bundled import find_recipe
from optbench.recipe.located import Located, plain
from optbench.recipe.merge import merge
from optbench.recipe.overrides import overridden, refuse_without_effect
from optbench.recipe.paths import absolute
from optbench.recipe.resolved import Recipe
from optbench.recipe.schema import StudySection, WorkloadSection
from optbench.recipe.validation import refuse_unknown, validate
from optbench.recipe.workloads import read_workloads
from optbench.recipe.yaml_reader import read_file

MAX_EXTENDS = 16


def load_recipe(recipe: str | Path, overrides: Iterable[str] | Mapping[str, Any] = ()) -> Recipe:
    """Read and check a recipe, given its path or its bundled name.

    `overrides` are `dotted.key=YAML_VALUE` strings, as for `--set`, or a mapping from dotted
    keys to values.
    """
    if isinstance(overrides, Mapping):
        overrides = [
            f"{key}={json.dumps(value, ensure_ascii=False, default=_jsonable)}"
            for key, value in overrides.items()
        ]
    if isinstance(overrides, str):
        overrides = (overrides,)
    else:
        overrides = tuple(overrides)
    path = find_recipe(recipe)
    return resolve(extended(path), path.stem, overrides)


def resolve(document: Located, name: str, overrides: tuple[str, ...] = ()) -> Recipe:
    """The recipe that a file's keys describe. It is called `name` unless they say otherwise."""
    document = document.clone()
    for override in overrides:
        document = overridden(document, override)
    refuse_without_effect(document, overrides)
    if document.get("name") is None:
        document.put("name", name, document.position)
    study_keys = list(StudySection.model_fields)
    not_shared = [*study_keys, "workloads", "vary"]
    refuse_unknown(document, [*not_shared, *WorkloadSection.model_fields], "")
    section = {key: plain(document.get(key)) for key in study_keys}
    study = validate(StudySection, section, document)
    if study.tune.repeats > len(study.seeds):
        raise InputError(
            f"{study.tune.repeats} searches cannot share {len(study.seeds)} seeds",
            "raise `seeds` to at least `tune.repeats`",
            document.where("tune", "repeats"),
        )
    workloads = read_workloads(document, document.clone(without=not_shared), study)
    stated: dict[str, Any] = dict(study)
    stated["reuse"] = [absolute(document, "reuse", path) for path in study.reuse]
    if study.tuned_baselines:
        stated["tuned_baselines"] = absolute(document, "tuned_baselines", study.tuned_baselines)
    recipe = Recipe(workloads=workloads, overrides=overrides, source=document, **stated)
    needs_adaptive = any(entry.needs_adaptive_search for entry in recipe.entries)
    if needs_adaptive or recipe.tune.method == "adaptive":
        return made_adaptive(recipe)
    return recipe


def made_adaptive(recipe: Recipe) -> Recipe:
    """The recipe with adaptive tuning, unless it insists on another method."""
    if recipe.tune.method == "halton":
        raise InputError(
            "`halton` needs a range for all that it searches, and an optimizer has `auto` or no "
            "`learning_rate`",
            "write `tune.method: adaptive`, or give numbers or ranges",
            recipe.source.where("tune", "method"),
        )
    return replace(recipe, tune=recipe.tune.adaptive())


def _jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


def extended(path: Path, chain: tuple[Path, ...] = ()) -> Located:
    """A file's keys, laid on those of the recipe that it extends."""
    document = read_file(path)
    if not isinstance(document, Located):
        hint = "`optbench show sophia_lm` prints one to start from"
        raise InputError(
            "a recipe is a mapping of keys such as `data` and `model`", hint, str(path)
        )
    parent = document.get("extends")
    own = document.clone(without=["extends"])
    if parent is None:
        return own
    where = document.where("extends")
    chain = (*chain, path.resolve())
    if not isinstance(parent, str):
        raise InputError("`extends` takes one recipe", "give a path or a bundled name", where)
    parent_path = find_recipe(parent, path.parent, where)
    if parent_path.resolve() in chain:
        names = " -> ".join(link.name for link in (*chain, parent_path))
        raise InputError(f"`extends` goes round in a circle: {names}", "remove one link", where)
    if len(chain) > MAX_EXTENDS:
        raise InputError(f"`extends` may go {MAX_EXTENDS} files deep", "merge some of them", where)
    base = extended(parent_path, chain).clone(without=["name", "description"])
    base.position = own.position
    return merge(base, own)
