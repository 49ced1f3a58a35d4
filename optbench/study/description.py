"""A study's plan and what its runs reported, as the store keeps them."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from optbench.common import credentials
from optbench.common.grouping import grouped
from optbench.recipe.located import dotted
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.plugin_sources import is_plugin
from optbench.recipe.resolved import Workload
from optbench.recipe.setting_kinds import DECAY_LENGTH, RATE, WARMUP, is_second_rate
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
from optbench.study.plan import Plan
from optbench.study.searches import Key, RecordOf, Standing
from optbench.study.winners import stored_winners

WarningsOf = Callable[[RunSpec], list[str]]  # why a run that counts may be out of date
_SETTINGS = ("data", "model", "loss", "roles", "init_from", "parametrization", "metrics", "train")
_SCALED_COSTS = (
    " Of the baselines that were tuned beforehand, only the one that the others are compared with "
    "was timed there. The rest keep the ratio to its cost that was measured when they were tuned."
)


def describe(
    plan: Plan,
    specs: Collection[RunSpec],
    record_of: RecordOf,
    costs: Mapping[str, StepCost],
    complete: bool,
    warnings_of: WarningsOf,
    baselines: Baselines,
) -> Index:
    """The index of a study that shows these runs, from which its three files are written."""
    searches = plan.searches.standing(record_of)
    optimizers: dict[str, dict[str, OptimizerDescription]] = {name: {} for name in plan.tasks}
    for runs in grouped(specs, lambda spec: (spec.workload, spec.label)):
        described = _optimizer(plan, runs, searches, record_of, warnings_of, baselines)
        optimizers[runs[0].workload][runs[0].label] = described
    workloads = {}
    for name, workload in plan.recipe.workloads.items():
        if optimizers[name]:
            workloads[name] = _workload(plan, workload, optimizers[name])

    records = _records(specs, record_of)
    devices = {" then ".join(record.device) for record in records.values() if record.device}
    known_costs = [costs[spec.cost_id] for spec in specs if spec.cost_id in costs]
    timed_on = " and ".join(sorted({cost.timed_on for cost in known_costs}))
    timing = ""
    if known_costs:
        timing = plan.backend.timing_method.format(device=timed_on)
    if any(cost.shipped_cost_ratio for cost in known_costs):
        timing += _SCALED_COSTS
    study = StudyDescription(
        format_version=FORMAT_VERSION,
        name=plan.recipe.name,
        complete=complete,
        recipe=plan.recipe.to_dict(),
        overrides=list(plan.recipe.overrides),
        versions=_versions(records.values()),
        hardware={"device": " and ".join(sorted(devices)), "timed_on": timed_on},
        timing=timing,
        workloads=workloads,
        run_groups=_run_groups(records),
    )
    roots = [plan.recipe.source.position.folder, Path.cwd()]
    return Index(study=study, plan=[_plan_row(spec) for spec in specs], roots=roots)


def _records(specs: Iterable[RunSpec], record_of: RecordOf) -> dict[str, Record]:
    """The records of those runs that have one, by run id."""
    records = {}
    for spec in specs:
        record = record_of(spec.run_id)
        if record:
            records[spec.run_id] = record
    return records


def _plan_row(spec: RunSpec) -> PlanRow:
    stated = spec.optimizer.model_dump(exclude_defaults=True)
    hyperparameters = {dotted(path): value for path, value in leaves(stated)}
    for key, value in spec.point.items():  # a searched value is shown even if it is the default
        hyperparameters.setdefault(key, value)
    return PlanRow(
        **spec.model_dump(include={"run_id", "workload", "trial", "seed", "repeat", "cost_id"}),
        optimizer=spec.label,
        phase=spec.phase,
        planned_steps=spec.task.steps,
        hyperparameters=hyperparameters,
    )


def _optimizer(
    plan: Plan,
    specs: list[RunSpec],
    searches: Standing,
    record_of: RecordOf,
    warnings_of: WarningsOf,
    baselines: Baselines,
) -> OptimizerDescription:
    """The description of one optimizer on one workload, whose runs are `specs`."""
    workload = plan.recipe.workloads[specs[0].workload]
    key = (workload.name, specs[0].label)
    entry = plan.entries[key]
    space = {name: part.to_dict() for name, part in entry.space.items()}
    fixed = plan.fixed_settings(key)
    without_secrets = credentials.IN_USE.hidden({**space, "type": fixed["type"]})
    optimizer_id = content_id(fixed, {name: without_secrets[name] for name in space})

    exceptions: set[str] = set()
    factors: set[str] = set()
    shares: dict[str, float] = {}
    for record in _records(specs, record_of).values():
        exceptions.update(record.exceptions)
        factors.update(record.averaging_factors)
        # The final runs come last and so decide, since a search may have tried other parts.
        if record.status != "failed":
            shares = record.shares
    stale = []
    for spec in specs:
        # Training a sample again is a better test of shipped runs than their libraries' versions.
        if not baselines.holds(spec):
            stale += warnings_of(spec)

    trials = [len(search.trials) for search in searches[plan.searched_at(key)]]
    return OptimizerDescription(
        id=optimizer_id,
        type=specs[0].optimizer.type,
        space=space,
        trials=max(trials, default=0),
        repeats=plan.recipe.tune.repeats,
        seeds=plan.recipe.seeds,
        exceptions=_own_settings(workload, entry) + sorted(exceptions),
        averaging_factors=sorted(factors) or USUAL_FACTORS,
        shares=shares,
        stale=list(dict.fromkeys(stale)),
        winners=stored_winners(plan, key, searches[key], record_of),
        **baselines.facts(specs, optimizer_id),
        **_time_budget_facts(plan, key),
        **_search_facts(plan, key, searches),
    )


def _own_settings(workload: Workload, entry: OptimizerEntry) -> list[str]:
    """An exception for the schedule and for the clipping, if they are not the workload's."""
    settings = entry.at(next(entry.extremes()))
    searched = set(entry.space)
    shared = workload.train.schedule
    if shared.type == "auto":  # tuning its lengths is then the rule
        lengths = {WARMUP: shared.warmup, DECAY_LENGTH: shared.decay_steps}
        tuned = {key: stated for key, stated in lengths.items() if key in searched and not stated}
        settings = substitute(settings, tuned)
        searched -= tuned.keys()
    exceptions = []
    for part in ("schedule", "clip"):
        differs = getattr(settings, part) not in (None, getattr(workload.train, part))
        is_searched = any(name.partition(".")[0] == part for name in searched)
        if differs or is_searched:
            exceptions.append(f"uses its own {part}")
    return exceptions


