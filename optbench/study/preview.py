"""What a recipe would do, found without training or writing anything."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from optbench.data.load import Datasets
from optbench.errors import OptbenchError
from optbench.optim.groups import tensor_paths
from optbench.recipe.resolved import Recipe, Workload
from optbench.store.run_folder import is_settled
from optbench.store.study_folder import StudyFolder
from optbench.study.plan import Plan
from optbench.study.preflight import check_settings
from optbench.study.runner import chosen_labels
from optbench.training.job import describe_crash
from optbench.training.method import Method
from optbench.training.task import Task
from optbench.training.trainer import Trainer


def preview(recipe: Recipe, results: Path, only: Iterable[str] = ()) -> dict[str, Any]:
    """Per workload: its size, each optimizer's runs, and how each tensor is treated."""
    labels, datasets = chosen_labels(recipe, only), Datasets()
    plan, trainer, folder = (
        Plan(recipe, datasets),
        Trainer(datasets),
        StudyFolder(results / recipe.name),
    )
    check_settings(plan, trainer, labels)
    records = {run.run_id: folder.run(run.run_id).record() for run in plan.tuning}
    known = [*plan.tuning, *plan.finals(records)]
    stored = [run for run in known if is_settled(folder.run(run.run_id).record(quiet=True))]

    def count(runs: Iterable[Any], workload: Workload, label: str) -> int:
        return sum((run.workload, run.optimizer) == (workload.name, label) for run in runs)

    workloads = []
    for workload in recipe.workloads.values():
        try:
            task = trainer.task(plan.facts[workload.name].task)
            optimizers = [
                {
                    "optimizer": label,
                    "searched": list(entry.space),
                    "tuning_runs": count(plan.tuning, workload, label),
                    "final_runs": len(recipe.seeds),
                    "stored_runs": count(stored, workload, label),
                    "tensors": _tensors(trainer, task, workload, label),
                }
                for label, entry in workload.optimizers.items()
                if label in labels
            ]
        except Exception as error:
            raise OptbenchError(f"{workload.name}: {describe_crash(error)}") from error
        workloads.append(
            {
                "name": workload.name,
                "parameters": sum(math.prod(x.shape) for x in jax.tree.leaves(task.shapes)),
                "steps": task.settings.steps,
                "batch_size": workload.train.batch_size,
                "train_examples": len(task.dataset.train),
                "optimizers": optimizers,
            }
        )
    return {"workloads": workloads}


def _tensors(trainer: Trainer, task: Task, workload: Workload, label: str) -> list[dict[str, Any]]:
    entry = workload.optimizers[label]
    low = next(entry.extremes())
    high = {key: space.values[-1] for key, space in entry.space.items()}
    trainer.probe(Method(task, entry.at(low)))
    chains = [Method(task, entry.at(point)).outline() for point in (low, high)]
    paths, routes = tensor_paths(task.shapes), chains[0].optimizer.routes
    columns = {
        "path": paths,
        "shape": [list(leaf.shape) for leaf in jax.tree.leaves(task.shapes)],
        "role": jax.tree.leaves(task.roles),
        "rule": jax.tree.leaves(routes) if routes else [None] * len(paths),
    }
    for name in chains[0].coefficients._fields:
        ends = (jax.tree.leaves(getattr(chain.coefficients, name)) for chain in chains)
        columns[name] = [a if a == b else "searched" for a, b in zip(*ends, strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
