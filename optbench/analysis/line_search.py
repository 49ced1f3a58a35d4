"""The best value of the one parameter in which a fitted law is not linear."""

from collections.abc import Callable

import numpy as np

from optbench.analysis.resampling import Array

_ROUNDS, _POINTS = 10, 17


def least_misfit(
    misfit: Callable[[Array], Array], ends: tuple[float, float], shape: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """For fits of this `shape`, the best value between the ends, with its two last neighbours.

    `misfit` is given a row of values for each fit. SciPy would take thousands of resampled fits
    one at a time.
    """
    low, high = (np.full(shape, end) for end in ends)
    for _ in range(_ROUNDS):
        tried = np.linspace(low, high, _POINTS, axis=-1)
        places = np.clip(misfit(tried).argmin(-1)[..., None] + [-1, 0, 1], 0, _POINTS - 1)
        low, best, high = np.moveaxis(np.take_along_axis(tried, places, -1), -1, 0)
    return low, best, high