def _time_budget_facts(plan: Plan, key: Key) -> dict[str, Any]:
    cost = plan.step_cost(key)
    if cost is None:
        return {}
    return {"paces": {plan.budget_id(key): cost}, "steps": plan.task(key).steps}


def _search_facts(plan: Plan, key: Key, searches: Standing) -> dict[str, Any]:
    """Only those that apply, so that the others are not stored."""
    facts: dict[str, Any] = {}
    tuned_on, _ = plan.searched_at(key)
    if plan.searched_at(key) != key:
        facts["tuned_on"] = tuned_on
    warm_starts = plan.searches.warm_starts(key)
    if warm_starts:
        facts["warm_start"] = [name for name, _ in warm_starts]
    if key not in plan.coverage:
        return facts
    coverage = plan.coverage[key]
    if key in plan.searches.guides:
        facts["guided_by"] = plan.searches.guides[key].label
    outcomes = {search.converged for search in searches[plan.searched_at(key)]}
    converged = None
    if outcomes and None not in outcomes:
        converged = all(outcomes)
    return facts | {
        "method": "adaptive",
        "cap": plan.recipe.tune.trials,
        "start_trials": plan.recipe.tune.start_trials,
        "converged": converged,
        "not_searched": coverage.left_out,
        "at_default": coverage.at_default,
        "useless": list(coverage.arguments.useless),
        "second_rate": coverage.arguments.second_rate,
        "bounds": coverage.bounds,
        "declared_ranges": _declared_ranges(plan, key),
    }


def _declared_ranges(plan: Plan, key: Key) -> dict[str, tuple[float, float]]:
    """The ranges from which a plug-in's own arguments were searched."""
    if not is_plugin(plan.entries[key].settings["type"]):
        return {}
    ranges = {}
    for axis in plan.coverage[key].axes:
        if axis.usual and axis.key != RATE and not is_second_rate(axis.key):
            ranges[axis.key] = axis.usual
    return ranges


def _workload(
    plan: Plan, workload: Workload, optimizers: Mapping[str, OptimizerDescription]
) -> WorkloadDescription:
    baseline_key = (workload.name, workload.baseline)
    task = plan.task(baseline_key)
    workload_id = task.id
    cost = plan.step_cost(baseline_key)
    if cost:  # seconds on another clock are another budget
        untimed_id = plan.tasks[workload.name].id
        workload_id = content_id(untimed_id, workload.train.seconds, cost.timing_id)
    settings = workload.to_dict()
    selection_metric, selection_goal = workload.selection
    labels = [label for label in workload.optimizers if label in optimizers]
    return WorkloadDescription(
        id=workload_id,
        family=task.family,
        steps=task.steps,
        steps_per_epoch=task.steps_per_epoch,
        metric=workload.metric,
        goal=workload.goal,
        target=workload.target,
        baseline=workload.baseline,
        selection_metric=selection_metric,
        selection_goal=selection_goal,
        batch_size=workload.train.batch_size,
        data_warnings=task.warnings,
        seed_fixes=list(plan.backend.seed_fixes),
        settings={section: settings[section] for section in _SETTINGS if section in settings},
        optimizers={label: optimizers[label] for label in labels},
    )


def _versions(records: Iterable[Record]) -> dict[str, str]:
    """Each library's version, or its several versions joined by `and`."""
    numbers: dict[str, set[str]] = {}
    for record in records:
        for library, number in record.versions:
            numbers.setdefault(library, set()).add(number)
    return {library: " and ".join(sorted(numbers[library])) for library in sorted(numbers)}


def _run_groups(records: Mapping[str, Record]) -> list[RunGroup]:
    """The runs, grouped by the facts that no table holds."""
    groups: dict[str, list[str]] = {}
    for run_id, record in records.items():
        # A variable's digest would let a guess of its value be tested.
        facts = record.model_dump(include=set(RunFacts.model_fields) - {"variables"})
        if record.inputs:
            facts["inputs"] = shared_inputs(record.inputs)
        groups.setdefault(json.dumps(facts), []).append(run_id)
    return [RunGroup(**json.loads(facts), runs=runs) for facts, runs in groups.items()]
