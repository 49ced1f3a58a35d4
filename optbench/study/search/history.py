"""The trials of one adaptive search so far, and their results."""

import math
from collections.abc import Iterable

from optbench.study.search.trials import Loss, Point, Trial


class WaitingError(Exception):
    """A round's results are not all there."""


class CappedError(Exception):
    """The cap cut a round short."""


class History:
    def __init__(self, cap: int, loss: Loss) -> None:
        self.cap = cap
        self.trials: list[Trial] = []
        self.losses: list[float] = []
        self.untrained: float | None = None  # the result at the lowest rate, once that is known
        self._loss = loss

    def try_points(self, points: Iterable[Point], own_seeds: bool = False) -> list[float]:
        """Add one round of trials, and return the result at each point.

        Scans share a seed, so that they see the smallest slope. A point that was tried before is
        then not tried again.
        """
        numbers = [self._add(point, own_seeds) for point in points]
        for trial in self.trials[len(self.losses) :]:
            loss = self._loss(trial)
            if loss is None:
                raise WaitingError
            self.losses.append(loss)
        results = []
        for number in numbers:
            if number is None:
                raise CappedError
            results.append(self.losses[number])
        return results

    def _add(self, point: Point, own_seed: bool) -> int | None:
        """The number of the point's trial, or None if the cap leaves no room for it."""
        if not own_seed:
            for trial in self.trials:
                if trial.point == point:
                    return trial.number
        number = len(self.trials)
        if number == self.cap:
            return None
        self.trials.append(Trial(number, point, own_seed))
        return number

    @property
    def best_trial(self) -> Trial | None:
        """The earliest trial with the lowest loss, or None if none gave a result."""
        least = min(self.losses)
        if least == math.inf:
            return None
        return self.trials[self.losses.index(least)]

    @property
    def gain(self) -> float:
        """What training gains, as far as the trials show."""
        least = min(self.losses)
        if self.untrained is not None and least < self.untrained < math.inf:
            return self.untrained - least
        return abs(least) or 1.0
