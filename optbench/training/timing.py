"""The cost of a step, measured alone and in the same way for every optimizer."""

import logging
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from optbench.training.job import Control, StoppedError
from optbench.training.program import Knobs, Program

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 15
_SECONDS_PER_ROUND = 0.1
_GOOD_ERROR, _BAD_ERROR = 0.02, 0.07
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


def step_seconds(subjects: Sequence[Subject], control: Control) -> list[float]:
    """Each subject's cost, from rounds in which all take turns until the ratios are known."""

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
        costs, error = _estimate(samples)
        # A lone optimizer is compared with nothing, and is not worth the wait.
        enough = done >= (_FEWEST_ROUNDS if len(subjects) > 1 else 3) and error <= _GOOD_ERROR
        if subjects[0][0].placement.agree(0, enough, False)[1]:
            break
    if error > _BAD_ERROR:
        logging.getLogger("optbench").warning(
            "the machine was too busy to time steps well; to measure them again, delete the "
            "study's runs/costs.json and repeat the command"
        )
    return costs
