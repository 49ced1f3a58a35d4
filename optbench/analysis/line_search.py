"""The best value of the one parameter in which a fitted law is not linear."""

from collections.abc import Callable

import numpy as np

from optbench.analysis.resampling import Array

_ROUNDS = 10
_POINTS = 17  # tried in each round, between the neighbours of the last round's best


def least_misfit(
    misfit: Callable[[Array], Array], ends: tuple[float, float], shape: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """For fits of this `shape`, the best value between the ends, with its two last neighbours.

    `misfit` is given a row of values for each fit. SciPy would take thousands of resampled fits
    one at a time.
    """
    low = np.full(shape, ends[0])
    high = np.full(shape, ends[1])
    for _ in range(_ROUNDS):
        tried = np.linspace(low, high, _POINTS, axis=-1)
        best_place = misfit(tried).argmin(-1)
        places = np.clip(best_place[..., None] + [-1, 0, 1], 0, _POINTS - 1)
        low, best, high = np.moveaxis(np.take_along_axis(tried, places, -1), -1, 0)
    return low, best, high
