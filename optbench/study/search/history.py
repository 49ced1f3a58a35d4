"""The trials of one adaptive search so far, and their results."""

import math
from collections.abc import Iterable

import numpy as np

from optbench.store.spec import EarlyStop
from optbench.study.search.trials import Outcome, OutcomeOf, Point, Trial

# A trial is hopeless if the good ones did better than it has in this share of its steps. A high
# rate lags until the schedule decays, so a milder rule would favour low rates.
HOPELESS_LAG = 0.25
_FIRST_STOP = 0.2  # of a run
# Training has begun to work once it takes this share off the untrained result.
_TRAINED = 0.1


class WaitingError(Exception):
    """A round's results are not all there."""


class CappedError(Exception):
    """The cap cut a round short."""


class History:
    def __init__(self, cap: int, outcome_of: OutcomeOf) -> None:
        self.cap = cap
        self.trials: list[Trial] = []
        self.outcomes: list[Outcome] = []
        # The loss of each trial that tried its settings, and did not only measure its updates.
        self.losses: dict[int, float] = {}
        self._outcome_of = outcome_of

    def try_points(self, points: Iterable[Point], own_seeds: bool = False) -> list[float]:
        """Add one round of trials, and return the result at each point.

        Trials that share a seed see the smallest slope. A point that was tried before is then not
        tried again. Those with their own seeds are stopped if they are hopeless.
        """
        stop = None
        if own_seeds:
            stop = self._stop_if_hopeless()
        numbers = [self._add(point, own_seeds, stop) for point in points]
        self._wait()
        results = []
        for number in numbers:
            if number is None:
                raise CappedError
            self.losses[number] = self.outcomes[number].loss
            results.append(self.losses[number])
        return results

    def try_sized(self, point: Point, lowest: float, highest: float) -> Outcome:
        """Add a trial that goes on only if the size of its first updates lies between these."""
        number = len(self.trials)
        self._add(point, True, EarlyStop(update_sizes=(lowest, highest)))
        self._wait()
        outcome = self.outcomes[number]
        # A stored trial may have been stopped, or not, by other limits than these.
        fits = outcome.update_size is None or lowest <= outcome.update_size <= highest
        if fits and not outcome.stopped:
            self.losses[number] = outcome.loss
        return outcome

    def _add(self, point: Point, own_seed: bool, stop: EarlyStop | None) -> int | None:
        """The number of the point's trial, or None if the cap leaves no room for it."""
        if not own_seed:
            for trial in self.trials:
                is_measurement = (
                    trial.number < len(self.outcomes) and trial.number not in self.losses
                )
                if trial.point == point and not is_measurement:
                    return trial.number
        number = len(self.trials)
        if number == self.cap:
            return None
        self.trials.append(Trial(number, point, own_seed, stop))
        return number

    def _wait(self) -> None:
        for trial in self.trials[len(self.outcomes) :]:
            outcome = self._outcome_of(trial)
            if outcome is None:
                raise WaitingError
            self.outcomes.append(outcome)

    def _stop_if_hopeless(self) -> EarlyStop | None:
        """Limits from the curves of the better half of the trials that ran to the end."""
        whole = [self.outcomes[number] for number in self.losses]
        whole = [outcome for outcome in whole if outcome.is_whole and len(outcome.curve) > 2]
        if len(whole) < 2:
            return None
        whole.sort(key=lambda outcome: outcome.loss)
        good = [np.array(outcome.curve) for outcome in whole[: (len(whole) + 1) // 2]]
        steps = max(good, key=len)[:, 0]
        limits = []
        for step in steps[(steps >= _FIRST_STOP * steps[-1]) & (steps < steps[-1])]:
            worst = max(_worst_from(curve, HOPELESS_LAG * step) for curve in good)
            limits.append((int(step), worst))
        return EarlyStop(limits=tuple(limits))

    @property
    def room(self) -> int:
        """How many more trials the cap allows."""
        return self.cap - len(self.trials)

    @property
    def best_trial(self) -> Trial | None:
        """The earliest whole trial with the lowest loss, or None if none gave a result."""
        whole = [number for number, outcome in enumerate(self.outcomes) if outcome.is_whole]
        if not whole:
            return None
        return self.trials[min(whole, key=lambda number: self.outcomes[number].loss)]

    @property
    def least(self) -> float:
        return min(self.losses.values(), default=math.inf)

    @property
    def untrained(self) -> float | None:
        """The result before the first step, if the trials report one."""
        for outcome in self.outcomes:
            if outcome.curve and outcome.curve[0][0] == 0:
                return outcome.curve[0][1]
        return None

    @property
    def gain(self) -> float:
        """What training gains, as far as the trials show."""
        untrained = self.untrained
        if untrained is not None and self.least < untrained:
            return untrained - self.least
        return abs(self.least) or 1.0

    @property
    def has_trained(self) -> bool:
        """Whether a trial is known to have ended clearly better than it began."""
        untrained = self.untrained
        return untrained is not None and self.least < untrained - _TRAINED * abs(untrained)


def _worst_from(curve: np.ndarray, step: float) -> float:
    """A curve's worst result from a step on. One that overfits ends worse than it was."""
    steps, results = curve.T
    return float(max([np.interp(step, steps, results), *results[steps >= step]]))
