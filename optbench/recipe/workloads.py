"""A recipe's workloads: the shared keys, changed by each entry of `workloads` and by `vary`."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from optbench.common.errors import InputError, suggest
from optbench.common.metrics import Goal, goal_of, goal_of_own
from optbench.recipe.located import Located, plain
from optbench.recipe.merge import merge
from optbench.recipe.optimizers import lengths_to_tune, read_entry, resolve_likes
from optbench.recipe.paths import anchored, with_absolute_paths
from optbench.recipe.resolved import Workload
from optbench.recipe.schema import StudySection, WorkloadSection
from optbench.recipe.spaces import is_auto
from optbench.recipe.validation import refuse_unknown, validate
from optbench.recipe.vary import combinations, refuse_overruled

MAX_LABELS = 1000  # optimizers, summed over the workloads
_WIDTHS = ("width", "heads", "kv_heads", "head_size", "mlp_width")


def read_workloads(document: Located, shared: Located, study: StudySection) -> dict[str, Workload]:
    """The workloads, checked, by name. `shared` holds the document's keys that they all inherit."""
    sources = _sources(document, shared) or {study.name: shared}
    workloads = {name: _workload(name, source) for name, source in sources.items()}
    _check_names(workloads, study.tune.workload, document)
    _check_bases(workloads.values())
    return workloads


def _sources(document: Located, shared: Located) -> dict[str, Located]:
    """The keys of each workload that `workloads` and `vary` make, not yet checked."""
    sources = {}
    labels = 0
    for name, source in _expanded(document, shared):
        source.restated = [key for key in source if source[key] is not shared.get(key)]
        sources[name] = source
        if isinstance(source.get("optimizers"), dict):
            labels += len(source["optimizers"])
        else:
            labels += 1
        if labels > MAX_LABELS:
            message = f"a recipe may hold {MAX_LABELS:,} optimizers over all its workloads"
            if document.get("vary"):
                where = document.where("vary")
            else:
                where = document.where("workloads", name)
            raise InputError(message, "split it into several", where)
    return sources


def _expanded(document: Located, shared: Located) -> Iterator[tuple[str, Located]]:
    """Each workload's name and keys.

    An entry of `workloads` is varied, unless it names a combination, which it then changes.
    """
    entries = _workload_entries(document)
    varied = combinations(document)
    if not varied:
        for name, changes in entries.items():
            yield name, merge(shared, changes)
        return

    endings = tuple(f"-{combination.name}" for combination in varied)
    bases = {}  # what is varied, by the start of its workloads' names
    for name in list(entries):
        # One that is nearly a combination's name is a slip, and must not change them all.
        ending = f"-{name}"
        if ending.endswith(endings) or difflib.get_close_matches(ending, endings, cutoff=0.8):
            continue
        changes = entries.pop(name)
        refuse_overruled(document, "", changes, document.where("workloads", name))
        bases[f"{name}-"] = merge(shared, changes)
    if not bases:
        bases[""] = shared

    names = []
    for prefix in bases:
        names += [prefix + combination.name for combination in varied]
    for name in entries:
        if name not in names:
            message = f"`vary` makes no workload `{name}`"
            raise InputError(message, suggest(name, names), document.where("workloads", name))

    for prefix, base in bases.items():
        for combination in varied:
            name = prefix + combination.name
            source = combination.applied(base, prefix)
            if name in entries:
                source = merge(source, entries[name])
            yield name, source


def _workload_entries(document: Located) -> dict[str, Located]:
    entries = document.get("workloads")
    if not entries:
        return {}
    hint = "write `workloads: {short: {train: {steps: 100}}}`"
    if not isinstance(entries, Located):
        raise InputError("`workloads` should be a mapping", hint, document.where("workloads"))
    found = {}
    for name, changes in entries.items():
        if changes is None:
            changes = Located(entries.at(name))
        if not isinstance(changes, Located):
            raise InputError(f"`workloads.{name}` should be a mapping", hint, entries.where(name))
        refuse_unknown(changes, list(WorkloadSection.model_fields), f"workloads.{name}.")
        found[name] = changes
    return found


