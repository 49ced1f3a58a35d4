"""The checks that need the devices, made before any training."""

from collections.abc import Sequence

from optbench.backends.locating import located
from optbench.common.errors import logger
from optbench.store.spec import RunSpec
from optbench.study.dispatch import Dispatcher
from optbench.study.plan import Plan
from optbench.study.preflight import distinct_steps


def check_batches(plan: Plan, dispatcher: Dispatcher) -> None:
    """Raise `InputError` if a workload's batches cannot be shared among the devices."""
    for workload in plan.recipe.workloads.values():
        with located(workload, "train", "batch_size"):
            for phase_size in _phase_sizes(plan):
                dispatcher.launcher.check_batches(workload.train, phase_size)


def check_memory(plan: Plan, dispatcher: Dispatcher, specs: Sequence[RunSpec]) -> None:
    """Raise `TooLargeError` if one of these runs, or a later one like it, would not fit."""
    logger.info("Compiling each optimizer's step, to see that it fits")
    for workload in plan.recipe.workloads.values():
        steps = distinct_steps([spec for spec in specs if spec.workload == workload.name])
        with located(workload, "train", "batch_size"):
            for phase_size in _phase_sizes(plan):
                dispatcher.check_memory(steps, phase_size)


def _phase_sizes(plan: Plan) -> list[int]:
    return [size for size in plan.sizes.values() if size]
