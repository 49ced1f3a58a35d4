"""A study's plan and what its runs reported, as the store keeps them."""

from collections.abc import Collection, Mapping
from typing import Any

from optbench.recipe.located import dotted
from optbench.recipe.resolved import Workload
from optbench.recipe.spaces import leaves, substitute
from optbench.store.description import (
    FORMAT_VERSION,
    USUAL_FACTORS,
    Index,
    OptimizerDescription,
    StudyDescription,
    WorkloadDescription,
)
from optbench.store.ids import content_id
from optbench.store.records import PlanRow, Record, StepCost
from optbench.study.identity import essence
from optbench.study.plan import Plan, RecordOf
from optbench.training.spec import RunSpec

_TIMING = (
    "Seconds are steps times the cost of a step, which was measured on {device} after training, "
    "one run at a time: the median of several rounds in which the optimizers took turns. "
    "Compilation and evaluation are not counted."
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
    plan: Plan, workload: Workload, label: str, records: list[Record], record_of: RecordOf
) -> OptimizerDescription:
    entry, tune = plan.entries[workload.name, label], plan.recipe.tune
    standings = plan.standings((workload.name, label), record_of)
    first = next(entry.extremes())
    settings, space = entry.at(first), {key: s.to_dict() for key, s in entry.space.items()}
    fixed = substitute(essence(settings, plan.types[workload.name, label]), dict.fromkeys(first))
    exceptions = [
        f"uses its own {key}"
        for key in ("schedule", "clip")
        if getattr(settings, key) not in (None, getattr(workload.train, key))
        or any(searched.partition(".")[0] == key for searched in space)
    ]
    factors = sorted({name for record in records for name in record.averaging_factors})
    adaptive: dict[str, Any] = {}
    if coverage := plan.coverage.get((workload.name, label)):
        outcomes = {standing.converged for standing in standings}
        adaptive = {
            "method": "adaptive",
            "cap": tune.trials,
            "start_trials": tune.start_trials,
            "converged": all(outcomes) if outcomes and None not in outcomes else None,
            "not_searched": coverage.left_out,
            "at_default": coverage.at_default,
        }
    return OptimizerDescription(
        id=content_id(fixed, space),
        type=settings.type,
        space=space,
        trials=max((len(standing.trials) for standing in standings), default=0),
        repeats=tune.repeats,
        seeds=plan.recipe.seeds,
        exceptions=exceptions + sorted({text for record in records for text in record.exceptions}),
        averaging_factors=factors or USUAL_FACTORS,
        **adaptive,
    )


def _workload(
    plan: Plan, workload: Workload, records: Mapping[str, list[Record]], record_of: RecordOf
) -> WorkloadDescription:
    task, settings = plan.tasks[workload.name], workload.to_dict()
    labels = [label for label in workload.optimizers if label in records]
    return WorkloadDescription(
        **task.model_dump(include={"id", "family", "steps", "steps_per_epoch"}),
        metric=workload.metric,
        goal=workload.goal,
        target=workload.target,
        baseline=workload.baseline,
        selection_metric=workload.selection[0],
        selection_goal=workload.selection[1],
        batch_size=workload.train.batch_size,
        settings={key: settings[key] for key in ("data", "model", "loss", "train")},
        optimizers={x: _optimizer(plan, workload, x, records[x], record_of) for x in labels},
    )


def describe(
    plan: Plan,
    specs: Collection[RunSpec],
    record_of: RecordOf,
    costs: Mapping[str, StepCost],
    complete: bool,
) -> Index:
    owned: dict[str, dict[str, list[Record]]] = {name: {} for name in plan.tasks}
    for spec in specs:
        records = owned[spec.workload].setdefault(spec.label, [])
        records += filter(None, [record_of(spec.run_id)])
    stored = [record for spec in specs if (record := record_of(spec.run_id))]
    versions: dict[str, str] = {}
    for library, number in sorted({version for record in stored for version in record.versions}):
        versions[library] = f"{versions[library]} and {number}" if library in versions else number
    devices = sorted({" then ".join(record.device) for record in stored if record.device})
    timed_on = sorted({costs[spec.cost_id].timed_on for spec in specs if spec.cost_id in costs})
    workloads = plan.recipe.workloads
    study = StudyDescription(
        format_version=FORMAT_VERSION,
        name=plan.recipe.name,
        complete=complete,
        recipe=plan.recipe.to_dict(),
        overrides=list(plan.recipe.overrides),
        versions=versions,
        hardware={"device": " and ".join(devices)},
        timing=_TIMING.format(device=" and ".join(timed_on)) if timed_on else "",
        workloads={
            n: _workload(plan, workloads[n], own, record_of) for n, own in owned.items() if own
        },
    )
    return Index(study=study, plan=[_row(spec) for spec in specs])
