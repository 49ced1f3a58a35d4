"""A study's plan and what its runs reported, as the store keeps them."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from optbench.common import credentials
from optbench.recipe.located import dotted
from optbench.recipe.resolved import Workload
from optbench.recipe.spaces import leaves, substitute
from optbench.store.description import (
    FORMAT_VERSION,
    USUAL_FACTORS,
    Index,
    OptimizerDescription,
    RunGroup,
    StudyDescription,
    WorkloadDescription,
)
from optbench.store.ids import content_id
from optbench.store.records import PlanRow, Record, RunFacts, StepCost
from optbench.store.sharing import shared_inputs
from optbench.store.spec import RunSpec
from optbench.study.baselines import Baselines
from optbench.study.identity import hashed_settings
from optbench.study.plan import Plan, RecordOf, Searches

Doubts = Callable[[RunSpec], list[str]]
_SETTINGS = ("data", "model", "loss", "roles", "init_from", "parametrization", "metrics", "train")
_TIMING = (
    "Seconds are steps times the cost of a step, which was measured on {device} after training, "
    "one run at a time: the median of several rounds in which the optimizers took turns. "
    "Compilation and evaluation are not counted."
)
_SCALED = (
    " Of the baselines that were tuned beforehand, only the one that the others are compared with "
    "was timed there. The rest keep the ratio to its cost that was measured when they were tuned."
)


def _row(spec: RunSpec) -> PlanRow:
    flat = {dotted(path): v for path, v in leaves(spec.optimizer.model_dump(exclude_defaults=True))}
    return PlanRow(
        **spec.model_dump(include={"run_id", "workload", "trial", "seed", "repeat", "cost_id"}),
        optimizer=spec.label,
        phase=spec.phase,
        planned_steps=spec.task.steps,
        hyperparameters=flat | {k: v for k, v in spec.point.items() if k not in flat},
    )


def _optimizer(
    plan: Plan,
    specs: list[RunSpec],
    searches: Searches,
    record_of: RecordOf,
    doubts: Doubts,
    baselines: Baselines,
) -> OptimizerDescription:
    workload, label = plan.recipe.workloads[specs[0].workload], specs[0].label
    records = [record for spec in specs if (record := record_of(spec.run_id))]
    entry, tune = plan.entries[workload.name, label], plan.recipe.tune
    key = workload.name, label
    standings = searches[plan.searched_at(key)]
    first = next(entry.extremes())
    settings, space = entry.at(first), {key: s.to_dict() for key, s in entry.space.items()}
    fixed = substitute(
        hashed_settings(settings, plan.types[workload.name, label]), dict.fromkeys(first)
    )
    exceptions = [
        f"uses its own {part}"
        for part in ("schedule", "clip")
        if getattr(settings, part) not in (None, getattr(workload.train, part))
        or any(searched.partition(".")[0] == part for searched in space)
    ]
    factors = sorted({name for record in records for name in record.averaging_factors})
    shared_space = credentials.IN_USE.hidden({**space, "type": fixed["type"]})
    identity = content_id(fixed, {key: shared_space[key] for key in space})
    more = baselines.facts(specs, identity)
    # Training a sample again is a better test of shipped runs than their libraries' versions.
    doubted = [spec for spec in specs if not baselines.holds(spec)]
    if plan.searched_at(key) != key:
        more["tuned_on"] = plan.searched_at(key)[0]
    pace = plan.pace(key)
    if pace:
        more |= {"paces": {plan.pace_id(key): pace}, "steps": plan.task(key).steps}
    starts = plan.warm_starts(key)
    if starts:
        more["warm_start"] = [name for name, _ in starts]
    coverage = plan.coverage.get(key)
    if coverage:
        outcomes = {standing.converged for standing in standings}
        more |= {
            "method": "adaptive",
            "cap": tune.trials,
            "start_trials": tune.start_trials,
            "converged": all(outcomes) if outcomes and None not in outcomes else None,
            "not_searched": coverage.left_out,
            "at_default": coverage.at_default,
        }
    return OptimizerDescription(
        id=identity,
        type=settings.type,
        space=space,
        trials=max((len(standing.trials) for standing in standings), default=0),
        repeats=tune.repeats,
        seeds=plan.recipe.seeds,
        exceptions=exceptions + sorted({text for record in records for text in record.exceptions}),
        averaging_factors=factors or USUAL_FACTORS,
        # The final runs come last, and a search may have tried other parts.
        shares=next((x.shares for x in reversed(records) if x.status != "failed"), {}),
        stale=list(dict.fromkeys(doubt for spec in doubted for doubt in doubts(spec))),
        **more,
    )


def _workload(
    plan: Plan, workload: Workload, optimizers: Mapping[str, OptimizerDescription]
) -> WorkloadDescription:
    key, settings = (workload.name, workload.baseline), workload.to_dict()
    task, pace = plan.task(key), plan.pace(key)
    timed = (plan.tasks[workload.name].id, workload.train.seconds)
    return WorkloadDescription(
        # Seconds on another clock are another budget.
        id=content_id(*timed, pace.timing_id) if pace else task.id,
        **task.model_dump(include={"family", "steps", "steps_per_epoch"}),
        metric=workload.metric,
        goal=workload.goal,
        target=workload.target,
        baseline=workload.baseline,
        selection_metric=workload.selection[0],
        selection_goal=workload.selection[1],
        batch_size=workload.train.batch_size,
        data_warnings=[*plan.datasets.warnings[task.fingerprint], *task.doubts],
        settings={key: settings[key] for key in _SETTINGS if key in settings},
        optimizers={x: optimizers[x] for x in workload.optimizers if x in optimizers},
    )


def _run_groups(records: Mapping[str, Record | None]) -> list[RunGroup]:
    groups: dict[str, list[str]] = {}
    for run_id, record in records.items():
        if record:
            # A variable's digest would let a guess of its value be tested.
            facts = record.model_dump(include=set(RunFacts.model_fields) - {"variables"})
            facts["inputs"] = record.inputs and shared_inputs(record.inputs)
            groups.setdefault(json.dumps(facts), []).append(run_id)
    return [RunGroup(**json.loads(facts), runs=runs) for facts, runs in groups.items()]


def describe(
    plan: Plan,
    specs: Collection[RunSpec],
    record_of: RecordOf,
    costs: Mapping[str, StepCost],
    complete: bool,
    doubts: Doubts,
    baselines: Baselines,
) -> Index:
    owned: dict[str, dict[str, list[RunSpec]]] = {name: {} for name in plan.tasks}
    for spec in specs:
        owned[spec.workload].setdefault(spec.label, []).append(spec)
    searches = plan.searches(record_of)
    optimizers = {
        name: {
            x: _optimizer(plan, own, searches, record_of, doubts, baselines)
            for x, own in labels.items()
        }
        for name, labels in owned.items()
    }
    stored = [record for spec in specs if (record := record_of(spec.run_id))]
    versions: dict[str, str] = {}
    for library, number in sorted({version for record in stored for version in record.versions}):
        if library in versions:
            versions[library] = f"{versions[library]} and {number}"
        else:
            versions[library] = number
    devices = sorted({" then ".join(record.device) for record in stored if record.device})
    timed_on = sorted({costs[spec.cost_id].timed_on for spec in specs if spec.cost_id in costs})
    scaled = any(costs[x.cost_id].shipped_cost_ratio for x in specs if x.cost_id in costs)
    workloads = plan.recipe.workloads
    study = StudyDescription(
        format_version=FORMAT_VERSION,
        name=plan.recipe.name,
        complete=complete,
        recipe=plan.recipe.to_dict(),
        overrides=list(plan.recipe.overrides),
        versions=versions,
        hardware={"device": " and ".join(devices), "timed_on": " and ".join(timed_on)},
        timing=_TIMING.format(device=" and ".join(timed_on)) + _SCALED * scaled if timed_on else "",
        workloads={n: _workload(plan, workloads[n], own) for n, own in optimizers.items() if own},
        run_groups=_run_groups({spec.run_id: record_of(spec.run_id) for spec in specs}),
    )
    roots = [plan.recipe.source.position.folder, Path.cwd()]
    return Index(study=study, plan=[_row(spec) for spec in specs], roots=roots)
