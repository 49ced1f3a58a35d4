"""Searches by other libraries, from the start that optbench's own search had."""

import contextlib
import json
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.tuning.problem import Problem
from optbench.study.search.axes import Axis
from optbench.study.search.trials import Point

_FIRST_SEED = 10_000


class Peer:
    """One of the libraries in peer.py, in the Python that has it."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def search(self, problem: Problem, start: Point, number: int, trials: int) -> list[Point]:
        """The point that it holds to be the best after each of so many trials."""
        axes = sorted(problem.axes, key=lambda axis: axis.key != "learning_rate")
        ranges = [_range(axis, start) for axis in axes]

        def point_at(shares: list[float]) -> Point:
            point: Point = {}
            for axis, (low, high), share in zip(axes, ranges, shares, strict=True):
                point[axis.key] = axis.value(low + share * (high - low), point)
            return point

        first = []
        for axis, (low, high) in zip(axes, ranges, strict=True):
            first.append((axis.position(start) - low) / (high - low))
        shares, _ = self._ask({"start": first, "seed": number})
        bests = []
        losses: list[float] = []
        for trial in range(trials):
            (loss,) = problem.losses(point_at(shares), [_FIRST_SEED + 1000 * number + trial])
            # A wild loss would flatten all else in the model of a library that does not warp it.
            ceiling = 2 * abs(min(losses, default=math.inf))
            losses.append(min(loss, ceiling, 1e3))
            shares, best = self._ask(losses[-1])
            bests.append(point_at(best))
        return bests

    def _ask(self, message: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(message), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@contextlib.contextmanager
def started(name: str, python: str) -> Iterator[Peer]:
    command = [python, "-P", str(Path(__file__).with_name("peer.py")), name]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        yield Peer(process)


def _range(axis: Axis, start: Point) -> tuple[float, float]:
    """Four decades of rate, and two of each other setting, on optbench's own scales."""
    here = axis.position(start)
    lowest, highest = axis.span
    if axis.scale == "decay":
        return min(lowest, here), 1.4  # up to a hundred times the reciprocal of rate × steps
    reach = 1
    if axis.key == "learning_rate":
        reach = 2
    return max(here - reach, lowest), min(here + reach, highest)
