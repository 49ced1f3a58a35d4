"""The cost of a step, measured alone and in the same way for every optimizer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optbench.backends.control import Control, StoppedError
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training import memory
from optbench.backends.jax.training.compiled import CompiledStep
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.start import start_stack
from optbench.backends.running import trying
from optbench.common.errors import logger
from optbench.recipe.schema import OptimizerSettings
from optbench.store.spec import RunSpec

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 15
_SECONDS_PER_ROUND = 0.1
_GOOD_ERROR, _BAD_ERROR = 0.02, 0.07
# A plug-in may refresh something without declaring a period; ten is the usual one.
_USUAL_PERIOD = 10


class Timing(NamedTuple):
    seconds: list[float]  # of a step of each run
    hardware: str
    error: float | None  # the relative standard error, if the machine was too busy for a small one


def adamw_like(spec: RunSpec, compiler: Compiler, built_in: bool = False) -> RunSpec:
    """The yardstick for a run's cost, in its library or `built_in`, at a rate too low to diverge.

    A class that loops over its tensors in Python is held against an AdamW that does so too.
    """
    if built_in:
        bridge = None
    else:
        bridge = compiler.chains(spec).bridge
    plain = {}
    if bridge and not bridge.fused:
        plain = {"fused": None}
    kind = {"type": "torch.optim:AdamW" if bridge else "adamw", **plain}
    settings = OptimizerSettings.model_validate(kind | {"learning_rate": 1e-6, "weight_decay": 0.1})
    return spec.model_copy(update={"optimizer": settings, "identity": None})


def _seconds_per_step(spec: RunSpec, compiled: CompiledStep, steps: int) -> float:
    # The first step is left off the clock: some optimizers set themselves up in it.
    alone = start_stack([spec], compiled).advance_to(1)
    (run,), before = alone.runs, alone.runs[0].seconds
    alone.advance_to(1 + steps)
    taken = run.step - 1
    if taken:
        return (run.seconds - before) / taken
    return math.nan


def _whole_cycles(compiled: CompiledStep, wanted: float) -> int:
    period = compiled.chains.sample.optimizer.period
    period *= math.ceil(_USUAL_PERIOD / period)
    longest = max(compiled.task.spec.steps - 1, 1)
    return min(max(round(wanted / period), 1) * period, longest // period * period or longest)


def _estimate(samples: list[list[float]]) -> tuple[list[float], float]:
    """Each subject's typical cost, and the largest relative standard error among them.

    A machine's speed drifts by more than optimizers differ, so each reading is taken relative
    to the others of its round. A run that diverges at once has no readings, and gets NaN.
    """
    logs = np.log(samples)
    timed = np.isfinite(logs).all(1)
    if not timed.any():
        return [math.nan] * len(samples), 0.0
    pace = logs[timed].mean(0)
    low, middle, high = np.quantile(logs - pace, [0.25, 0.5, 0.75], axis=1)
    # For normal noise, a median's standard error is 0.93 of the interquartile range over √n.
    error = 0.93 * (high - low)[timed].max() / math.sqrt(len(pace))
    return np.exp(middle + np.median(pace)).tolist(), float(error)


def step_seconds(
    specs: Sequence[RunSpec], compiler: Compiler, placement: Placement, control: Control
) -> Timing:
    """Each run's cost, from rounds in which all take turns until the ratios are known."""
    subjects = []
    for spec in specs:
        with trying(spec):
            subjects.append(memory.fit(compiler, spec, placement).compiled)
    lengths = [_whole_cycles(compiled, 0) for compiled in subjects]
    samples: list[list[float]] = [[] for _ in subjects]
    for done in range(1, _MOST_ROUNDS + 1):
        for index, compiled in enumerate(subjects):
            steps, _, stop = placement.agree(lengths[index], False, control.stopping)
            if stop:
                raise StoppedError
            with trying(specs[index]):
                seconds = _seconds_per_step(specs[index], compiled, steps)
            samples[index].append(seconds)
            if math.isfinite(seconds):
                lengths[index] = _whole_cycles(compiled, _SECONDS_PER_ROUND / seconds)
        costs, error = _estimate(samples)
        # A lone optimizer is compared with nothing, and is not worth the wait.
        enough = done >= (_FEWEST_ROUNDS if len(subjects) > 1 else 3) and error <= _GOOD_ERROR
        if placement.agree(0, enough, False)[1]:
            break
    if error > _BAD_ERROR:
        logger.warning(
            "the machine was too busy to time steps well; to measure them again, delete the "
            "study's runs/costs.json and repeat the command"
        )
    return Timing(costs, placement.hardware, error if error > _BAD_ERROR else None)
