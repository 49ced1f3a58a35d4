"""Whether a recipe's steps fit some devices, found by compiling them and running nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.training import memory
from optbench.backends.jax.training.compiler import Compiler
from optbench.common.errors import TooLargeError, describe_crash
from optbench.common.phrases import size
from optbench.store.spec import RunSpec
from optbench.study.identity import located
from optbench.study.plan import Plan
from optbench.study.preflight import check_settings, distinct_steps

_PLACES = {
    "single": "one device",
    "data": "{count} devices under pmap",
    "mesh": "a mesh of {count} devices",
    "hosts": "a mesh of {count} devices on several hosts",
}


class StepFit(NamedTuple):
    name: str
    fits: bool
    detail: str


def step_fits(plan: Plan, devices: Devices) -> Iterator[StepFit]:
    """For each optimizer's step, on each placement that `run` would give it."""
    compiler, several = Compiler(plan.datasets), len(plan.recipe.workloads) > 1
    check_settings(plan, compiler)
    specs = distinct_steps([spec for spec in plan.runs() if spec.label in plan.labels])
    cases = [(spec, runs) for spec in specs for runs in plan.sizes.values() if runs]

    def placed(spec: RunSpec, runs: int) -> Placement:
        with located(plan.recipe.workloads[spec.workload], "train", "batch_size"):
            return devices.placement(spec.task.train, runs)

    # First, because one step that needs all the devices changes the placement of the others.
    for spec, runs in cases:
        alone = len((placement := placed(spec, runs)).devices) < len(devices.all)
        if alone and isinstance(memory.survey(compiler, spec, placement, 1), TooLargeError):
            devices.split_instead(runs)
    for spec, runs in {(x.cost_id, placed(x, n).key): (x, n) for x, n in cases}.values():
        name = f"{spec.workload}: " * several + spec.label
        yield StepFit(name, *_judged(compiler, spec, placed(spec, runs)))


def _judged(compiler: Compiler, spec: RunSpec, placement: Placement) -> tuple[bool, str]:
    train = spec.task.train
    place = _PLACES[placement.name].format(count=len(placement.devices))
    place += f", {train.batch_size // train.accumulate // placement.replicas} examples at a time"
    try:
        found = memory.fit(compiler, spec, placement)
    except TooLargeError as error:
        return False, f"on {place}, {error.message}; {error.hint}"
    except Exception as error:
        return False, f"on {place}, it does not compile: {describe_crash(error)}"
    detail = f"on {place}, a run needs {size(found.peak)} of {size(memory.available(placement))}"
    detail += " on each" * (len(placement.devices) > 1)
    where = found.compiled.recompute
    return True, detail + (f", with the blocks recomputed {where}" if where else "")
