"""The checks that need the model and the optimizers, made before any training."""

import contextlib
import logging
from collections.abc import Collection, Iterator

from optbench.errors import InputError, suggest
from optbench.recipe.resolved import Workload
from optbench.study.identity import located
from optbench.study.plan import Plan
from optbench.training.method import Method
from optbench.training.task import Task
from optbench.training.trainer import Trainer

logger = logging.getLogger("optbench")


@contextlib.contextmanager
def _crashes_deferred() -> Iterator[None]:
    """A plug-in's crash is left to fail its own runs, so that the others still train."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit):
        logger.debug("a plug-in failed before training", exc_info=True)


def check_settings(plan: Plan, trainer: Trainer, labels: Collection[str]) -> None:
    """Raise `InputError`, with file and line, for a setting that cannot work."""
    for workload in plan.recipe.workloads.values():
        with _crashes_deferred():
            with located(workload):
                task = trainer.task(plan.facts[workload.name].task)
            _check_metric(workload, task)
            for label in [label for label in workload.optimizers if label in labels]:
                with _crashes_deferred(), located(workload, "optimizers", label):
                    _check_optimizer(plan, trainer, task, workload, label)


def _check_metric(workload: Workload, task: Task) -> None:
    splits = ["val", *(["test"] if task.dataset.test is not None else [])]
    quantities = ["loss", *(["accuracy"] if task.classifies else [])]
    known = ["train_loss", *(f"{split}_{quantity}" for split in splits for quantity in quantities)]
    if workload.metric not in known:
        message = f"this workload does not measure `{workload.metric}`"
        raise InputError(message, suggest(workload.metric, known), workload.source.where("metric"))


def _check_optimizer(
    plan: Plan, trainer: Trainer, task: Task, workload: Workload, label: str
) -> None:
    entry = workload.optimizers[label]
    own = [run for run in plan.tuning if (run.workload, run.optimizer) == (workload.name, label)]
    methods = [
        Method(task, settings, plan.types[workload.name, label])
        for settings in [run.job.optimizer for run in own] or [entry.at({})]
    ]
    for method in {method.structure: method for method in methods}.values():
        with _crashes_deferred():
            if not trainer.probe(method).traced and len(methods) > 1:
                logger.info("%s cannot take traced numbers, so each trial compiles anew", label)
