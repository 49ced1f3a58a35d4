"""Reading a recipe: `extends`, then overrides, then `workloads` and `vary`, then `like`."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from optbench.common.errors import InputError, suggest
from optbench.common.metrics import Goal, goal_of, goal_of_own
from optbench.recipe.bundled import find_recipe
from optbench.recipe.located import Located, plain
from optbench.recipe.merge import merge
from optbench.recipe.optimizers import read_entry, resolve_likes
from optbench.recipe.overrides import overridden, refuse_without_effect
from optbench.recipe.paths import absolute, anchored, with_absolute_paths
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.schema import StudySection, WorkloadSection
from optbench.recipe.spaces import is_auto
from optbench.recipe.validation import suggest_key, validate
from optbench.recipe.vary import combinations, refuse_overruled
from optbench.recipe.yaml_reader import read_file

MAX_EXTENDS = 16
MAX_LABELS = 1000  # optimizers, summed over the workloads
_WIDTHS = ("width", "heads", "kv_heads", "head_size", "mlp_width")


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
    _refuse_unknown(document, [*not_shared, *WorkloadSection.model_fields], "")
    section = {key: plain(document.get(key)) for key in study_keys}
    study = validate(StudySection, section, document)
    if study.tune.repeats > len(study.seeds):
        raise InputError(
            f"{study.tune.repeats} searches cannot share {len(study.seeds)} seeds",
            "raise `seeds` to at least `tune.repeats`",
            document.where("tune", "repeats"),
        )
    sources = _workload_sources(document, document.clone(without=not_shared), study.name)
    workloads = {name: _workload(name, source) for name, source in sources.items()}
    _check_names(workloads, study.tune.workload, document)
    _check_bases(workloads.values())
    reuse = [absolute(document, "reuse", path) for path in study.reuse]
    baselines = study.tuned_baselines and absolute(
        document, "tuned_baselines", study.tuned_baselines
    )
    stated: dict[str, Any] = dict(study) | {"reuse": reuse, "tuned_baselines": baselines}
    recipe = Recipe(workloads=workloads, overrides=overrides, source=document, **stated)
    wanted = any(entry.standard or entry.auto_keys for entry in recipe.entries)
    if wanted or recipe.tune.method == "adaptive":
        return made_adaptive(recipe)
    return recipe


def made_adaptive(recipe: Recipe) -> Recipe:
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
    parent, own = document.get("extends"), document.clone(without=["extends"])
    if parent is None:
        return own
    where, chain = document.where("extends"), (*chain, path.resolve())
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


def _refuse_unknown(mapping: Located, valid: list[str], prefix: str) -> None:
    for key in mapping:
        if key not in valid:
            hint = suggest_key(key, valid)
            raise InputError(f"unknown key `{prefix}{key}`", hint, mapping.where(key))


def _workload_sources(document: Located, shared: Located, name: str) -> dict[str, Located]:
    sources, labels = {}, 0
    for label, source in _expanded(document, shared):
        source.restated = [key for key in source if source[key] is not shared.get(key)]
        sources[label], optimizers = source, source.get("optimizers")
        labels += len(optimizers) if isinstance(optimizers, dict) else 1
        if labels > MAX_LABELS:
            message = f"a recipe may hold {MAX_LABELS:,} optimizers over all its workloads"
            where = None
            if document.get("vary"):
                where = document.where("vary")
            where = where or document.where("workloads", label)
            raise InputError(message, "split it into several", where)
    return sources or {name: shared}


def _expanded(document: Located, shared: Located) -> Iterator[tuple[str, Located]]:
    """An entry of `workloads` is varied, unless it names a combination, which it then changes."""
    entries, varied = _workload_entries(document), combinations(document)
    if not varied:
        yield from ((label, merge(shared, changes)) for label, changes in entries.items())
        return
    endings = tuple(f"-{combination.name}" for combination in varied)
    named = [label for label in entries if not f"-{label}".endswith(endings)]
    # One that is nearly a combination's name is a slip, and must not change them all.
    named = [x for x in named if not difflib.get_close_matches(f"-{x}", endings, cutoff=0.8)]
    for label in named:
        refuse_overruled(document, "", entries[label], document.where("workloads", label))
    bases = {f"{label}-": merge(shared, entries.pop(label)) for label in named} or {"": shared}
    names = [prefix + combination.name for prefix in bases for combination in varied]
    for label in [label for label in entries if label not in names]:
        message = f"`vary` makes no workload `{label}`"
        raise InputError(message, suggest(label, names), document.where("workloads", label))
    for prefix, base in bases.items():
        for combination in varied:
            label, source = prefix + combination.name, combination.applied(base, prefix)
            yield label, merge(source, entries[label]) if label in entries else source


def _workload_entries(document: Located) -> dict[str, Located]:
    entries = document.get("workloads")
    if not entries:
        return {}
    hint = "write `workloads: {short: {train: {steps: 100}}}`"
    if not isinstance(entries, Located):
        raise InputError("`workloads` should be a mapping", hint, document.where("workloads"))
    found = {}
    for label, entry in entries.items():
        found[label] = changes = Located(entries.at(label)) if entry is None else entry
        if not isinstance(changes, Located):
            raise InputError(f"`workloads.{label}` should be a mapping", hint, entries.where(label))
        _refuse_unknown(changes, list(WorkloadSection.model_fields), f"workloads.{label}.")
    return found


def _check_names(workloads: dict[str, Workload], tuned: str | None, document: Located) -> None:
    if tuned is not None and tuned not in workloads:
        message = f"`tune.workload` names no workload: `{tuned}`"
        raise InputError(message, suggest(tuned, workloads), document.where("tune", "workload"))
    earlier: list[str] = []
    for name, workload in workloads.items():
        for start in [start for start in workload.warm_start if start not in earlier]:
            message = f"`warm_start` names no workload that comes before {name}: `{start}`"
            hint = "give it to the later workloads alone"
            if earlier:
                hint = suggest(start, earlier)
            raise InputError(message, hint, workload.source.where("warm_start"))
        earlier.append(name)


def _check_bases(workloads: Iterable[Workload]) -> None:
    """A key that μP's base lacks is taken from each model, so it must not grow with the width."""
    ladders: dict[str, list[Workload]] = {}
    for workload in (workload for workload in workloads if workload.mup_base):
        ladders.setdefault(repr((workload.model.type, workload.mup_base)), []).append(workload)
    for ladder in ladders.values():
        base, models = ladder[0].mup_base, [workload.model.arguments for workload in ladder]
        widths = [repr([model.get(key) for key in base]) for model in models]
        for key in [key for key in _WIDTHS if key not in base]:
            values = [repr(model.get(key)) for model in models]
            if len(set(values)) > 1 and len(set(zip(widths, values, strict=True))) == len(
                {*widths}
            ):
                raise InputError(
                    f"`model.{key}` changes with the width, and μP's `base` does not have it",
                    f"add the base model's `{key}` to `parametrization.base`",
                    ladder[0].source.where("parametrization"),
                )


