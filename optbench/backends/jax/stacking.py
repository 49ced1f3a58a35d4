"""Which runs are trained together, in one compiled program."""

import math
from collections.abc import Hashable, Sequence

from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jobs import Job, StackSizes, single_jobs
from optbench.backends.running import trying
from optbench.common.grouping import grouped
from optbench.store.spec import RunSpec


def stacked_jobs(
    specs: Sequence[RunSpec], phase_size: int, places: int, sizes_of: StackSizes, compiler: Compiler
) -> list[Job]:
    """The runs in stacks, in about their order, with enough stacks to fill the places."""
    kinds = grouped(specs, lambda spec: _program(spec, compiler))
    jobs = single_jobs([kind[0] for kind in kinds if len(kind) == 1], phase_size)
    stackable = [kind for kind in kinds if len(kind) > 1]
    sizes = sizes_of([kind[0] for kind in stackable])
    # No device is left idle so that a stack can be full.
    fair_share = math.ceil(len(specs) / places)
    for kind, most in zip(stackable, sizes, strict=True):
        count = math.ceil(len(kind) / min(most, fair_share))
        for start in range(count):
            stack = kind[start::count]
            # Each width compiles anew, and the rounds of a search come in many sizes.
            power_of_two = 1 << (len(stack) - 1).bit_length()
            width = min(most, power_of_two)
            jobs.append(Job(kind="train", specs=stack, phase_size=phase_size, width=width))
    order = {spec.run_id: place for place, spec in enumerate(specs)}
    return sorted(jobs, key=lambda job: order[job.specs[0].run_id])


def _program(spec: RunSpec, compiler: Compiler) -> Hashable:
    """A key that is equal for the runs that can share a compiled program."""
    if spec.stop and spec.stop.update_sizes:  # it pauses after its first steps
        return spec.run_id
    try:
        with trying(spec):
            chains = compiler.chains(spec)
    except (Exception, SystemExit):  # training it will report that
        return spec.run_id
    if chains.bridge:  # its step is not in the program
        return spec.run_id
    if chains.traced:
        return chains
    return (chains, repr(spec.optimizer))
