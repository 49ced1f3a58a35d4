"""Fitting a step into a device's memory, by the compiler's own figures, before any is taken."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

from optbench.backends.jax.devices.placement import Placement, bytes_on_a_device
from optbench.backends.jax.training.compiled import CompiledStep, Recompute
from optbench.backends.jax.training.compiler import Compiler
from optbench.common.errors import TooLargeError, logger
from optbench.common.phrases import size
from optbench.data.memory import total_memory
from optbench.store.spec import RunSpec

# A TPU's compiler refuses a program that is too large, and gives its size in such units.
_REFUSED = re.compile(r"(\d+\.?\d*) ?([MGT])i?B?\b")
_UNITS = {"M": 2**20, "G": 2**30, "T": 2**40}
# A step that moves this much should keep a device busy, so more runs beside it would gain little.
_FILLING_BYTES = 2**30
_SMALLEST_STACK = 4  # a smaller one would hardly repay its compiling
_LARGEST_STACK = 64


class Fit(NamedTuple):
    """A run alone, compiled. The figures are bytes on each device."""

    compiled: CompiledStep
    peak: float  # of a step or an evaluation, with all that stays on the device meanwhile
    state: int
    data: int
    refused: bool = False  # by the compiler itself

    @property
    def fits(self) -> bool:
        return not self.refused and self.peak <= available(self.compiled.placement)

    @property
    def step_bytes(self) -> int | None:
        """The training step's own figure, whether or not the data is on the device."""
        peak = self.compiled.steps.peak_bytes
        return peak and peak - self.data


def available(placement: Placement) -> int:
    return placement.traits.memory or total_memory()


def _measure(compiler: Compiler, spec: RunSpec, placement: Placement, level: Recompute) -> Fit:
    """Compile a run's programs with this much recomputing, and read their needs."""
    compiled = compiler.step(spec, placement, level)
    evaluator = compiled.shared.evaluator
    outlines = compiled.outline(spec)
    train_state, args, _, _, resident = outlines
    state = bytes_on_a_device(train_state)
    data = bytes_on_a_device(resident)
    programs = [
        (compiled.steps, outlines),
        (compiled.shared.init, [args.key, placement.outline(compiled.task.start)]),
        (evaluator.score, evaluator.outline()),
    ]
    threads = len(programs)
    if jax.process_count() > 1:  # hosts must all compile in one order
        threads = 1
    try:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda program: program[0].prepare(*program[1]), programs))
    except jax.errors.JaxRuntimeError as error:
        # A GPU's autotuning can run out of memory too, which says nothing of the program's size.
        if "RESOURCE_EXHAUSTED" not in str(error) or not re.search(r"(?i)\bhbm\b", str(error)):
            raise
        return Fit(compiled, _refused_bytes(str(error)), state, data, refused=True)
    stepping = compiled.steps.peak_bytes or 0
    evaluating = state + data + (evaluator.score.peak_bytes or 0)
    return Fit(compiled, max(stepping, evaluating), state, data)


def _refused_bytes(refusal: str) -> float:
    """The size that a TPU's compiler gives for a program that is too large, or else 0."""
    found = _REFUSED.search(refusal)
    if not found:
        return 0
    return float(found[1]) * _UNITS[found[2]]


def _levels(compiler: Compiler, spec: RunSpec, placement: Placement) -> list[Recompute]:
    """The levels of recomputing that are worth trying, from the fastest to the smallest."""
    # The CPU's compiler merges a recomputed block with its first computation, and saves nothing.
    if placement.platform == "cpu" or not compiler.task(spec.task).recomputes_blocks:
        return [Recompute.NEVER]
    if compiler.chains(spec).calls & {"obj_fn", "device_mean"}:
        return [Recompute.NEVER, Recompute.CURVATURE, Recompute.ALWAYS]
    return [Recompute.NEVER, Recompute.ALWAYS]


def fit(compiler: Compiler, spec: RunSpec, placement: Placement) -> Fit:
    """The fastest form of the step that fits. If none does, `TooLargeError` has the remedy."""
    with placement.together():
        compiler.chains(spec)

    def first_that_fits() -> Fit | TooLargeError:
        for level in _levels(compiler, spec, placement):
            found = _measure(compiler, spec, placement, level)
            if placement.on_every_host(found.fits):
                return found
        room = size(available(placement))
        need = "too much memory"
        if found.peak:
            need = size(found.peak)
        return TooLargeError(
            f"a run needs {need}, and a device has {room}",
            _remedy(compiler, spec, found),
        )

    result = compiler.once_for(spec, placement, first_that_fits)
    if isinstance(result, TooLargeError):
        raise TooLargeError(result.message, result.hint)
    return result


def survey(
    compiler: Compiler, spec: RunSpec, placement: Placement, asked: int | None
) -> int | TooLargeError:
    """How many such runs to stack, at most `asked`; or why not even one would fit."""
    try:
        alone = fit(compiler, spec, placement)
    except TooLargeError as error:
        return error
    except (Exception, SystemExit):  # which is left to fail these runs, and no others
        logger.debug("a step could not be compiled before training", exc_info=True)
        return asked or 1
    each = max(alone.peak - alone.data, 1)
    room = available(placement) - alone.data
    if compiler.chains(spec).bridge:
        return 1
    if len(placement.devices) > 1 or (asked is None and placement.platform == "cpu"):
        return 1
    if asked:
        return max(min(int(room // each), asked), 1)
    count = int(min(min(room / 2, _FILLING_BYTES) // each, _LARGEST_STACK))
    if count >= _SMALLEST_STACK:
        return 2 ** (count.bit_length() - 1)  # rounded down to a power of two
    return 1


def _remedy(compiler: Compiler, spec: RunSpec, found: Fit) -> str:
    """The hint for a run that is too large. It names only an `accumulate` that was seen to fit."""
    placement = found.compiled.placement
    train = spec.task.train
    tried = train.accumulate
    for count in _divisors(train.batch_size // placement.replicas):
        if count <= tried:
            continue
        # At best, all but the state and the data shrinks with the micro-batch.
        fixed = found.state + found.data
        hopeless = fixed + (found.peak - fixed) * tried / count > available(placement)
        _, hopeless, _ = placement.agree(0, hopeless, False)
        if hopeless:
            continue
        changes = {
            "id": f"{spec.task.id} in {count}",
            "train": train.model_copy(update={"accumulate": count}),
        }
        split = spec.model_copy(update={"task": spec.task.model_copy(update=changes)})
        found = _measure(compiler, split, placement, found.compiled.recompute)
        tried = count
        if placement.on_every_host(found.fits):
            return (
                f"add `--set train.accumulate={count}`, which splits each batch and needs "
                f"{size(found.peak)}"
            )
    return (
        "no `train.accumulate` is enough; split the model over more devices with --model-shards, "
        "or make it smaller"
    )


def _divisors(number: int) -> list[int]:
    found: set[int] = set()
    for small in range(1, math.isqrt(number) + 1):
        if number % small == 0:
            found.update((small, number // small))
    return sorted(found)
