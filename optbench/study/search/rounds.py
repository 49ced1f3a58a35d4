"""What the trials so far say: which is best, how much is left to gain, and what to try next."""

from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from optbench.study.search.priors import Prior
from optbench.study.search.surface import Array, Surface

Position = tuple[float, ...]

ROUND = 4  # trials
# Distances in positions. The winner keeps the first from any trial that blew up. Trials may go
# closer, so that they find out where the cliff is.
CLIFF_MARGIN = 0.2
_TRIAL_MARGIN = 0.1
_LONGEST_MOVE = 0.35
# Distances in the bowl, where 1 matters as a decade of rate: of the points on a line through the
# lowest point, and of the candidates for the next trials.
_LINE = np.array([0.03, 0.07, 0.12, 0.2, 0.3, 0.45])
_NEAREST = 0.07
_FARTHEST = 0.48
_CANDIDATES = 40  # for each axis
_DRAWS = 200
# The outcomes of a trial that are weighed, in standard deviations.
_OUTCOMES = [-2, *(NormalDist().inv_cdf((i + 0.5) / 10) for i in range(1, 9)), 2]
_RULED_OUT = 1e3  # an addition to a height
_MOST_LUCK = 3  # the standard deviations by which a seed may have spoilt a trial


class Field(NamedTuple):
    """Where trials may go: between `lows` and `highs`, and on the rungs of an axis that has any."""

    lows: Position
    highs: Position
    rungs: tuple[Position, ...]
    blown: tuple[Position, ...]  # the trials that lie beyond a cliff
    first_is_rate: bool

    def nearest(self, points: Array) -> Array:
        points = np.clip(points, self.lows, self.highs)
        for axis, rungs in enumerate(map(np.array, self.rungs)):
            if len(rungs):
                points[:, axis] = rungs[np.abs(points[:, axis, None] - rungs).argmin(1)]
        return points

    def cliff_penalty(self, points: Array, margin: float) -> Array:
        """An addition to the heights that rules out the points near a cliff, unless all are."""
        offsets = points[:, None] - np.reshape(self.blown, (-1, points.shape[1]))
        if self.first_is_rate:  # a cliff goes on towards higher rates
            offsets[..., 0] = np.minimum(offsets[..., 0], 0)
        return _RULED_OUT * (np.abs(offsets).max(2).min(1, initial=np.inf) < margin)


class Advice(NamedTuple):
    """The three figures are in the unit of the loss."""

    best: int  # the index of the trial with the lowest expected loss
    behind: float  # how far that trial is expected to lie above the surface's lowest point
    unknown: float  # what the truly best settings are expected to gain over that point
    noise: float  # the standard deviation between seeds there
    lowest: Position
    next: list[Position]


@lru_cache(maxsize=20_000)  # a search is replayed from its start after every round
def advise(
    tried: tuple[Position, ...],
    losses: tuple[float, ...],
    whole: tuple[bool, ...],
    field: Field,
    priors: tuple[Prior, ...],
    seed: int,
) -> Advice:
    """Fit a surface through the `tried` positions. The best must be one that ran `whole`."""
    positions = np.array(tried)
    # Unlike NumPy's newer generators, this one is promised never to change its stream.
    random = np.random.RandomState(seed + len(tried))
    surface = Surface(positions, np.array(losses), priors, field.first_is_rate)
    valley = _Valley(surface, field)

    # The surface gives little weight to a very bad result, and may pass far beneath it.
    luckiest = surface.measured - _MOST_LUCK * surface.noise
    fitted = valley.heights(positions) + np.maximum(luckiest - surface.mean(positions), 0).round(9)
    best = int(np.where(whole, fitted, np.inf).argmin())
    lowest = valley.descend(positions[best])
    best_height, floor = valley.heights(np.array([positions[best], lowest]))
    behind = max(best_height - floor, 0)
    unknown = valley.unknown_gain(lowest, random)
    chosen = valley.most_telling(lowest, random, with_lowest=behind > unknown)

    slope = surface.slope(surface.mean(lowest[None])[0])
    return Advice(
        best=best,
        behind=float(behind * slope),
        unknown=unknown * slope,
        noise=surface.noise * slope,
        lowest=tuple(lowest.tolist()),
        next=[tuple(point.tolist()) for point in chosen],
    )


