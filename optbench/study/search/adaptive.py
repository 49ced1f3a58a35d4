"""A search that needs no range: scans that find each scale, and then rounds on a fitted surface.

It is replayed from its first trial whenever it is asked, up to the first round whose results are
missing. The cap only cuts that sequence short, so a larger one reuses every trial. A change to the
sequence costs an unfinished search its stored trials, but not a finished one (study/winners.py).
docs/reference/tuning.md has the protocol.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from optbench.recipe.setting_kinds import RATE
from optbench.study.search import rounds, scans
from optbench.study.search.axes import Axis
from optbench.study.search.history import CappedError, History, WaitingError
from optbench.study.search.priors import Prior, prior_of
from optbench.study.search.rounds import Position
from optbench.study.search.trials import OutcomeOf, Point, SearchResult, Trial

# What is left to gain, in seed deviations. A search of one setting stops once this much is unknown
# and its best trial is no more than `_CLOSE` behind. The first grows with the number of settings.
STOP = 0.16
_STOP_POWER = 0.4
_CLOSE = 0.05
CONVERGED = 0.5
# This share of the loss counts as one deviation where seeds differ by less.
LEAST_NOISE = 1e-3
ADAMS_UPDATE_SIZE = 0.5  # in its first steps, as a share of its rate
FEWEST_STEPS_TO_SIZE = 20
_SOLVED = 1e-12  # of what training gains: a squared error this small is rounding
# Trials whose rate is further from the best one's, in decades, say nothing about the valley.
_NEAR = 1.5
_CLOSE_RATE = 0.75  # and those further than this, little about its bottom
# A trial has blown up once it loses this share of what training gains.
_BLOW_UP = 0.5
_HEADROOM = 0.15  # decades of rate above the winner that must be seen to train
_DECAY_START = 0.35  # the position of a decay that is well short of the largest harmless one


class Guide(NamedTuple):
    """What is known before the first trial."""

    point: Point = {}  # noqa: RUF012  # the tuned baseline's values of some settings
    update_size: float | None = None  # that a good rate's first updates have, if trials can tell
    label: str | None = None  # the baseline's


class _Advice(NamedTuple):
    best: Trial
    # As in `rounds.Advice`, but in seed deviations.
    behind: float
    unknown: float
    close_trials: int  # whose rate is close to the best trial's
    lowest: Point
    next_round: list[Point]
    above_best: Point | None  # a higher rate to try, if a cliff could begin just above the best


def most_for_one_setting(starts: int) -> int:
    """35 trials, unless a study brings more than 16 along and the rest would not fit."""
    return max(35, starts + 19)


def search(
    axes: Sequence[Axis],
    starts: Sequence[Point],
    cap: int,
    seed: int,
    outcome_of: OutcomeOf,
    earlier: Sequence[SearchResult] = (),
    guide: Guide | None = None,
) -> SearchResult:
    """Where the search stands. `starts` are points in the recipe's ranges, which are tried first.

    It waits for any `earlier` searches, whose winners then replace those points and the guide.
    """
    if len(axes) == 1:
        cap = min(cap, most_for_one_setting(len(starts)))
    if any(result.converged is None for result in earlier):
        return SearchResult([], cap)
    winners = [result.winner.point for result in earlier if result.winner]
    history = History(cap, outcome_of)
    try:
        winner, converged = _Search(axes, seed, history).run(starts, winners, guide or Guide())
    except WaitingError:
        return SearchResult(history.trials, cap)
    return SearchResult(history.trials, len(history.trials), winner, converged)


class _Search:
    def __init__(self, axes: Sequence[Axis], seed: int, history: History) -> None:
        # The rate comes first, if it is searched.
        self._axes = sorted(axes, key=lambda axis: (axis.key != RATE, axis.key))
        self._walks_rate = self._axes[0].key == RATE and self._axes[0].scale == "log"
        self._seed = seed
        self._history = history

    def run(
        self, starts: Sequence[Point], winners: Sequence[Point], guide: Guide
    ) -> tuple[Trial | None, bool]:
        """The winner, and whether the search has converged."""
        history = self._history
        try:
            centre = self._start_warm(winners) or self._start_cold(starts, guide)
            if centre is None:
                return history.best_trial, False
        except CappedError:
            return history.best_trial, False
        if history.best_trial is None:
            return None, False
        return self._refine(centre)

    # Finding the scales.

    def _start_cold(self, starts: Sequence[Point], guide: Guide) -> Point | None:
        """Find the scales of the rate and the decays. None if a surface could not help."""
        history = self._history
        base = self._first_point(guide)
        if starts:
            losses = history.try_points(base | start for start in starts)
            base |= starts[losses.index(min(losses))]

        if self._walks_rate:
            rate_axis = self._axes[0]
            at_rate = functools.partial(self._at_rate, base)
            rate = None
            if rate_axis.start_is_known or (starts and RATE in starts[0]):
                rate = base[RATE]
            elif guide.update_size:
                rate = scans.size_rate(history, rate_axis, at_rate, guide.update_size)
            blind = rate is None and rate_axis.usual is None
            base = at_rate(scans.walk_rate(history, rate_axis, at_rate, rate or base[RATE], blind))
            if self._rate_is_idle() or history.least == math.inf:
                return None
        else:
            history.try_points([base])

        for index, axis in enumerate(self._axes):
            if axis.scale == "decay" and axis.follows_rate and not axis.start_is_known:
                axis = scans.scale_decay(history, axis, base)
                self._axes[index] = axis
                base = base | {axis.key: axis.value(_DECAY_START, base)}
        return base

    def _first_point(self, guide: Guide) -> Point:
        """Each setting at its start. A decay of unknown scale could spoil the rate's trials."""
        point: Point = {}
        for index, axis in enumerate(self._axes):
            is_guided = axis.key in guide.point and axis.scale not in ("choice", "whole")
            if axis.scale == "decay" and not axis.start_is_known:
                point[axis.key] = axis.value(0, point)
            elif is_guided and not axis.start_is_known:
                point[axis.key] = axis.within_limits(guide.point[axis.key])
            else:
                point[axis.key] = axis.start
            if axis.scale == "decay" and axis.start_is_known:
                self._axes[index] = _with_unit_from(axis, point)
        return point

    def _start_warm(self, winners: Sequence[Point]) -> Point | None:
        """The best of earlier winners, at its best rate. None if none of them trains here."""
        history = self._history
        points = []
        for winner in winners:
            points.append({axis.key: axis.within_limits(winner[axis.key]) for axis in self._axes})
        if not points:
            return None
        losses = history.try_points(points)
        base = points[losses.index(min(losses))]
        if self._walks_rate and base[RATE]:
            at_rate = functools.partial(self._at_rate, base)
            base = at_rate(scans.walk_rate(history, self._axes[0], at_rate, base[RATE], False))
        if history.least >= (history.untrained or math.inf):
            return None
        for index, axis in enumerate(self._axes):
            if axis.scale != "decay" or not axis.follows_rate:
                continue
            # A winner with next to no decay does not say how much would matter.
            if 0.1 < axis.position(base) < 1.5:
                self._axes[index] = _with_unit_from(axis, base)
            else:
                self._axes[index] = scans.scale_decay(history, axis, base)
        return base

    def _at_rate(self, base: Point, rate: float) -> Point:
        """The point at another rate, with decays that shrink the weights as fast as before."""
        if rate == base[RATE]:
            return base
        point = base | {RATE: rate}
        for axis in self._axes:
            if axis.scale == "decay" and axis.follows_rate:
                point[axis.key] = axis.value(axis.position(base), point)
        return point

    def _rate_is_idle(self) -> bool:
        """Whether trials that share a seed all ended alike, whatever their rates."""
        history = self._history
        shared = [loss for i, loss in history.losses.items() if not history.trials[i].own_seed]
        return len(shared) > 1 and len(set(shared)) == 1

    # Refining.

    def _refine(self, centre: Point) -> tuple[Trial, bool]:
        """Rounds on the surface until little is unknown, and then a trial at its lowest point."""
        history = self._history
        priors = tuple(prior_of(axis, centre) for axis in self._axes)
        enough = STOP * len(self._axes) ** _STOP_POWER
        # A surface through too few trials can be sure of itself and wrong.
        fewest_trials = 6 + 2 * len(self._axes)
        tried_lowest = False
        while True:
            advice = self._advice(priors)
            missing = fewest_trials - advice.close_trials
            is_known = advice.unknown < enough
            is_over = is_known and missing <= 0 and (tried_lowest or advice.behind < _CLOSE)
            room = history.room
            if is_over and room and advice.above_best:
                history.try_points([advice.above_best], own_seeds=True)
                tried_lowest = False
                continue
            if is_over or room == 0:
                return advice.best, missing <= 0 and advice.unknown + advice.behind < CONVERGED
            tried_lowest = is_known and missing <= 1
            points = advice.next_round
            if tried_lowest:
                points = [advice.lowest]
            history.try_points(points[:room], own_seeds=True)

    def _point(self, positions: Iterable[float]) -> Point:
        point: Point = {}
        for axis, position in zip(self._axes, positions, strict=True):
            # A decay's value depends on the rate, which is the first axis.
            point[axis.key] = axis.value(position, point)
        return point

    def _advice(self, priors: tuple[Prior, ...]) -> _Advice:
        """What a surface through the trials near the best one says."""
        history = self._history
        least = history.least
        gain = history.gain
        positions = {}
        for number in sorted(history.losses):
            point = history.trials[number].point
            positions[number] = tuple(axis.position(point) for axis in self._axes)
        best_rate = positions[min(positions, key=history.losses.__getitem__)][0]

        near = []
        sound = []
        blown_up = []
        for number, position in positions.items():
            if self._walks_rate and abs(position[0] - best_rate) >= _NEAR + 0.01:
                continue
            loss = history.losses[number]
            rate_is_higher = self._walks_rate and position[0] > best_rate
            has_blown_up = loss == math.inf or (rate_is_higher and loss > least + _BLOW_UP * gain)
            if has_blown_up:
                blown_up.append(position)
            else:
                sound.append(position)
            # A cliff bends the surface. For the rate alone, it is enough to keep below it.
            if not (has_blown_up and self._walks_rate and len(self._axes) == 1):
                near.append(number)

        lows, highs = zip(*(axis.span for axis in self._axes), strict=True)
        rungs = tuple(axis.rungs for axis in self._axes)
        advice = rounds.advise(
            tried=tuple(positions[number] for number in near),
            losses=tuple(min(history.losses[number], least + gain) for number in near),
            whole=tuple(history.outcomes[number].is_whole for number in near),
            field=rounds.Field(lows, highs, rungs, tuple(blown_up), self._walks_rate),
            priors=priors,
            seed=self._seed,
        )
        noise = max(advice.noise, LEAST_NOISE * min(abs(least), gain), _SOLVED * gain)
        best = history.trials[near[advice.best]]
        close_trials = len(positions)
        if self._walks_rate:
            here = positions[best.number][0]
            close_trials = sum(abs(rate - here) < _CLOSE_RATE for rate, *_ in positions.values())
        return _Advice(
            best=best,
            behind=advice.behind / noise,
            unknown=advice.unknown / noise,
            close_trials=close_trials,
            lowest=self._point(advice.lowest),
            next_round=[self._point(position) for position in advice.next],
            above_best=self._above(best, sound, blown_up),
        )

    def _above(
        self, best: Trial, sound: Sequence[Position], blown_up: Sequence[Position]
    ) -> Point | None:
        """The best point at a somewhat higher rate, if the next higher that was tried blew up."""
        if not self._walks_rate:
            return None
        rate_axis = self._axes[0]
        here = rate_axis.position(best.point)
        highest_sound = max(position[0] for position in sound)
        next_blown = min((position[0] for position in blown_up if position[0] > here), default=here)
        if highest_sound > here + _HEADROOM / 1.5 or next_blown < here + rounds.CLIFF_MARGIN:
            return None
        return self._at_rate(best.point, rate_axis.value(here + _HEADROOM))


def _with_unit_from(axis: Axis, point: Point) -> Axis:
    """A decay's axis, on which the point's decay, which is known to work, has the usual place."""
    if not axis.follows_rate:
        return axis
    return replace(axis, unit=point[axis.key] * (point.get(RATE) or 1) / 5)
