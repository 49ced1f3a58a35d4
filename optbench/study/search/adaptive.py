"""A search that needs no range: scans that find each scale, and then rounds on a fitted surface.

It is replayed from its first trial whenever it is asked, up to the first round whose results are
missing. The cap only cuts that sequence short, so a larger one reuses every trial. Any change to
the sequence costs users their stored trials. docs/reference/tuning.md has the protocol.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from optbench.study.search import rounds
from optbench.study.search.axes import RATE, Axis
from optbench.study.search.trials import Loss, Point, Scales, SearchResult, Trial

SCANNED_RATES = 1e-7, 1e3
# What is left to gain, in seed deviations: the search stops at the first, and has converged at
# the second. A thousandth of the loss counts as one deviation where seeds differ by less.
STOP, CONVERGED, LEAST_NOISE = 0.1, 0.5, 1e-3
_SOLVED = 1e-12  # of what training gains: a squared error this small is rounding
# Trials whose rate is further from the best one's, in decades, say nothing about the valley.
_NEAR = 1.5
# A decay harms, and a trial has blown up, once it loses this share of what training gains.
_HARM, _BLOW_UP = 0.03, 0.5
# A strong decay lets the rate be higher, in a valley of its own that small steps would not reach.
# These are multiples of the best rate without decay, each with a product in the decay's unit.
_STRONG_DECAYS = ((3, 30), (6, 200))
# How far the first spread reaches from an earlier search's winner, in positions.
_WARM_REACH = 0.45


class _Waiting(Exception):
    """A round's results are not all there."""


class _Capped(Exception):
    """The cap cut a round short."""


def most_for_one_setting(starts: int) -> int:
    """35, unless a study brings more than 16 trials along and the rest would not fit."""
    return max(35, starts + 19)


def search(
    axes: Sequence[Axis],
    starts: Sequence[Point],
    cap: int,
    seed: int,
    loss: Loss,
    earlier: Sequence[SearchResult] = (),
) -> SearchResult:
    """`starts` are points in the recipe's own ranges, which are tried first.

    It waits for any `earlier` searches, whose winners then replace those points and the scans.
    """
    cap = cap if len(axes) > 1 else min(cap, most_for_one_setting(len(starts)))
    if any(standing.scales is None for standing in earlier):
        return SearchResult([], cap)
    state = _Search(axes, cap, seed, loss)
    try:
        winner, converged = state.run(starts, earlier)
    except _Waiting:
        return SearchResult(state.trials, state.cap)
    return SearchResult(state.trials, len(state.trials), winner, converged, state.scales)


