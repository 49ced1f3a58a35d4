"""What the trials so far say: which is best, how much is left to gain, and what to try next."""

from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from optbench.study.search.surface import Array, Surface

Position = tuple[float, ...]

ROUND = 4  # trials
# Distances in positions. The winner keeps the first from any trial that blew up. Trials may go
# closer, so that they find out where the cliff is.
CLIFF_MARGIN = 0.3
_TRIAL_MARGIN = 0.1
_CANDIDATES = 60
_DRAWS = 200
# The outcomes of a trial that are weighed, in standard deviations.
_OUTCOMES = [-2, *(NormalDist().inv_cdf((i + 0.5) / 10) for i in range(1, 9)), 2]


class Field(NamedTuple):
    """Where trials may go: between `lows` and `highs`, and on the rungs of an axis that has any."""

    lows: Position
    highs: Position
    rungs: tuple[Position, ...]

    def nearest(self, points: Array) -> Array:
        points = np.clip(points, self.lows, self.highs)
        for axis, rungs in enumerate(map(np.array, self.rungs)):
            if len(rungs):
                points[:, axis] = rungs[np.abs(points[:, axis, None] - rungs).argmin(1)]
        return points


class Advice(NamedTuple):
    best: int  # the index of the trial with the lowest expected loss
    left: float  # what the best possible settings are expected to gain over it
    noise: float  # the standard deviation between seeds there
    next: list[Position]


def _random(seed: int) -> np.random.RandomState:
    """Unlike NumPy's newer generators, this one is promised never to change its stream."""
    return np.random.RandomState(seed)


def spread_out(count: int, size: int, seed: int) -> Array:
    """Points in (-1, 1)ˢⁱᶻᵉ: of many Latin hypercubes, the one whose nearest pair is farthest."""
    random = _random(seed)
    cubes = np.array([[random.permutation(count) for _ in range(size)] for _ in range(100)])
    squares = ((cubes[..., None] - cubes[:, :, None]) ** 2).sum(1)
    nearest = squares[:, ~np.eye(count, dtype=bool)].min(1)
    return (2 * cubes[nearest.argmax()].T + 1) / count - 1


@lru_cache(maxsize=20_000)  # a search is replayed from its start after every round
def advise(
    tried: tuple[Position, ...],
    losses: tuple[float, ...],
    whole: tuple[bool, ...],
    blown: tuple[Position, ...],
    field: Field,
    seed: int,
) -> Advice:
    """Fit a surface through the `tried` positions, of which the `blown` ones lie on a cliff.

    Only a trial that is `whole`, having run to its end, can be the best.
    """
    positions = np.array(tried)
    random = _random(seed + len(tried))
    surface = Surface(positions, np.array(losses))

    def cliff_penalty(points: Array, margin: float) -> Array:
        """An addition to the heights that rules out the points near a cliff, unless all are."""
        apart = np.abs(points[:, None] - np.reshape(blown, (-1, points.shape[1]))).max(2)
        return 1e3 * (apart.min(1, initial=np.inf) < margin)

    def around(centres: Array, reach: float, count: int = _CANDIDATES) -> Array:
        """Random points near the centres, where trials may go."""
        moves = surface.displacements(reach * random.normal(size=(count, positions.shape[1])))
        return field.nearest(np.resize(centres, moves.shape) + moves)

    fitted = surface.mean(positions) + cliff_penalty(positions, CLIFF_MARGIN)
    leaders = np.argsort(np.where(whole, fitted, np.inf), kind="stable")
    best = positions[leaders[0]]
    lowest = best  # the surface's lowest point, sought ever more closely
    for reach in (0.3, 0.1, 0.05):
        points = np.vstack([lowest, around(lowest, reach, 200)])
        lowest = points[
            (surface.mean(points) + cliff_penalty(points, CLIFF_MARGIN)).round(9).argmin()
        ]
    scattered = [around(lowest, reach) for reach in (0.12, 0.25, 0.5)]
    points = np.vstack([best, lowest, *scattered, around(positions[leaders[:8]], 0.4)])
    height = surface.mean(points[:1])[0]
    covariance = surface.covariance(points)
    heights = surface.mean(points) + cliff_penalty(points, CLIFF_MARGIN)
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(len(points)))
    draws = heights[:, None] + root @ random.normal(size=(len(points), _DRAWS))
    chosen = _most_telling(heights, covariance, surface.noise, cliff_penalty(points, _TRIAL_MARGIN))
    return Advice(
        best=int(leaders[0]),
        left=float((draws[0] - draws.min(0)).mean()) * surface.slope(height),
        noise=surface.noise * surface.slope(height),
        next=[tuple(points[index].tolist()) for index in chosen],
    )


def _most_telling(heights: Array, covariance: Array, noise: float, penalty: Array) -> list[int]:
    """The lowest point, and then those that are expected to lower the surface's minimum the most.

    That is the knowledge gradient. Unlike expected improvement it also tries a valley's sides,
    which is where noisy trials tell the most about its middle.
    """
    chosen = [1]  # the first point is the best trial, and the second the lowest point
    while len(chosen) < ROUND:
        last = covariance[chosen[-1]]
        covariance = covariance - np.outer(last, last) / (last[chosen[-1]] + noise**2)
        variances = np.diag(covariance)
        shifts = covariance / np.sqrt(variances + noise**2)
        minima = np.mean([(heights[:, None] + z * shifts).min(0) for z in _OUTCOMES], 0)
        # Where no trial would change the minimum, rounding must not be what decides.
        chosen.append(int((minima + penalty - 1e-4 * variances).round(9).argmin()))
    return chosen
