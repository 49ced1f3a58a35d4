"""The points that tuning tries: a whole grid, or a prefix of one quasi-random sequence.

The sequence is Halton's with scrambled digits. It is written out here, with a hash for its
randomness, because stored trials are reused only while their values never change, and SciPy
does not promise the same points from one release to the next.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from optbench.recipe.spaces import Space
from optbench.study.search.trials import OutcomeOf, Point, SearchResult, Trial

_DIGITS = 20


def _is_grid(space: Mapping[str, Space]) -> bool:
    return all(dimension.kind == "grid" for dimension in space.values())


def count_trials(space: Mapping[str, Space], trials: int) -> int:
    """All points of a grid, or else the number that was asked for."""
    if not space:
        return 0
    if _is_grid(space):
        return math.prod(len(grid.values) for grid in space.values())
    return trials


def _primes() -> Iterator[int]:
    for number in itertools.count(2):
        if all(number % divisor for divisor in range(2, math.isqrt(number) + 1)):
            yield number


@cache
def _permutation(base: int, place: int, seed: str) -> list[int]:
    """The digits of a base, shuffled by a hash."""

    def digest(digit: int) -> bytes:
        return hashlib.sha256(f"{seed}/{base}/{place}/{digit}".encode()).digest()

    return sorted(range(base), key=digest)


def _halton(index: int, base: int, seed: str) -> float:
    """The sequence's value in [0, 1): the scrambled digits of `index`, mirrored at the point."""
    fraction = 0.0
    for place in range(_DIGITS):
        index, digit = divmod(index, base)
        fraction += _permutation(base, place, seed)[digit] / base ** (place + 1)
    return min(fraction, 1 - 1e-12)


def trial_points(space: Mapping[str, Space], trials: int, seed: str) -> list[Point]:
    """The same points whatever the order of the keys, and more of them for more trials."""
    if not space:
        return []
    # The rate matters most, so it takes base 2, whose first points are spread the most evenly.
    keys = sorted(space, key=lambda key: (key != "learning_rate", key))
    if _is_grid(space):
        points = itertools.product(*(space[key].values for key in keys))
        return [dict(zip(keys, point, strict=True)) for point in points]
    bases = dict(zip(keys, _primes(), strict=False))
    return [
        {key: space[key].at(_halton(trial, bases[key], seed)) for key in keys}
        for trial in range(trials)
    ]


def search(points: Sequence[Point], outcome_of: OutcomeOf) -> SearchResult:
    """All trials are known at once. The best wins, and the earliest among equals."""
    trials = [Trial(number, point) for number, point in enumerate(points)]
    losses = [outcome.loss for outcome in map(outcome_of, trials) if outcome is not None]
    if len(losses) < len(trials) or min(losses) == math.inf:
        return SearchResult(trials, len(trials))
    return SearchResult(trials, len(trials), trials[losses.index(min(losses))])