class _Search:
    def __init__(self, axes: Sequence[Axis], cap: int, seed: int, loss: Loss) -> None:
        self._axes = sorted(axes, key=lambda axis: (axis.key != RATE, axis.key))
        self.cap, self._seed, self._loss = cap, seed, loss
        self.trials: list[Trial] = []
        self._losses: list[float] = []
        self._scans_rate = self._axes[0].key == RATE and self._axes[0].scale == "log"
        self._untrained: float | None = None  # the result at the lowest rate
        self._units = {axis.key: axis.unit for axis in axes if axis.scale == "decay"}
        self._warm = False

    @property
    def scales(self) -> Scales:
        decays = [axis for axis in self._axes if axis.key in self._units]
        return Scales(self._untrained, {x.key: x.unit / self._units[x.key] for x in decays})

    def run(
        self, starts: Sequence[Point], earlier: Sequence[SearchResult]
    ) -> tuple[Trial | None, bool]:
        try:
            self._warm = self._warm_up(earlier)
            if not (self._warm or self._scan(starts)):
                return self._best_trial(), False
        except _Capped:
            return self._best_trial(), False
        while self._best_trial():
            winner, left, points = self._advice()
            if len(self.trials) == self.cap or (left < self._enough and self._explored):
                return winner, left < CONVERGED and self._explored
            self._ask(points[: self.cap - len(self.trials)], own_seeds=True)
        return None, False

    def _scan(self, starts: Sequence[Point]) -> bool:
        """Find each setting's scale, and spread trials there. Says whether a surface can help."""
        base = self._begin(starts)
        if self._scans_rate:
            base = self._scan_rate(base, [start[RATE] for start in starts if RATE in start])
            if len(set(self._losses)) == 1:  # all diverged, or the rate has no effect
                return False
        self._axes = [self._scaled(a, base) if a.scale == "decay" else a for a in self._axes]
        self._ask(self._first_spread(base), own_seeds=True)
        return True

    def _warm_up(self, earlier: Sequence[SearchResult]) -> bool:
        """The same from earlier winners, unless none of them trains here."""
        won = [(x.winner.point, x.scales) for x in earlier if x.winner and x.scales]
        if not won:
            return False
        points = [{x.key: x.within_limits(point[x.key]) for x in self._axes} for point, _ in won]
        losses, (self._untrained, units) = self._ask(points), won[0][1]
        base = points[losses.index(min(losses))]
        if self._scans_rate and base[RATE]:
            base = self._walk_rate(base)
        if not min(self._losses) < (math.inf if self._untrained is None else self._untrained):
            self._untrained = None
            return False
        self._axes = [replace(x, unit=x.unit * units.get(x.key, 1)) for x in self._axes]
        cube = rounds.spread_out(max(2 * len(self._axes), 4), len(self._axes), self._seed)
        places = [axis.position(base) for axis in self._axes] + _WARM_REACH * cube
        self._ask(map(self._point, places.tolist()), own_seeds=True)
        return True

    def _walk_rate(self, base: Point) -> Point:
        """By half decades, until the best rate has a worse one on each side."""
        axis, found = self._axes[0], dict[int, float]()
        origin, halves = axis.position(base), [0, -1, 1]

        def point(half: int) -> Point:
            if half:
                return base | {RATE: axis.value(origin + half / 2)}
            return base

        while True:
            found.update(zip(halves, self._ask(map(point, halves)), strict=True))
            best = min(found, key=lambda half: (found[half], abs(half)))
            if found[best] == math.inf:
                best = min(found)
            halves = [half for half in (best - 1, best + 1) if half not in found and abs(half) < 7]
            if not halves:
                return point(best)

    @property
    def _enough(self) -> float:
        """What may be left to gain. A ladder has many rungs, so it stops once it has converged."""
        if self._warm:
            return CONVERGED
        return STOP

    @property
    def _explored(self) -> bool:
        """A surface through too few trials can be sure of itself and wrong."""
        size = len(self._axes)
        if self._warm:
            least = 1 + 3 * size
        else:
            least = 4 + 6 * size
        return sum(trial.own_seed for trial in self.trials) >= least

    def _ask(self, points: Iterable[Point], own_seeds: bool = False) -> list[float]:
        """The results of one round. Scans share a seed, so that they see the smallest slope."""
        numbers = []
        for point in points:
            same = (t.number for t in self.trials if t.point == point and not own_seeds)
            numbers.append(next(same, len(self.trials)))
            if numbers[-1] == len(self.trials) < self.cap:
                self.trials.append(Trial(len(self.trials), point, own_seeds))
        for trial in self.trials[len(self._losses) :]:
            loss = self._loss(trial)
            if loss is None:
                raise _Waiting
            self._losses.append(loss)
        if self.cap in numbers:
            raise _Capped
        return [self._losses[number] for number in numbers]

    def _best_trial(self) -> Trial | None:
        least = min(self._losses)
        if least < math.inf:
            return self.trials[self._losses.index(least)]
        return None

    @property
    def _gain(self) -> float:
        """What training gains, as far as the trials show."""
        least = min(self._losses)
        if self._untrained is not None and least < self._untrained < math.inf:
            return self._untrained - least
        return abs(least) or 1.0

    def _begin(self, starts: Sequence[Point]) -> Point:
        """The point from which the scans start. It has no decay, which could spoil high rates."""
        base = {axis.key: axis.start for axis in self._axes}
        if starts:
            losses = self._ask(base | start for start in starts)
            base |= starts[losses.index(min(losses))]
        return base | {axis.key: 0.0 for axis in self._axes if axis.scale == "decay"}

    def _scan_rate(self, base: Point, covered: Sequence[float]) -> Point:
        """Every second decade, and then ever closer around the best.

        A walk from one start could stop on the plateau of rates that are far too high.
        """
        axis, found = self._axes[0], dict[int, float]()
        origin, (low, high) = axis.position(base), map(math.log10, SCANNED_RATES)

        def best_of(halves: Iterable[int]) -> int:
            """Try rates that are so many half decades from the start."""
            halves = sorted(halves, key=abs)  # a small cap then goes to the likeliest
            points = (base | {RATE: axis.value(origin + half / 2)} for half in halves)
            found.update(zip(halves, self._ask(points), strict=True))
            return min(found, key=lambda half: (found[half], abs(half), half))

        def wanted(position: float) -> bool:
            near_range = any(abs(position - math.log10(rate)) < 0.5 for rate in covered if rate)
            return low - 0.5 <= position <= high + 0.5 and not near_range

        best = best_of(h for h in range(-120, 121, 4) if h == 0 or wanted(origin + h / 2))
        for _ in range(3):
            if best in (min(found), max(found)) and len(set(found.values())) > 1:
                best = best_of([best + (4 if best == max(found) else -4)])
        self._untrained = found[min(found)]
        for reach in (2, 1) if found[best] < math.inf else ():
            best = best_of([best - reach, best + reach])
        return base | {RATE: axis.value(origin + best / 2)}

    def _scaled(self, axis: Axis, base: Point) -> Axis:
        """The decay's axis, with a tenth of the largest harmless decay as its unit.

        That is usually near the reciprocal of rate × steps, but not where an optimizer rescales
        its steps, as Prodigy does.
        """
        (plain,) = self._ask([base])

        def harms(*decades: int) -> dict[int, bool]:
            decays = (axis.unit * 10.0**decade / (base.get(RATE) or 1) for decade in decades)
            losses = self._ask(base | {axis.key: float(f"{decay:.3g}")} for decay in decays)
            limit = plain + _HARM * self._gain
            return {decade: loss >= limit for decade, loss in zip(decades, losses, strict=True)}

        found = harms(0, 1)
        while not found[max(found)] and max(found) < 5:
            found |= harms(max(found) + 1)
        while found[min(found)] and min(found) > -4:
            found |= harms(min(found) - 1)
        harmless = max((decade for decade in found if not found[decade]), default=-5)
        return replace(axis, unit=axis.unit * 10.0 ** (harmless - 1))

    def _first_spread(self, base: Point) -> list[Point]:
        """Trials in which all settings vary together, for the surface to start from."""
        ranges = []
        for axis in self._axes:
            here = axis.position(base)
            # Short runs can want far less momentum than any default.
            special = {"decay": (0, 1.45), "factor": (0, here + 0.25), "choice": axis.span}
            ranges.append(special.get(axis.scale, (here - 0.7, here + 0.7)))
        cube = rounds.spread_out(max(2 * len(ranges), 4), len(ranges), self._seed).tolist()
        points = [
            self._point(a + (b - a) * (x + 1) / 2 for x, (a, b) in zip(row, ranges, strict=True))
            for row in cube
        ]
        decays = [axis for axis in self._axes if axis.scale == "decay"]
        for times, product in _STRONG_DECAYS if decays and self._scans_rate else ():
            rate = times * base[RATE]
            strong = {RATE: rate} | {axis.key: product * axis.unit / rate for axis in decays}
            points.append(base | {key: float(f"{value:.3g}") for key, value in strong.items()})
        return points

    def _point(self, positions: Iterable[float]) -> Point:
        point: Point = {}
        for axis, position in zip(self._axes, positions, strict=True):  # the rate is the first
            point[axis.key] = axis.value(position, point.get(RATE))
        return point

    def _advice(self) -> tuple[Trial, float, list[Point]]:
        """The best trial, the seed deviations that are left to gain, and the next round."""
        least, gain = min(self._losses), self._gain
        places = [tuple(axis.position(trial.point) for axis in self._axes) for trial in self.trials]
        centre = places[self._losses.index(least)][0]
        near = [i for i, x in enumerate(places) if abs(x[0] - centre) < _NEAR + 0.01]
        near = near if self._scans_rate else list(range(len(places)))
        lows, highs = zip(*(axis.span for axis in self._axes), strict=True)
        advice = rounds.advise(
            tuple(places[i] for i in near),
            tuple(min(self._losses[i], least + gain) for i in near),
            tuple(places[i] for i in near if self._blew_up(i, centre)),
            rounds.Field(lows, highs, tuple(axis.rungs for axis in self._axes)),
            self._seed,
        )
        noise = max(advice.noise, LEAST_NOISE * min(abs(least), gain), _SOLVED * gain)
        points = [self._point(position) for position in advice.next]
        return self.trials[near[advice.best]], advice.left / noise, points

    def _blew_up(self, number: int, best_rate: float) -> bool:
        """Whether a trial diverged or, at a rate above the best one's, learnt next to nothing."""
        loss = self._losses[number]
        higher = self._scans_rate and self._axes[0].position(self.trials[number].point) > best_rate
        return loss == math.inf or (higher and loss > min(self._losses) + _BLOW_UP * self._gain)