def _check_names(workloads: dict[str, Workload], tuned: str | None, document: Located) -> None:
    if tuned is not None and tuned not in workloads:
        message = f"`tune.workload` names no workload: `{tuned}`"
        raise InputError(message, suggest(tuned, workloads), document.where("tune", "workload"))
    earlier: list[str] = []
    for name, workload in workloads.items():
        for start in workload.warm_start:
            if start in earlier:
                continue
            message = f"`warm_start` names no workload that comes before {name}: `{start}`"
            hint = "give it to the later workloads alone"
            if earlier:
                hint = suggest(start, earlier)
            raise InputError(message, hint, workload.source.where("warm_start"))
        earlier.append(name)


def _check_bases(workloads: Iterable[Workload]) -> None:
    """A key that μP's base lacks is taken from each model, so it must not grow with the width."""
    ladders: dict[str, list[Workload]] = {}
    for workload in workloads:
        if workload.mup_base:
            shared_base = repr((workload.model.type, workload.mup_base))
            ladders.setdefault(shared_base, []).append(workload)

    for ladder in ladders.values():
        base = ladder[0].mup_base
        models = [workload.model.arguments for workload in ladder]
        widths = [repr([model.get(key) for key in base]) for model in models]
        for key in _WIDTHS:
            if key in base:
                continue
            values = [repr(model.get(key)) for model in models]
            one_value_per_width = len(set(zip(widths, values, strict=True))) == len(set(widths))
            if len(set(values)) > 1 and one_value_per_width:
                raise InputError(
                    f"`model.{key}` changes with the width, and μP's `base` does not have it",
                    f"add the base model's `{key}` to `parametrization.base`",
                    ladder[0].source.where("parametrization"),
                )


def _take_tuned_lengths(source: Located) -> dict[str, Any]:
    """The lengths of the workload's schedule that each optimizer tunes. They get stand-ins here."""
    train = source.get("train")
    if not isinstance(train, Located):
        return {}
    lengths = lengths_to_tune(plain(train.get("schedule")))
    if not isinstance(train.get("schedule"), Located):
        return lengths
    schedule = train["schedule"].clone()
    for key in lengths:
        if schedule.get(key) is None:
            continue
        if key == "warmup" and not is_auto(schedule.get("type")):
            schedule[key] = "10%"
        else:
            del schedule[key]
    source["train"] = train.clone()
    source["train"]["schedule"] = schedule
    return lengths


def _goal(section: WorkloadSection, source: Located) -> Goal:
    """Whether the workload's `metric` is better lower or higher."""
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
    tuned_lengths = _take_tuned_lengths(source)
    section = validate(WorkloadSection, plain(source), source)
    optimizers = resolve_likes(source["optimizers"])
    source["optimizers"] = optimizers
    for label in optimizers:
        optimizers[label] = anchored(optimizers[label])
    baseline = section.baseline or next(iter(optimizers))
    if baseline not in optimizers:
        message = f"`baseline` names no optimizer: `{baseline}`"
        raise InputError(message, suggest(baseline, optimizers), source.where("baseline"))
    mup_base = {}
    if section.parametrization.type == "mup":
        mup_base = section.parametrization.base
    entries = {}
    for label in optimizers:
        entries[label] = read_entry(source, label, section.train.schedule, tuned_lengths)
    return Workload(
        name=name,
        data=section.data,
        model=section.model,
        loss=section.loss,
        roles=section.roles,
        init_from=section.init_from,
        mup_base=mup_base,
        metrics=section.metrics,
        train=section.train,
        optimizers=entries,
        baseline=baseline,
        metric=section.metric,
        goal=_goal(section, source),
        target=section.target,
        warm_start=section.warm_start,
        source=source,
    )
