"""The tests and estimates behind a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# scipy.stats would add most of a second to every command.
from scipy.special import gammaln, stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 10_000
# Differences that agree to this share of the values differ by rounding alone.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Difference:
    """A rival's mean minus the baseline's. Without variance there is no interval and no p."""

    delta: float
    paired: bool
    interval: tuple[float, float] | None = None
    p: float | None = None
    spread: float | None = None  # the standard deviation of one rival-minus-baseline pair
    error: float = 0.0  # the standard error of `delta`
    freedom: float = 0.0

    @property
    def test(self) -> str | None:
        """The name of the test that gave `p`."""
        if self.p is None:
            return None
        if self.paired:
            return "paired"
        return "welch"

    def p_beyond(self, margin: float = 0.0) -> float:
        """The p value when an uncertainty of `margin` is added to the interval in quadrature."""
        if self.p is None:
            return 1.0
        return float(2 * stdtr(self.freedom, -beyond(self.delta, margin) / self.error))


def beyond(delta: float, margin: float) -> float:
    """√(delta² − margin²), or 0 for a gap within the margin."""
    return math.sqrt(max(abs(delta) - margin, 0)) * math.sqrt(abs(delta) + margin)


def difference(
    rival: ArrayLike, baseline: ArrayLike, paired: bool, resolution: float = 0.0
) -> Difference:
    """The paired t test or Welch's, two-sided, with a 95 % interval.

    Values that were rounded to a `resolution` are taken to vary at least as that makes them.
    """
    a = np.asarray(rival, float)
    b = np.asarray(baseline, float)
    # In units of the largest value, so that squaring a huge but finite loss cannot overflow.
    unit = float(max(np.abs(a).max(), np.abs(b).max())) or 1.0
    delta = float(a.mean() - b.mean())
    if min(len(a), len(b)) < 2:
        return Difference(delta, paired)
    a = a / unit
    b = b / unit
    rounding_variance = (resolution / unit) ** 2 / 12  # of one value
    if paired:
        variances = np.maximum([(a - b).var(ddof=1)], 2 * rounding_variance)
        counts = np.array([len(a)])
    else:
        variances = np.maximum([a.var(ddof=1), b.var(ddof=1)], rounding_variance)
        counts = np.array([len(a), len(b)])
    spread = math.sqrt(variances.sum())
    if spread <= _ROUNDING:
        return Difference(delta, paired)
    shares = variances / counts
    freedom = shares.sum() ** 2 / (shares**2 / (counts - 1)).sum()
    error = math.sqrt(shares.sum()) * unit
    half = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    p = float(2 * stdtr(freedom, -abs(delta) / error))
    return Difference(delta, paired, (delta - half, delta + half), p, spread * unit, error, freedom)


def mean_and_sd(values: ArrayLike) -> tuple[float | None, float | None]:
    """The mean and the standard deviation (divisor n − 1), or None where there are too few."""
    array = np.asarray(values, float)
    if len(array) == 0:
        return None, None
    if len(array) == 1:
        return float(array[0]), None
    if array.min() == array.max():
        return float(array[0]), 0.0
    unit = float(np.abs(array).max())
    return float(array.mean()), float((array / unit).std(ddof=1)) * unit


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, in the order given."""
    adjusted = [0.0] * len(p_values)
    floor = 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = floor
    return adjusted


def simes(p_values: Sequence[float]) -> float:
    """The p of the claim that any of them is real. It holds where tests share seeds, too."""
    return min(len(p_values) * p / rank for rank, p in enumerate(sorted(p_values), 1))


def seeds_needed(delta: float, spread: float, comparisons: int, have: int) -> int | None:
    """The seeds that would show a true gap of `delta` four times in five, if there are so many."""
    counts = np.unique(np.geomspace(have + 1, max(MOST_SEEDS, have + 1), 600).round())
    quantiles = stdtrit(counts - 1, 1 - ALPHA / comparisons / 2) + stdtrit(counts - 1, POWER)
    enough = quantiles <= abs(delta) / spread * np.sqrt(counts)
    if enough.any():
        return int(counts[enough.argmax()])
    return None


def expected_best(worst_to_best: ArrayLike, n: int) -> float:
    """The unbiased estimate of the best of n draws: Σ yᵢ·C(i−1, n−1) / C(N, n)."""
    scores = np.asarray(worst_to_best, float)
    ranks = np.arange(n, len(scores) + 1)
    log_weights = gammaln(ranks) - gammaln(ranks - n + 1)
    weights = np.exp(log_weights - log_weights.max())
    return float(weights @ scores[n - 1 :] / weights.sum())
