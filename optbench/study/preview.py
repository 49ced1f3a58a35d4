"""What a recipe would do, found without storing anything."""

import resource
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from optbench.backends.control import Control
from optbench.backends.options import Options
from optbench.common.errors import OptbenchError, describe_crash, logger
from optbench.recipe.resolved import Recipe, Workload
from optbench.store.location import Location
from optbench.store.other_study import OtherStudy
from optbench.store.records import is_settled
from optbench.store.study_folder import StudyFolder
from optbench.study import estimate, time_budgets
from optbench.study.baselines import match_precision, open_baselines, shipped_ids
from optbench.study.dispatch import dispatching
from optbench.study.guides import guides
from optbench.study.origin import check_folder
from optbench.study.plan import Plan
from optbench.study.preflight import check_settings
from optbench.study.searches import Key
from optbench.study.stored_runs import StoredRuns, studies_to_reuse

# XLA aborts the process when its threads find no room, and login nodes often set such a cap.
_ADDRESS_SPACE = 8 * 2**30
_SCANNING = 7  # about the trials that a search of the suite spends on its scans


def preview(
    recipe: Recipe, results: Location, only: Iterable[str] = (), reuse: Iterable[str] = ()
) -> dict[str, Any]:
    """Per workload: its size, each optimizer's runs, and how each tensor is treated."""
    plan = Plan(recipe, only)
    folder = StudyFolder(results / recipe.name)
    shipped = open_baselines(recipe, folder.path)
    match_precision(plan, shipped)
    plan.searches.guide_by(guides(plan, shipped))
    check_folder(plan, folder)
    staleness = plan.staleness()
    others = shipped + studies_to_reuse(recipe, reuse)
    check_settings(plan, shipped_ids(shipped))
    _measure_budgets(plan, folder, others)

    stored_runs = StoredRuns(plan, folder, staleness, others, writes=False)
    stored: Counter[Key] = Counter()
    for spec in stored_runs.survey():
        if is_settled(stored_runs.record(spec.run_id)):
            stored[spec.workload, spec.label] += 1
    trials = {}
    for key, searches in plan.searches.standing(stored_runs.record).items():
        trials[key] = sum(search.most for search in searches)
    _warn_of_small_cap(plan)

    workloads = []
    for workload in recipe.workloads.values():
        try:
            workloads.append(_workload(plan, workload, trials, stored))
        except (Exception, SystemExit) as error:
            raise OptbenchError(f"{workload.name}: {describe_crash(error)}") from error
    runs = {key: trials[key] + len(recipe.seeds) for key in _distinct(plan)}
    left = {key: number - stored[key] for key, number in runs.items()}
    return {
        "method": plan.recipe.tune.method or "halton",
        "workloads": workloads,
        "runs": sum(runs.values()),
        "runs_left": sum(left.values()),
        "estimated_seconds": _estimate(plan, left),
    }


def _measure_budgets(plan: Plan, folder: StudyFolder, others: Sequence[OtherStudy]) -> None:
    """Under `train.seconds`, give the runs their lengths, and time the steps if that needs it."""
    with dispatching(plan.backend, Options(), folder, Control()) as dispatcher:
        step_costs = time_budgets.settled(plan, folder, others, lambda: dispatcher)
        if step_costs:
            plan.set_step_costs(step_costs)
            check_settings(plan)  # a schedule may not fit its real length


def _workload(
    plan: Plan, workload: Workload, trials: Mapping[Key, int], stored: Mapping[Key, int]
) -> dict[str, Any]:
    """A workload's size and its optimizers' runs, with the details that the backend has."""
    details = plan.backend.workload_details(plan.tasks[workload.name])
    optimizers = []
    for label in workload.optimizers:
        if label not in plan.labels:
            continue
        key = (workload.name, label)
        optimizers.append(
            {
                "optimizer": label,
                "searched": list(plan.entries[key].space),
                "tuning_runs": trials[key],
                "steps": plan.task(key).steps,
                "final_runs": len(plan.recipe.seeds),
                "stored_runs": stored[key],
                **plan.backend.optimizer_details(plan.entries[key], plan.examples(key)),
            }
        )
    return {
        "name": workload.name,
        **details,
        "steps": plan.task((workload.name, workload.baseline)).steps,
        "seconds": workload.train.seconds,
        "batch_size": workload.train.batch_size,
        "optimizers": optimizers,
    }


def _warn_of_small_cap(plan: Plan) -> None:
    tune = plan.recipe.tune
    searches_several = any(len(entry.space) > 1 for entry in plan.entries.values())
    if tune.method == "adaptive" and searches_several and tune.trials <= _SCANNING:
        logger.warning(
            "an adaptive search spends about %d trials on finding the scales of the learning rate "
            "and the decay, so %d will tune little; leave `tune.trials` out for a fair comparison",
            _SCANNING,
            tune.trials,
        )


def _distinct(plan: Plan) -> list[Key]:
    """Workloads that are the same, such as μP's base with and without it, share their runs."""
    keys: dict[str, Key] = {}
    for key, entry in plan.entries.items():
        _, label = key
        if label not in plan.labels:
            continue
        search = (plan.searches.warm_starts(key), plan.searched_at(key) == key)
        keys.setdefault(repr((plan.task(key).id, entry.settings, search)), key)
    return list(keys.values())


def _estimate(plan: Plan, runs: dict[Key, int]) -> float | None:
    """The seconds that so many runs would take here, if they can be found."""
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if 0 < address_space < _ADDRESS_SPACE:
        logger.info("The time is not estimated, as `ulimit -v` leaves the compiler too little room")
        return None
    try:
        return estimate.seconds_left(plan, runs)
    except (Exception, SystemExit) as error:
        logger.warning("the time was not estimated, as a step failed: %s", describe_crash(error))
        return None
