"""A search that needs no range: scans that find each scale, and then rounds on a fitted surface.

It is replayed from its first trial whenever it is asked, up to the first round whose results are
missing. The cap only cuts that sequence short, so a larger one reuses every trial. A change to the
sequence costs an unfinished search its stored trials, but not a finished one (study/winners.py).
docs/reference/tuning.md has the protocol.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from optbench.study.search import rounds, scans
from optbench.study.search.axes import RATE, Axis, three_digits
from optbench.study.search.history import CappedError, History, WaitingError
from optbench.study.search.surface import Array
from optbench.study.search.trials import Loss, Point, Scales, SearchResult, Trial

# What is left to gain, in seed deviations, when the search stops and when it has converged.
STOP = 0.1
CONVERGED = 0.5
# This share of the loss counts as one deviation where seeds differ by less.
LEAST_NOISE = 1e-3
_SOLVED = 1e-12  # of what training gains: a squared error this small is rounding
# Trials whose rate is further from the best one's, in decades, say nothing about the valley.
_NEAR = 1.5
# A trial has blown up once it loses this share of what training gains.
_BLOW_UP = 0.5
# A strong decay lets the rate be higher, in a valley of its own that small steps would not reach.
# These are multiples of the best rate without decay, each with a product in the decay's unit.
_STRONG_DECAYS = ((3, 30), (6, 200))
# How far the first spread reaches from an earlier search's winner, in positions.
_WARM_REACH = 0.45


class _Advice(NamedTuple):
    best: Trial
    deviations_left: float  # to be gained, in seed deviations
    next_round: list[Point]


def most_for_one_setting(starts: int) -> int:
    """35 trials, unless a study brings more than 16 along and the rest would not fit."""
    return max(35, starts + 19)


def search(
    axes: Sequence[Axis],
    starts: Sequence[Point],
    cap: int,
    seed: int,
    loss: Loss,
    earlier: Sequence[SearchResult] = (),
) -> SearchResult:
    """Where the search stands. `starts` are points in the recipe's ranges, which are tried first.

    It waits for any `earlier` searches, whose winners then replace those points and the scans.
    """
    if len(axes) == 1:
        cap = min(cap, most_for_one_setting(len(starts)))
    if any(result.scales is None for result in earlier):
        return SearchResult([], cap)
    history = History(cap, loss)
    state = _Search(axes, seed, history)
    try:
        winner, converged = state.run(starts, earlier)
    except WaitingError:
        return SearchResult(history.trials, cap)
    return SearchResult(history.trials, len(history.trials), winner, converged, state.scales())


class _Search:
    def __init__(self, axes: Sequence[Axis], seed: int, history: History) -> None:
        # The rate comes first, if it is searched.
        self._axes = sorted(axes, key=lambda axis: (axis.key != RATE, axis.key))
        self._scans_rate = self._axes[0].key == RATE and self._axes[0].scale == "log"
        self._usual_units = {axis.key: axis.unit for axis in self._decays()}
        self._seed = seed
        self._history = history

    def _decays(self) -> list[Axis]:
        return [axis for axis in self._axes if axis.scale == "decay"]

    def scales(self) -> Scales:
        units = {axis.key: axis.unit / self._usual_units[axis.key] for axis in self._decays()}
        return Scales(self._history.untrained, units)

    def run(
        self, starts: Sequence[Point], earlier: Sequence[SearchResult]
    ) -> tuple[Trial | None, bool]:
        """The winner, and whether the search has converged."""
        history = self._history
        try:
            warm = self._start_warm(earlier)
            if not warm and not self._start_cold(starts):
                return history.best_trial, False
        except CappedError:
            return history.best_trial, False
        if history.best_trial is None:
            return None, False

        if warm:  # a ladder has many rungs, so each stops as soon as it has converged
            enough = CONVERGED
            fewest_trials = 1 + 3 * len(self._axes)
        else:
            enough = STOP
            fewest_trials = 4 + 6 * len(self._axes)
        while True:
            advice = self._advice()
            # A surface through too few trials can be sure of itself and wrong.
            explored = sum(trial.own_seed for trial in history.trials) >= fewest_trials
            room = history.cap - len(history.trials)
            if room == 0 or (explored and advice.deviations_left < enough):
                return advice.best, explored and advice.deviations_left < CONVERGED
            history.try_points(advice.next_round[:room], own_seeds=True)

    def _start_cold(self, starts: Sequence[Point]) -> bool:
        """Find each setting's scale, and spread trials there. Says whether a surface can help."""
        history = self._history
        base = {axis.key: axis.start for axis in self._axes}
        if starts:
            losses = history.try_points(base | start for start in starts)
            base |= starts[losses.index(min(losses))]
        for axis in self._decays():
            base[axis.key] = 0.0  # a decay could spoil the high rates

        if self._scans_rate:
            covered = [start[RATE] for start in starts if RATE in start]
            base = scans.scan_rate(history, self._axes[0], base, covered)
            if len(set(history.losses)) == 1:  # all diverged, or the rate has no effect
                return False
        for index, axis in enumerate(self._axes):
            if axis.scale == "decay":
                self._axes[index] = scans.scale_decay(history, axis, base)
        history.try_points(self._first_spread(base) + self._strong_decays(base), own_seeds=True)
        return True

    def _start_warm(self, earlier: Sequence[SearchResult]) -> bool:
        """Spread trials around the best earlier winner. Says whether any of them trains here."""
        history = self._history
        winners = []
        scales = []
        for result in earlier:
            if result.winner and result.scales:
                point = result.winner.point
                winners.append(
                    {axis.key: axis.within_limits(point[axis.key]) for axis in self._axes}
                )
                scales.append(result.scales)
        if not winners:
            return False

        losses = history.try_points(winners)
        untrained, units = scales[0]
        history.untrained = untrained
        base = winners[losses.index(min(losses))]
        if self._scans_rate and base[RATE]:
            base = scans.walk_rate(history, self._axes[0], base)
        least = min(history.losses)
        if least == math.inf or (untrained is not None and least >= untrained):
            history.untrained = None
            return False

        self._axes = [replace(axis, unit=axis.unit * units.get(axis.key, 1)) for axis in self._axes]
        centre = [axis.position(base) for axis in self._axes]
        positions = centre + _WARM_REACH * self._cube()
        history.try_points(map(self._point, positions.tolist()), own_seeds=True)
        return True

    def _cube(self) -> Array:
        """Points that are spread out between -1 and 1 on every axis, one to a row."""
        size = len(self._axes)
        return rounds.spread_out(max(2 * size, 4), size, self._seed)

    def _first_spread(self, base: Point) -> list[Point]:
        """Trials in which all settings vary together, for the surface to start from."""
        ranges = [_first_range(axis, base) for axis in self._axes]
        points = []
        for row in self._cube().tolist():
            positions = []
            for coordinate, (low, high) in zip(row, ranges, strict=True):
                positions.append(low + (high - low) * (coordinate + 1) / 2)
            points.append(self._point(positions))
        return points

    def _strong_decays(self, base: Point) -> list[Point]:
        """Trials with a strong decay and a higher rate, if both are searched."""
        if not (self._decays() and self._scans_rate):
            return []
        points = []
        for times, product in _STRONG_DECAYS:
            rate = times * base[RATE]
            point = base | {RATE: three_digits(rate)}
            for axis in self._decays():
                point[axis.key] = three_digits(product * axis.unit / rate)
            points.append(point)
        return points

    def _point(self, positions: Iterable[float]) -> Point:
        point: Point = {}
        for axis, position in zip(self._axes, positions, strict=True):
            # A decay's value depends on the rate, which is the first axis.
            point[axis.key] = axis.value(position, point.get(RATE))
        return point

    def _advice(self) -> _Advice:
        """What a surface through the trials near the best one says."""
        history = self._history
        least = min(history.losses)
        gain = history.gain
        positions = []
        for trial in history.trials:
            positions.append(tuple(axis.position(trial.point) for axis in self._axes))
        best_rate = positions[history.losses.index(least)][0]

        near = []
        blown_up = []
        for number, position in enumerate(positions):
            if self._scans_rate and abs(position[0] - best_rate) >= _NEAR + 0.01:
                continue
            near.append(number)
            loss = history.losses[number]
            rate_is_higher = self._scans_rate and position[0] > best_rate
            if loss == math.inf or (rate_is_higher and loss > least + _BLOW_UP * gain):
                blown_up.append(position)

        lows, highs = zip(*(axis.span for axis in self._axes), strict=True)
        advice = rounds.advise(
            tried=tuple(positions[number] for number in near),
            losses=tuple(min(history.losses[number], least + gain) for number in near),
            blown=tuple(blown_up),
            field=rounds.Field(lows, highs, tuple(axis.rungs for axis in self._axes)),
            seed=self._seed,
        )
        noise = max(advice.noise, LEAST_NOISE * min(abs(least), gain), _SOLVED * gain)
        next_round = [self._point(position) for position in advice.next]
        deviations_left = float(advice.left / noise)
        return _Advice(history.trials[near[advice.best]], deviations_left, next_round)


def _first_range(axis: Axis, base: Point) -> tuple[float, float]:
    """The positions between which an axis's first trials are spread."""
    here = axis.position(base)
    if axis.scale == "decay":
        return 0, 1.45
    if axis.scale == "factor":  # short runs can want far less momentum than any default
        return 0, here + 0.25
    if axis.scale == "choice":
        return axis.span
    return here - 0.7, here + 0.7
