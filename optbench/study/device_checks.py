"""The checks that need the devices, made before any training."""

from collections.abc import Sequence

from optbench.backends.locating import located
from optbench.backends.options import Options
from optbench.common.errors import logger
from optbench.launchers.executor import Executor
from optbench.store.spec import RunSpec
from optbench.study.plan import Plan
from optbench.study.preflight import check_options, distinct_steps


def check_devices(plan: Plan, executor: Executor, options: Options) -> None:
    check_options(plan, options)
    for workload in plan.recipe.workloads.values():
        with located(workload, "train", "batch_size"):
            for runs in filter(None, plan.sizes.values()):
                executor.check(workload.train, runs)


def check_memory(plan: Plan, executor: Executor, specs: Sequence[RunSpec]) -> None:
    """Raise `TooLargeError` if one of these runs, or a later one like it, would not fit."""
    logger.info("Compiling each optimizer's step, to see that it fits")
    for workload in plan.recipe.workloads.values():
        steps = distinct_steps([spec for spec in specs if spec.workload == workload.name])
        with located(workload, "train", "batch_size"):
            for runs in filter(None, plan.sizes.values()):
                executor.check_memory(steps, runs)
