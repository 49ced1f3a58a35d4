"""Intervals for fitted laws, from resampled seeds."""

import math
import zlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from optbench.analysis.statistics import ALPHA

Array = NDArray[np.float64]
Interval = tuple[float | None, float | None]
RESAMPLES = 2000


def resampled_means(sample: pd.Series) -> Array:
    """Draws of a sample's mean. Samples with the same seeds get the same draws, and stay paired."""
    values = sample.to_numpy(float)
    n = len(values)
    if n < 2:
        return np.full(RESAMPLES, values[0])
    entropy = [len(str(sample.index.name))]
    for seed in sample.index:
        if isinstance(seed, str):
            entropy.append(zlib.crc32(seed.encode()))
        else:
            entropy.append(int(seed) % 2**32)
    random = np.random.default_rng(entropy)
    means = values[random.integers(n, size=(RESAMPLES, n))].mean(-1)
    # A plain bootstrap of a few seeds is too narrow: stretch it to the width of a t interval.
    stretch = math.sqrt(n / (n - 1)) * stdtrit(n - 1, 1 - ALPHA / 2) / ndtri(1 - ALPHA / 2)
    return values.mean() + (means - values.mean()) * stretch


def interval(draws: Array, alpha: float = ALPHA) -> Interval | None:
    """What covers all but `alpha` of each row of positive draws.

    A draw with no fit counts against both ends; an open end is None.
    """
    unfit = np.isnan(draws)
    low = np.quantile(np.where(unfit, 0, draws), alpha / 2, -1, method="lower").min()
    high = np.quantile(np.where(unfit, np.inf, draws), 1 - alpha / 2, -1, method="higher").max()
    if np.isclose(low, high, rtol=1e-6):
        return None
    low_end = None
    if 0 < low < np.inf:
        low_end = float(low)
    high_end = None
    if high < np.inf:
        high_end = float(high)
    return low_end, high_end