class _Valley:
    """A surface, as far as trials may go on it.

    Gains are summed over one line for each axis, through the lowest point. In a round bowl that is
    exact, and it needs far fewer points than a search of all directions would.
    """

    def __init__(self, surface: Surface, field: Field) -> None:
        self._surface = surface
        self._field = field
        self._size = len(field.lows)

    def heights(self, points: Array) -> Array:
        """Rounded, so that the last bit never decides between two points."""
        penalty = self._field.cliff_penalty(points, CLIFF_MARGIN)
        return (self._surface.mean(points) + penalty).round(9)

    def descend(self, start: Array) -> Array:
        lowest = start
        for axis in 3 * list(range(self._size)):
            line = self._line(lowest, axis)
            lowest = line[self.heights(line).argmin()]
        return lowest

    def unknown_gain(self, lowest: Array, random: np.random.RandomState) -> float:
        """How much lower the true surface is expected to go than it is at `lowest`."""
        lines = self._lines(lowest)
        root = np.linalg.cholesky(self._surface.covariance(lines) + 1e-8 * np.eye(len(lines)))
        draws = self.heights(lines)[:, None] + root @ random.normal(size=(len(lines), _DRAWS))
        by_line = draws.reshape(self._size, -1, _DRAWS)
        gains = by_line[:, 0] - by_line.min(1)
        return float(gains.mean(1).sum())

    def most_telling(
        self, lowest: Array, random: np.random.RandomState, with_lowest: bool
    ) -> list[Array]:
        """A round of the points that are expected to lower the surface's minimum the most.

        That is the knowledge gradient. Unlike expected improvement it tries a valley's sides,
        which is where noisy trials tell the most about its middle.
        """
        lines = self._lines(lowest)
        line_heights = self.heights(lines).reshape(self._size, -1, 1)
        directions = random.normal(size=(_CANDIDATES * self._size, self._size))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        distances = random.uniform(_NEAREST, _FARTHEST, (len(directions), 1))
        candidates = self._moved(lowest, directions * distances)
        for axis in self._surface.unordered:
            candidates[:, axis] = random.choice(self._field.rungs[axis], len(candidates))
        points = np.vstack([lines, candidates])
        penalty = self._field.cliff_penalty(points, _TRIAL_MARGIN)
        penalty[: len(lines)] = np.inf  # a trial on a line would tell about one setting only
        covariance = self._surface.covariance(points)
        noise = self._surface.trial_variance(points, lowest)

        chosen: list[int] = []
        while len(chosen) < min(ROUND, self._size + 1):
            variances = np.diag(covariance) + noise
            if with_lowest and not chosen:
                index = 0
            else:
                shifts = covariance[: len(lines)] / np.sqrt(variances)
                shifts = shifts.reshape(self._size, -1, len(points))
                minima = [(line_heights + z * shifts).min(1).sum(0) for z in _OUTCOMES]
                # Where no trial would change the minimum, rounding must not be what decides.
                reshaping = ((shifts - shifts[:, :1]) ** 2).sum((0, 1))
                index = int((np.mean(minima, 0) + penalty - 0.01 * reshaping).round(9).argmin())
            chosen.append(index)
            column = covariance[index]
            covariance = covariance - np.outer(column, column) / variances[index]
        return [points[index] for index in chosen]

    def _lines(self, centre: Array) -> Array:
        return np.vstack([self._line(centre, axis) for axis in range(self._size)])

    def _line(self, centre: Array, axis: int) -> Array:
        """The centre, and then points to both sides of it."""
        moves = np.zeros((2 * len(_LINE) + 1, self._size))
        if axis not in self._surface.unordered:
            moves[1:, axis] = np.concatenate([_LINE, -_LINE])
            return self._moved(centre, moves)
        line = centre + moves
        nearest_first = sorted(self._field.rungs[axis], key=lambda rung: abs(rung - centre[axis]))
        line[:, axis] = np.resize(nearest_first, len(line))
        return line

    def _moved(self, centre: Array, moves: Array) -> Array:
        """Where moves in the round bowl lead. The rate follows the valley's slant."""
        steps = np.clip(moves / self._surface.weights, -_LONGEST_MOVE, _LONGEST_MOVE)
        points = self._field.nearest(centre + steps)
        points[:, 0] -= (points - centre)[:, 1:] @ self._surface.tilts
        return self._field.nearest(points)
