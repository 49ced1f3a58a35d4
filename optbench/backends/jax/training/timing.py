"""The cost of a step, measured alone and in the same way for every optimizer."""

import math
from collections.abc import Sequence

import numpy as np

from optbench.backends.control import Control, StoppedError
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training import memory
from optbench.backends.jax.training.compiled import CompiledStep
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.start import start_stack
from optbench.backends.jobs import Timing
from optbench.backends.running import trying
from optbench.common.errors import logger
from optbench.recipe.schema import OptimizerSettings
from optbench.store.spec import RunSpec

_FEWEST_ROUNDS = 5
_FEWEST_ROUNDS_ALONE = 3  # a lone optimizer is compared with nothing, and is not worth the wait
_MOST_ROUNDS = 15
_SECONDS_PER_ROUND = 0.1
_GOOD_ERROR = 0.02
_BAD_ERROR = 0.07
# A plug-in may refresh something without declaring a period; ten is the usual one.
_USUAL_PERIOD = 10


def with_yardsticks(
    specs: Sequence[RunSpec],
    compiler: Compiler,
    placement: Placement,
    control: Control,
    charged: bool = False,
) -> Timing:
    """Each run's cost, with that of PyTorch's AdamW beside each PyTorch class.

    Most of such a class's step may be the exchange with JAX, which is not the method's cost. With
    `charged`, it gets the built-in AdamW's seconds, times its own relative to PyTorch's AdamW.
    """
    with placement.together():
        bridges = [compiler.chains(spec).bridge for spec in specs]
    fused = {place: bridge.fused for place, bridge in enumerate(bridges) if bridge}
    adamws = {is_fused: adamw_like(specs[place], compiler) for place, is_fused in fused.items()}
    subjects = [*specs, *adamws.values()]
    if charged and fused:
        subjects.append(adamw_like(specs[0], compiler, built_in=True))
    timing = step_seconds(subjects, compiler, placement, control)
    seconds = timing.seconds[: len(specs)]
    adamw_seconds = dict(zip(adamws, timing.seconds[len(specs) :], strict=False))
    yardsticks = {place: adamw_seconds[is_fused] for place, is_fused in fused.items()}
    if charged:
        for place, yardstick in yardsticks.items():
            seconds[place] = seconds[place] * timing.seconds[-1] / yardstick
    return timing._replace(seconds=seconds, yardsticks=yardsticks)


def adamw_like(spec: RunSpec, compiler: Compiler, built_in: bool = False) -> RunSpec:
    """The yardstick for a run's cost, in its library or `built_in`, at a rate too low to diverge.

    A class that loops over its tensors in Python is held against an AdamW that does so too.
    """
    settings: dict[str, object] = {"type": "adamw", "learning_rate": 1e-6, "weight_decay": 0.1}
    bridge = compiler.chains(spec).bridge
    if bridge and not built_in:
        settings["type"] = "torch.optim:AdamW"
        if not bridge.fused:
            settings["fused"] = None
    optimizer = OptimizerSettings.model_validate(settings)
    return spec.model_copy(update={"optimizer": optimizer, "identity": None})


def step_seconds(
    specs: Sequence[RunSpec], compiler: Compiler, placement: Placement, control: Control
) -> Timing:
    """Each run's cost, from rounds in which all take turns until the ratios are known."""
    stopwatches = []
    for spec in specs:
        with trying(spec):
            stopwatches.append(Stopwatch(spec, memory.fit(compiler, spec, placement).compiled))
    fewest_rounds = _FEWEST_ROUNDS
    if len(specs) == 1:
        fewest_rounds = _FEWEST_ROUNDS_ALONE
    readings: list[list[float]] = [[] for _ in specs]
    for rounds in range(1, _MOST_ROUNDS + 1):
        for stopwatch, own in zip(stopwatches, readings, strict=True):
            stopwatch.steps, _, stop = placement.agree(stopwatch.steps, False, control.stopping)
            if stop:
                raise StoppedError
            own.append(stopwatch.read())
        costs, error = _typical_costs(readings)
        enough = rounds >= fewest_rounds and error <= _GOOD_ERROR
        _, enough, _ = placement.agree(0, enough, False)
        if enough:
            break
    if error <= _BAD_ERROR:
        return Timing(costs, placement.hardware)
    logger.warning(
        "the machine was too busy to time steps well; to measure them again, delete the "
        "study's runs/costs.json and repeat the command"
    )
    return Timing(costs, placement.hardware, error)


class Stopwatch:
    """Times one run's steps. Each reading sets the number of steps for the next."""

    def __init__(self, spec: RunSpec, compiled: CompiledStep) -> None:
        self._spec = spec
        self._compiled = compiled
        self.steps = self._whole_cycles(0)

    def read(self) -> float:
        """The seconds of a step, or NaN if the run diverges at once."""
        with trying(self._spec):
            seconds = _seconds_per_step(self._spec, self._compiled, self.steps)
        if math.isfinite(seconds):
            self.steps = self._whole_cycles(_SECONDS_PER_ROUND / seconds)
        return seconds

    def _whole_cycles(self, wanted: float) -> int:
        """About so many steps, in whole periods of the optimizer if the run is long enough."""
        period = self._compiled.chains.sample.optimizer.period
        period *= math.ceil(_USUAL_PERIOD / period)
        longest = max(self._compiled.task.spec.steps - 1, 1)
        if longest < period:
            return longest
        cycles = max(round(wanted / period), 1)
        return min(cycles, longest // period) * period


def _seconds_per_step(spec: RunSpec, compiled: CompiledStep, steps: int) -> float:
    # The first step is left off the clock: some optimizers set themselves up in it.
    alone = start_stack([spec], compiled).advance_to(1)
    (run,) = alone.runs
    before = run.seconds
    alone.advance_to(1 + steps)
    taken = run.step - 1
    if not taken:
        return math.nan
    return (run.seconds - before) / taken


def _typical_costs(readings: list[list[float]]) -> tuple[list[float], float]:
    """Each run's typical cost, and the largest relative standard error among them.

    A machine's speed drifts by more than optimizers differ, so each reading is taken relative
    to the others of its round. A run that diverges at once has no readings, and gets NaN.
    """
    logs = np.log(readings)
    timed = np.isfinite(logs).all(1)
    if not timed.any():
        return [math.nan] * len(readings), 0.0
    round_means = logs[timed].mean(0)
    low, middle, high = np.quantile(logs - round_means, [0.25, 0.5, 0.75], axis=1)
    # For normal noise, a median's standard error is 0.93 of the interquartile range over √n.
    error = 0.93 * (high - low)[timed].max() / math.sqrt(len(round_means))
    return np.exp(middle + np.median(round_means)).tolist(), float(error)
