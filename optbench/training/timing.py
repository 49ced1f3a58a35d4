"""The cost of a step, measured alone and in the same way for every optimizer."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

from optbench.training.job import Control, StoppedError
from optbench.training.program import Knobs, Program

_ROUNDS = 3
_SECONDS_PER_ROUND = 0.2
# A plug-in may refresh something without declaring a period; ten is the usual one.
_USUAL_PERIOD = 10

Subject = tuple[Program, Knobs, int]  # with the seed


def _seconds_per_step(subject: Subject, steps: int) -> float:
    program, knobs, seed = subject
    shared, batches = program.shared, program.shared.batches(seed)
    state = program.start(knobs)
    # The first step is left off the clock: some optimizers set themselves up in it.
    state = program.advance(state, knobs, shared.feed(batches, 0, 1), 1)
    program.placement.get(state.tally)
    began = time.perf_counter()
    for start in range(1, steps + 1, shared.steps_per_call):
        count = min(shared.steps_per_call, steps + 1 - start)
        fed = shared.feed(batches, start, count)
        program.placement.get(state.tally)
        state = program.advance(state, knobs, fed, count)
    taken = int(program.placement.get(state.tally).step) - 1
    return (time.perf_counter() - began) / taken if taken else math.nan


def step_seconds(subjects: Sequence[Subject], control: Control) -> list[float]:
    """Each subject's median over rounds in which all take turns, so that drift hits all alike."""

    def cycles(subject: Subject) -> Callable[[float], int]:
        program = subject[0]
        period = program.outline.optimizer.period
        period *= math.ceil(_USUAL_PERIOD / period)
        longest = max(program.task.settings.steps - 1, 1)
        most = longest // period * period or longest
        return lambda wanted: min(max(round(wanted / period), 1) * period, most)

    lengths = [cycles(subject)(0) for subject in subjects]
    samples: list[list[float]] = [[] for _ in subjects]
    for _ in range(_ROUNDS):
        for index, subject in enumerate(subjects):
            steps, _, stop = subject[0].placement.agree(lengths[index], False, control.stopping)
            if stop:
                raise StoppedError
            seconds = _seconds_per_step(subject, steps)
            samples[index].append(seconds)
            if math.isfinite(seconds):
                lengths[index] = cycles(subject)(_SECONDS_PER_ROUND / seconds)
    return [statistics.median(values) for values in samples]
