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
from optbench.study.search.trials import Loss, Point, SearchResult, Trial

_DIGITS = 20


def _is_grid(space: Mapping[str, Space]) -> bool:
    return all(dimension.kind == "grid" for dimension in space.values())


def count_trials(space: Mapping[str, Space], trials: int) -> int:
    if not space:
        return 0
    if _is_grid(space):
        return math.prod(len(d.values) for d in space.values())
    return trials


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))


@cache
def _permutation(base: int, place: int, seed: str) -> list[int]:
    return sorted(
        range(base), key=lambda d: hashlib.sha256(f"{seed}/{base}/{place}/{d}".encode()).digest()
    )


def _halton(index: int, base: int, seed: str) -> float:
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


def search(points: Sequence[Point], loss: Loss) -> SearchResult:
    """All trials are known at once. The best wins, and the earliest among equals."""
    trials = [Trial(number, point) for number, point in enumerate(points)]
    ended = [value for value in map(loss, trials) if value is not None]
    over = len(ended) == len(trials) and min(ended) < math.inf
    return SearchResult(trials, len(trials), trials[ended.index(min(ended))] if over else None)
