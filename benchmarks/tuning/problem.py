"""What the measurement of a search needs from a real workload, or from a published surface."""

import abc
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from optbench.study.search.axes import Axis
from optbench.study.search.trials import Point


class Found(NamedTuple):
    """How one search ended."""

    winner: Point
    cost: float  # in whole runs
    converged: bool
    start: Point  # its first trial that was not stopped


class Problem(abc.ABC):
    axes: Sequence[Axis]
    known_best: Sequence[Point] = ()
    deviation: float | None = None  # between seeds, if it need not be measured

    @abc.abstractmethod
    def search(self, number: int, cap: int) -> Found:
        """Make one of optbench's searches. Another number gives other seeds."""

    @abc.abstractmethod
    def losses(self, point: Point, seeds: Iterable[int]) -> list[float]:
        """The final loss with each of these seeds, which no search of optbench's uses."""
