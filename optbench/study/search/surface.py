"""A Gaussian process through a search's trials, which sees through the noise of their seeds.

It expects a bowl, of about the shape that priors.py describes. So three rates can already show
where the best one lies, and one trial can tell about every setting at once.

It is written out here because stored trials are reused only while the same results lead to the
same choices. So nothing is left to an optimizer whose steps could change with a library's version:
every choice is the best of a fixed, finite set.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from optbench.study.search.priors import Prior

Array = NDArray[np.floating]

# Heights are in the unit that a decade of rate usually costs.
_NOISE = 0.025
_BUMPS = 0.05
_BUMP_LENGTH = 0.3  # for one setting; trials lie farther apart where there are more
# A rate that is too high costs more than one that is as much too low: the curvature of the bowl
# grows by a factor of e in this many decades.
_STEEPENING = 0.67
_STEEPEST = 3  # such factors, beyond which the bowl's side is straight
# The standard deviations of the bowl's curvature along each axis, and between any two.
_CURVATURE_DOUBT = 0.35
_TWIST_DOUBT = 0.15
_LEVEL_VARIANCE = 100
_CHOICE_VARIANCE = 0.25
# The standard deviations of the fitted parameters. All but the tilt's are of a logarithm.
_WEIGHT_DOUBT = 0.35
_TILT_DOUBT = 0.15
_BUMPS_DOUBT = 0.6
_NOISE_DOUBT = 0.8
# A bowl fits only near its bottom, so a trial is less exact by these shares of the bowl's height
# where it lies, and of its own result if that is far worse than most.
_MISFIT = 0.05
_OUTLIER_MISFIT = 0.25


class Surface:
    """The loss as a smooth function of positions, the first of which is usually the rate's.

    Its height is about the squared distance from an unknown lowest point, plus smooth bumps. The
    best rate moves with other settings, as SGD's does with its momentum. A tilt for each of those
    lets the bowl have such a slanting valley.

    Attributes:
        measured: Each trial's own result, as a height.
        weights: For each axis, how much a distance along it matters.
        tilts: For each axis but the first, how far the valley moves along the first.
        noise: The standard deviation between seeds, as a height.
        unordered: The axes that are grids of names.
    """

    def __init__(
        self, positions: Array, losses: Array, priors: tuple[Prior, ...], first_is_rate: bool
    ) -> None:
        self._positions = positions
        self._first_is_rate = first_is_rate
        columns = np.array(priors, float).T
        self._middle, self._doubts, self._usual_weights, self._usual_tilts, unordered = columns
        self.unordered = np.flatnonzero(unordered)
        # The logarithm keeps bad trials, which vary the most, from deciding the fit.
        excess = losses - losses.min()
        self._knee = 3 * (float(np.quantile(excess, 0.4)) or float(excess.max()) or 1.0)
        self._warped = np.log1p(excess / self._knee)
        best_quarter = np.argsort(losses, kind="stable")[: len(losses) // 4 + 1]
        self._centre = positions[best_quarter].mean(0)

        self._fit()
        self._inverse = np.linalg.inv(self._factor)
        self.measured = self._scale * self._warped
        unexplained = self.measured - self._bowl(positions)
        self._coefficients = self._inverse.T @ self._inverse @ unexplained

    def _fit(self) -> None:
        """Climb to the likeliest weights, tilts, bumps and noise, one of them at a time."""
        count = 2 * len(self._middle) + 1
        scores = np.zeros(count)
        least = self._surprise(scores)
        for stride in (1, 0.5, 0.25):
            for step in stride * np.kron(np.eye(count), [[1], [-1]]):
                while abs(scores + step).max() <= 5:
                    found = self._surprise(scores + step)
                    if not found < least - 1e-6:
                        break
                    scores = scores + step
                    least = found
        self._surprise(scores)

    def _surprise(self, scores: Array) -> float:
        """Set the parameters to these standard scores, and say how unlikely that is."""
        size = len(self._middle)
        self.weights = self._usual_weights * np.exp(_WEIGHT_DOUBT * scores[:size])
        self.tilts = self._usual_tilts[1:] + _TILT_DOUBT * scores[size:-2]
        self._bumps = _BUMPS * math.exp(_BUMPS_DOUBT * scores[-2])
        self.noise = _NOISE * math.exp(_NOISE_DOUBT * scores[-1])

        positions = self._positions
        outlying = np.maximum(self._warped - math.log(2), 0)
        variances = self.trial_variance(positions, self._centre) + (_OUTLIER_MISFIT * outlying) ** 2
        self._factor = np.linalg.cholesky(self._kernel(positions, positions) + np.diag(variances))
        columns = np.transpose([self._warped, self._bowl(positions)])
        warped, bowl = solve_triangular(self._factor, columns, lower=True, check_finite=False).T

        # The likeliest height of one unit of the warped loss solves a quadratic equation.
        squares = warped @ warped + 1e-12
        overlap = warped @ bowl
        freedom = max(len(warped) - 1, 1)
        self._scale = (overlap + math.sqrt(overlap**2 + 4 * freedom * squares)) / (2 * squares)
        errors = self._scale * warped - bowl
        fit = (errors @ errors + scores @ scores) / 2 - freedom * math.log(self._scale)
        return float(fit + np.log(np.diag(self._factor)).sum())

    def _straightened(self, points: Array, origin: Array) -> Array:
        """The points in coordinates in which the bowl is round."""
        points = points - origin
        points[:, 0] += points[:, 1:] @ self.tilts
        return points * self.weights

    def _rise(self, points: Array, bottom: Array) -> Array:
        """The heights of a bowl that has its lowest point at `bottom`."""
        return (self._straightened(points, bottom) ** 2).sum(1)

    def _bowl(self, points: Array) -> Array:
        """The heights that are expected before any trial, which are steeper at high rates."""
        heights = self._rise(points, self._middle)
        if not self._first_is_rate:
            return heights
        rates = self._straightened(points, self._centre)[:, 0] / _STEEPENING
        curved = np.minimum(rates, _STEEPEST)
        exponential = np.exp(curved) * (1 + rates - curved)
        # Near the best trials this is a parabola, which the round bowl has already.
        lopsided = 2 * (exponential - 1 - rates) - rates**2
        return heights + _STEEPENING**2 * lopsided

    def _kernel(self, first: Array, second: Array) -> Array:
        """An unknown level, slope and curvature, and bumps of Matérn's smoothness 5/2."""
        a = self._straightened(first, self._middle)
        b = self._straightened(second, self._middle)
        slopes = 2 * self._doubts * self.weights  # a slope moves the bowl
        covariance = _LEVEL_VARIANCE + (a * slopes**2) @ b.T

        a = self._straightened(first, self._centre)
        b = self._straightened(second, self._centre)
        products = a @ b.T
        covariance += _CURVATURE_DOUBT**2 * (a**2 @ (b**2).T) + (_TWIST_DOUBT * products) ** 2

        squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * products
        bump_length = _BUMP_LENGTH * math.cbrt(len(self._middle))
        distances = np.sqrt(5 * np.maximum(squares, 0)) / bump_length
        covariance += self._bumps**2 * (1 + distances + distances**2 / 3) * np.exp(-distances)
        for axis in self.unordered:  # each choice has a level of its own
            covariance += _CHOICE_VARIANCE * (first[:, axis, None] == second[:, axis])
        return covariance

    def mean(self, points: Array) -> Array:
        """The expected heights. Like `noise` and `covariance`, they are not in the loss's unit."""
        learned = self._kernel(points, self._positions) @ self._coefficients
        return self._bowl(points) + learned

    def covariance(self, points: Array) -> Array:
        explained = self._inverse @ self._kernel(self._positions, points)
        return self._kernel(points, points) - explained.T @ explained

    def trial_variance(self, points: Array, bottom: Array) -> Array:
        """How far a trial at each point may lie off the surface."""
        return self.noise**2 + (_MISFIT * self._rise(points, bottom)) ** 2

    def slope(self, height: float) -> float:
        """The change in the loss for a change of 1 in height, at that height."""
        warped = min(max(height / self._scale, 0), self._warped.max())
        return float(self._knee / self._scale * math.exp(warped))
