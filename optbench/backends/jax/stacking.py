"""Which runs are trained together, in one compiled program."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.running import trying
from optbench.common.grouping import grouped
from optbench.store.spec import RunSpec


class Job(NamedTuple):
    """`width` is the number of rows in the program, which may be more than the runs."""

    specs: list[RunSpec]
    width: int = 1


def _program(spec: RunSpec, compiler: Compiler) -> Any:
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


def stacked_jobs(
    specs: Sequence[RunSpec],
    compiler: Compiler,
    devices: int,
    sizes_of: Callable[[list[RunSpec]], list[int]],
) -> list[Job]:
    """The runs in stacks, in about their order. `sizes_of` gives the most that each kind allows."""
    kinds = grouped(specs, lambda spec: _program(spec, compiler))
    jobs = [Job(kind) for kind in kinds if len(kind) == 1]
    several = [kind for kind in kinds if len(kind) > 1]
    for kind, most in zip(several, sizes_of([kind[0] for kind in several]), strict=True):
        # No device is left idle so that a stack can be full.
        count = math.ceil(len(kind) / min(most, math.ceil(len(specs) / devices)))
        for stack in (kind[start::count] for start in range(count)):
            # Each width compiles anew, and the rounds of a search come in many sizes.
            jobs.append(Job(stack, min(most, 1 << (len(stack) - 1).bit_length())))
    places = {spec.run_id: place for place, spec in enumerate(specs)}
    return sorted(jobs, key=lambda job: places[job.specs[0].run_id])
