"""What a recipe would do, found without storing anything."""

import contextlib
import resource
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from optbench.backends.control import Control
from optbench.backends.jax.optim.groups import Coefficients, coefficients, tensor_paths
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.task import Task
from optbench.backends.options import Options
from optbench.common.errors import OptbenchError, describe_crash, logger
from optbench.launchers.registry import make_executor
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.resolved import Recipe
from optbench.store.location import Location
from optbench.store.records import is_settled
from optbench.store.study_folder import StudyFolder
from optbench.study import estimate, time_budgets
from optbench.study.baselines import match_precision, open_baselines, shipped_ids
from optbench.study.origin import check_folder
from optbench.study.plan import Key, Plan
from optbench.study.preflight import accepted, check_settings
from optbench.study.staleness import Staleness
from optbench.study.stored_runs import StoredRuns, studies_to_reuse

# XLA aborts the process when its threads find no room, and login nodes often set such a cap.
_ADDRESS_SPACE = 8 * 2**30
_SCANNING = 12  # the suite's 32 searches each spent 11 to 13 trials on their scans


def preview(
    recipe: Recipe, results: Location, only: Iterable[str] = (), reuse: Iterable[str] = ()
) -> dict[str, Any]:
    """Per workload: its size, each optimizer's runs, and how each tensor is treated."""
    plan, folder = Plan(recipe, only), StudyFolder(results / recipe.name)
    shipped = open_baselines(recipe, folder.path)
    match_precision(plan, shipped)
    check_folder(plan, folder)
    compiler = Compiler(plan.datasets)
    freshness = Staleness(plan, lambda: compiler)
    others = shipped + studies_to_reuse(recipe, reuse)
    check_settings(plan, compiler, shipped_ids(shipped))
    with contextlib.ExitStack() as held:
        making = make_executor(Options(), plan.datasets, folder, Control())
        found = time_budgets.settled(plan, folder, others, lambda: held.enter_context(making))
        if found:
            plan.set_paces(found)
            check_settings(plan, compiler)
    holdings = StoredRuns(plan, folder, freshness, others, writes=False)
    record_of, known = holdings.record, holdings.survey()
    trials = {key: sum(x.most for x in own) for key, own in plan.searches(record_of).items()}
    _warn_of_small_cap(plan)
    settled = [spec for spec in known if is_settled(record_of(spec.run_id))]
    stored = Counter((spec.workload, spec.label) for spec in settled)
    workloads = []
    for workload in recipe.workloads.values():
        try:
            task = compiler.task(plan.tasks[workload.name])
            optimizers = [
                {
                    "optimizer": label,
                    "searched": list(entry.space),
                    "tuning_runs": trials[workload.name, label],
                    "steps": plan.task((name, label)).steps,
                    "final_runs": len(recipe.seeds),
                    "stored_runs": stored[workload.name, label],
                    "tensors": _tensors(task, entry, _routes(plan, compiler, (name, label))),
                }
                for (name, label), entry in plan.entries.items()
                if name == workload.name and label in plan.labels
            ]
        except (Exception, SystemExit) as error:
            raise OptbenchError(f"{workload.name}: {describe_crash(error)}") from error
        workloads.append(
            {
                "name": workload.name,
                "parameters": task.parameters,
                "steps": plan.task((workload.name, workload.baseline)).steps,
                "seconds": workload.train.seconds,
                "batch_size": workload.train.batch_size,
                "train_examples": len(task.dataset.train),
                "optimizers": optimizers,
            }
        )
    runs = {key: trials[key] + len(recipe.seeds) for key in _distinct(plan)}
    left = {key: number - stored[key] for key, number in runs.items()}
    return {
        "method": plan.recipe.tune.method or "halton",
        "workloads": workloads,
        "runs": sum(runs.values()),
        "runs_left": sum(left.values()),
        "estimated_seconds": _estimate(plan, compiler, left),
    }


def _warn_of_small_cap(plan: Plan) -> None:
    tune = plan.recipe.tune
    several = any(len(entry.space) > 1 for entry in plan.entries.values())
    if tune.method == "adaptive" and several and tune.trials <= _SCANNING:
        logger.warning(
            "an adaptive search spends about %d trials on finding the scales of the learning rate "
            "and the decay, so %d will tune little; leave `tune.trials` out for a fair comparison",
            *(_SCANNING, tune.trials),
        )


def _distinct(plan: Plan) -> list[Key]:
    """Workloads that are the same, such as μP's base with and without it, share their runs."""
    keys: dict[object, Key] = {}
    for key in (key for key in plan.entries if key[1] in plan.labels):
        own = plan.warm_starts(key), plan.searched_at(key) == key
        keys.setdefault(repr((plan.task(key).id, plan.entries[key].settings, own)), key)
    return list(keys.values())


def _estimate(plan: Plan, compiler: Compiler, runs: dict[Key, int]) -> float | None:
    if 0 < resource.getrlimit(resource.RLIMIT_AS)[0] < _ADDRESS_SPACE:
        logger.info("The time is not estimated, as `ulimit -v` leaves the compiler too little room")
        return None
    try:
        return estimate.seconds_left(plan, compiler, runs)
    except (Exception, SystemExit) as error:
        logger.warning("the time was not estimated, as a step failed: %s", describe_crash(error))
        return None


def _routes(plan: Plan, compiler: Compiler, key: Key) -> Sequence[str | None]:
    """Which of the optimizer's rules trains each tensor."""
    spec = accepted(compiler, plan.examples(key))
    return compiler.own_chains(spec).parts.routes


def _tensors(
    task: Task, entry: OptimizerEntry, routes: Sequence[str | None]
) -> list[dict[str, Any]]:
    low = next(entry.extremes())
    high = {key: space.values[-1] for key, space in entry.space.items()}
    # Where `auto` has one value, any other shows which tensors it reaches.
    auto = [key for key, space in entry.space.items() if space.kind == "auto"]
    high |= {key: low[key] / 2 or 0.1 for key in auto if isinstance(low[key], float)}
    paths = tensor_paths(task.shapes)
    both = [coefficients(entry.at(point), task.shapes, task.roles) for point in (low, high)]
    columns = {
        "path": paths,
        "shape": [list(leaf.shape) for leaf in jax.tree.leaves(task.shapes)],
        "role": jax.tree.leaves(task.roles),
        "rule": routes,
    }
    for name in Coefficients._fields:
        ends = (jax.tree.leaves(getattr(end, name)) for end in both)
        columns[name] = [a if a == b else "searched" for a, b in zip(*ends, strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
