"""The content of study.json: all that a comparison needs beyond the two tables."""

from collections.abc import Collection, Iterable
from typing import Any

from optbench.recipe.resolved import Workload
from optbench.recipe.spaces import substitute
from optbench.store.ids import content_id
from optbench.store.run_folder import Record
from optbench.study.identity import essence
from optbench.study.plan import Plan, PlannedRun
from optbench.study.search import count_trials

_TIMING = (
    "Seconds are steps times the cost of a step, which was measured on {device} after training, "
    "one run at a time: the median of several rounds in which the optimizers took turns. "
    "Compilation and evaluation are not counted."
)


def _distinct(records: Iterable[Record], key: str) -> list[Any]:
    return sorted({record[key] for record in records if key in record})


def _optimizer(plan: Plan, workload: Workload, label: str, records: list[Record]) -> dict[str, Any]:
    entry, tune = workload.optimizers[label], plan.recipe.tune
    first = next(entry.extremes())
    settings, space = entry.at(first), {key: s.to_dict() for key, s in entry.space.items()}
    fixed = substitute(essence(settings, plan.types[workload.name, label]), dict.fromkeys(first))
    exceptions = [
        f"uses its own {key}"
        for key in ("schedule", "clip")
        if getattr(settings, key) not in (None, getattr(workload.train, key))
        or any(searched.partition(".")[0] == key for searched in space)
    ]
    declared = {phrase for record in records for phrase in record.get("exceptions", [])}
    return {
        "id": content_id(fixed, space),
        "type": settings.type,
        "space": space,
        "trials": count_trials(entry.space, tune.trials),
        "repeats": tune.repeats,
        "seeds": plan.recipe.seeds,
        "exceptions": exceptions + sorted(declared),
    }


def describe(
    plan: Plan,
    runs: Collection[PlannedRun],
    records: dict[str, Record | None],
    costs: dict[str, dict[str, Any]],
    complete: bool,
) -> dict[str, Any]:
    owned: dict[tuple[str, str], list[Record]] = {}
    for run in runs:
        owned.setdefault((run.workload, run.optimizer), []).append(records.get(run.run_id) or {})
    workloads = {}
    for name, workload in plan.recipe.workloads.items():
        facts, settings = plan.facts[name], workload.to_dict()
        labels = [label for label in workload.optimizers if (name, label) in owned]
        if labels:
            workloads[name] = {
                "id": facts.task.id,
                "family": facts.family,
                "metric": workload.metric,
                "goal": workload.goal,
                "target": workload.target,
                "baseline": workload.baseline,
                "selection_metric": workload.selection[0],
                "selection_goal": workload.selection[1],
                "steps": facts.task.steps,
                "steps_per_epoch": facts.steps_per_epoch,
                "batch_size": workload.train.batch_size,
                "settings": {key: settings[key] for key in ("data", "model", "loss", "train")},
                "optimizers": {x: _optimizer(plan, workload, x, owned[name, x]) for x in labels},
            }
    stored = [record for group in owned.values() for record in group]
    versions: dict[str, str] = {}
    pairs = {pair for line in _distinct(stored, "versions") for pair in line.split(", ")}
    for library, version in sorted(pair.split() for pair in pairs):
        versions[library] = f"{versions[library]} and {version}" if library in versions else version
    timed_on = _distinct((costs.get(run.cost_id, {}) for run in runs), "timed_on")
    return {
        "name": plan.recipe.name,
        "complete": complete,
        "recipe": plan.recipe.to_dict(),
        "overrides": list(plan.recipe.overrides),
        "versions": versions,
        "hardware": {"device": " and ".join(_distinct(stored, "device"))},
        "timing": _TIMING.format(device=" and ".join(timed_on)) if timed_on else "",
        "workloads": workloads,
    }
