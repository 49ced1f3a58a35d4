"""Whether a recipe's steps fit some devices, found by compiling them and running nothing."""

from collections.abc import Iterator, Sequence

from optbench.backends.jax.check.outcome import Outcome
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.training import memory
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.locating import located
from optbench.common.errors import TooLargeError, describe_crash
from optbench.common.phrases import size
from optbench.recipe.resolved import Recipe
from optbench.store.spec import RunSpec

_PLACES = {
    "single": "one device",
    "data": "{count} devices under pmap",
    "mesh": "a mesh of {count} devices",
    "hosts": "a mesh of {count} devices on several hosts",
}


def step_fits(
    recipe: Recipe,
    specs: Sequence[RunSpec],
    phase_sizes: Sequence[int],
    compiler: Compiler,
    devices: Devices,
) -> Iterator[Outcome]:
    """Whether each run's step fits, on each placement that a phase of so many runs gives it."""
    cases = [(spec, runs) for spec in specs for runs in phase_sizes]

    def place(spec: RunSpec, runs: int) -> Placement:
        with located(recipe.workloads[spec.workload], "train", "batch_size"):
            return devices.placement(spec.task.train, runs)

    # First, because one step that needs all the devices changes the placement of the others.
    for spec, runs in cases:
        placement = place(spec, runs)
        if len(placement.devices) == len(devices.all):
            continue
        if isinstance(memory.survey(compiler, spec, placement, 1), TooLargeError):
            devices.split_instead(runs)

    distinct = {}
    for spec, runs in cases:
        placement = place(spec, runs)
        distinct[spec.cost_id, placement.key] = (spec, placement)
    for spec, placement in distinct.values():
        name = spec.label
        if len(recipe.workloads) > 1:
            name = f"{spec.workload}: {spec.label}"
        yield Outcome(name, *_fits(compiler, spec, placement))


def _fits(compiler: Compiler, spec: RunSpec, placement: Placement) -> tuple[bool, str]:
    """Whether the step fits, with a sentence on what it needs."""
    train = spec.task.train
    examples = train.batch_size // train.accumulate // placement.replicas
    place = _PLACES[placement.name].format(count=len(placement.devices))
    place += f", {examples} examples at a time"
    try:
        fit = memory.fit(compiler, spec, placement)
    except TooLargeError as error:
        return False, f"on {place}, {error.message}; {error.hint}"
    except Exception as error:
        return False, f"on {place}, it does not compile: {describe_crash(error)}"
    detail = f"on {place}, a run needs {size(fit.peak)} of {size(memory.available(placement))}"
    if len(placement.devices) > 1:
        detail += " on each"
    if fit.compiled.recompute:
        detail += f", with the blocks recomputed {fit.compiled.recompute}"
    return True, detail
