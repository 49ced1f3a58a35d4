"""The cost of a step, measured alone and in the same way for every optimizer."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from optbench.training.job import Control, StoppedError
from optbench.training.program import Knobs, Program

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 12
_SECONDS_PER_ROUND = 0.1
_AGREEMENT = 1.1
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


def _steady(samples: list[float]) -> bool:
    fastest, _, third = sorted(samples)[:3]
    return not third > _AGREEMENT * fastest  # NaN, from a run that diverges at once, counts too


def step_seconds(subjects: Sequence[Subject], control: Control) -> list[float]:
    """Each subject's fastest round, since other work on the machine only ever adds time.

    All take turns, so that drift hits all alike, until each has three rounds that agree.
    """

    def cycles(subject: Subject) -> Callable[[float], int]:
        program = subject[0]
        period = program.outline.optimizer.period
        period *= math.ceil(_USUAL_PERIOD / period)
        longest = max(program.task.settings.steps - 1, 1)
        most = longest // period * period or longest
        return lambda wanted: min(max(round(wanted / period), 1) * period, most)

    lengths = [cycles(subject)(0) for subject in subjects]
    samples: list[list[float]] = [[] for _ in subjects]
    for done in range(1, _MOST_ROUNDS + 1):
        for index, subject in enumerate(subjects):
            steps, _, stop = subject[0].placement.agree(lengths[index], False, control.stopping)
            if stop:
                raise StoppedError
            seconds = _seconds_per_step(subject, steps)
            samples[index].append(seconds)
            if math.isfinite(seconds):
                lengths[index] = cycles(subject)(_SECONDS_PER_ROUND / seconds)
        # A lone optimizer is compared with nothing, and is not worth the wait.
        settled = done >= _FEWEST_ROUNDS and (len(subjects) == 1 or all(map(_steady, samples)))
        if subjects[0][0].placement.agree(0, settled, False)[1]:
            break
    else:
        logging.getLogger("optbench").warning(
            "the machine was too busy to time steps well; to measure them again, delete the "
            "study's runs/costs.json and repeat the command"
        )
    return [min(values) for values in samples]