def _take_auto_warmup(source: Located) -> bool:
    """Whether the workload's warm-up says `auto`. If so, it becomes where the searches start."""
    train = source.get("train")
    if isinstance(train, Located):
        schedule = train.get("schedule")
    else:
        schedule = None
    if not (isinstance(schedule, Located) and is_auto(schedule.get("warmup"))):
        return False
    source["train"] = source["train"].clone()
    source["train"]["schedule"] = schedule.clone()
    source["train"]["schedule"]["warmup"] = "10%"
    return True


def _goal(section: WorkloadSection, source: Located) -> Goal:
    for name in section.metrics:
        if name in ("loss", "perplexity") or not re.fullmatch(r"\w+", name):
            hint = "use letters, digits and `_`, and neither `loss` nor `perplexity`"
            where = source.where("metrics", name)
            raise InputError(f"a metric cannot be called `{name}`", hint, where)
    name = section.metric.partition("_")[2]
    if name not in section.metrics:
        return section.goal or goal_of(section.metric) or "min"
    if section.goal and section.metrics[name].goal not in (None, section.goal):
        message = f"`goal` is {section.goal}, and that of `{name}` is {section.metrics[name].goal}"
        raise InputError(message, "remove one; `goal: null` deletes it", source.where("goal"))
    goal = section.goal or section.metrics[name].goal or goal_of_own(name)
    if not goal:
        message = f"nothing says whether a lower or a higher `{name}` is better"
        raise InputError(message, "add `goal: min` or `goal: max`", source.where("metric"))
    return goal


def _workload(name: str, source: Located) -> Workload:
    source = with_absolute_paths(source)
    auto_warmup = _take_auto_warmup(source)
    section = validate(WorkloadSection, plain(source), source)
    source["optimizers"] = optimizers = resolve_likes(source["optimizers"])
    for label in optimizers:
        optimizers[label] = anchored(optimizers[label])
    baseline = section.baseline or next(iter(optimizers))
    if baseline not in optimizers:
        message = f"`baseline` names no optimizer: `{baseline}`"
        raise InputError(message, suggest(baseline, optimizers), source.where("baseline"))
    return Workload(
        name=name,
        data=section.data,
        model=section.model,
        loss=section.loss,
        roles=section.roles,
        init_from=section.init_from,
        mup_base=section.parametrization.base if section.parametrization.type == "mup" else {},
        metrics=section.metrics,
        train=section.train,
        optimizers={
            label: read_entry(source, label, section.train.schedule, auto_warmup)
            for label in optimizers
        },
        baseline=baseline,
        metric=section.metric,
        goal=_goal(section, source),
        target=section.target,
        warm_start=section.warm_start,
        source=source,
    )
