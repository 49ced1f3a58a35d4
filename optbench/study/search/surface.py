"""A Gaussian process through a search's trials, which sees through the noise of their seeds.

It is written out here because stored trials are reused only while the same results lead to the
same choices. So nothing is left to an optimizer whose steps could change with a library's version:
every choice is the best of a fixed, finite set.
"""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

# Normal priors, as (mean, standard deviation). All but the tilt's are of a logarithm.
_FIRST_LENGTH = math.log(0.9), 0.45
_OTHER_LENGTHS = math.log(1.25), 0.45
_TILT = 0.0, 0.5
_SIGNAL = math.log(1.2), 0.5
_NOISE = math.log(0.15), 0.8


class Surface:
    """The loss as a smooth function of positions, the first of which is usually the rate's.

    The best rate moves with other settings, as SGD's does with its momentum. A tilt for each of
    those lets the surface have such a slanting valley, which coordinate descent cannot follow.
    """

    def __init__(self, positions: Array, losses: Array) -> None:
        self._positions = positions
        self._size = positions.shape[1]
        # The logarithm keeps bad trials, which vary the most, from deciding the fit.
        excess = losses - losses.min()
        self._knee = float(np.median(excess)) or float(excess.max()) or 1.0
        warped = np.log1p(excess / self._knee)
        # Where nothing was tried, results are expected to be poor.
        self._level = float(np.quantile(warped, 0.9))
        self._scale = float(warped.std()) or 1.0
        self._heights = (warped - self._level) / self._scale
        self._fit()
        self._inverse = np.linalg.inv(self._factor())
        self._weights = self._inverse.T @ self._inverse @ self._heights

    def _fit(self) -> None:
        """Climb to the likeliest lengths, tilts, signal and noise, one of them at a time."""
        others = self._size - 1
        priors = [_FIRST_LENGTH, *[_OTHER_LENGTHS] * others, *[_TILT] * others, _SIGNAL, _NOISE]
        means, deviations = np.transpose(priors)

        def surprise(scores: Array) -> float:
            """Set the parameters to these standard scores, and say how unlikely that is."""
            values = means + deviations * scores
            self._lengths = np.exp(values[: self._size])
            self._tilts = values[self._size : -2]
            self._signal, self.noise = np.exp(values[-2:])
            # With the heights as one more row, the factor's last row holds them whitened.
            factor = self._factor(self._heights)
            whitened = factor[-1, :-1]
            fit = whitened @ whitened + scores @ scores
            return float(fit / 2 + np.log(np.diag(factor)[:-1]).sum())

        scores = np.zeros(len(priors))
        least = surprise(scores)
        for stride in (1, 0.5, 0.25):
            for step in stride * np.kron(np.eye(len(priors)), [[1], [-1]]):
                while abs(scores + step).max() <= 5:
                    found = surprise(scores + step)
                    if not found < least - 1e-6:
                        break
                    scores = scores + step
                    least = found
        surprise(scores)

    def _factor(self, border: Array | None = None) -> Array:
        """The Cholesky factor of the trials' covariance, with `border` as one more row."""
        matrix = self._kernel(self._positions, self._positions)
        matrix += self.noise**2 * np.eye(len(matrix))
        if border is not None:
            matrix = np.block([[matrix, border[:, None]], [border, 1e12]])
        return np.linalg.cholesky(matrix)

    def _kernel(self, first: Array, second: Array) -> Array:
        """Matérn's, with the smoothness 5/2."""
        a = self._straightened(first)
        b = self._straightened(second)
        squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
        distances = np.sqrt(5 * np.maximum(squares, 0))
        return self._signal**2 * (1 + distances + distances**2 / 3) * np.exp(-distances)

    def _straightened(self, points: Array) -> Array:
        points = points - self._positions[0]
        points[:, 0] += points[:, 1:] @ self._tilts
        return points / self._lengths

    def displacements(self, lengths: Array) -> Array:
        """Moves that are given in the surface's own lengths, as changes of position."""
        moves = lengths * self._lengths
        moves[:, 0] -= moves[:, 1:] @ self._tilts
        return moves

    def mean(self, points: Array) -> Array:
        """The expected heights. Like `noise` and `covariance`, they are not in the loss's unit."""
        return self._kernel(points, self._positions) @ self._weights

    def covariance(self, points: Array) -> Array:
        explained = self._inverse @ self._kernel(self._positions, points)
        return self._kernel(points, points) - explained.T @ explained

    def slope(self, height: float) -> float:
        """The change in the loss for a change of 1 in height, at that height."""
        return self._knee * self._scale * math.exp(height * self._scale + self._level)
