"""The first rounds of an adaptive search, which find the scale of the rate and of each decay."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from optbench.study.search.axes import Axis, three_digits
from optbench.study.search.history import History
from optbench.study.search.trials import Point

AtRate = Callable[[float], Point]  # the search's start, with this rate

SIZE_TOLERANCE = 3  # the factor by which a first trial's updates may miss the size that is wanted
_MOST_SIZED = 4  # trials
# Rates are walked by offsets, which are half decades from the start.
_DECADE = 2
_FARTHEST = 10 * _DECADE
_FARTHEST_BLIND = 6 * _DECADE  # while no trial has trained
# A decay harms once it loses this share of what training gains. One of the usual size or less must
# lose more, or an unlucky seed would send the search down through decades that all act alike.
_HARM = 0.03
_HARM_OF_A_USUAL_DECAY = 0.15


def size_rate(history: History, axis: Axis, at_rate: AtRate, wanted: float) -> float | None:
    """A rate whose first updates have about the wanted size, or None if no rate seems to.

    A trial that misses it stops after those few updates. The rate stays in its usual range, if the
    optimizer declares one, since some optimizers take a while to reach their full step.
    """
    lowest, highest = axis.usual or axis.limits
    rate = axis.start
    tried: list[float] = []
    for _ in range(_MOST_SIZED):
        if history.room <= 1:  # the search must end with a result
            return rate
        smallest = wanted / SIZE_TOLERANCE
        largest = wanted * SIZE_TOLERANCE
        if rate >= highest:
            smallest = 0.0
        if rate <= lowest:
            largest = 1e30
        outcome = history.try_sized(at_rate(rate), smallest, largest)
        size = outcome.update_size
        if size is None and outcome.loss < math.inf:
            return None
        if size is not None and smallest <= size <= largest:
            return rate
        if size is None:  # it diverged at once
            next_rate = rate / 100
        else:
            # Some optimizers choose their step's length themselves, whatever the rate.
            if any(0.7 < size / earlier < 1.4 for earlier in tried):
                return None
            tried.append(size)
            next_rate = rate * min(max(wanted / size, 1e-6), 1e6)
        rate = axis.within_limits(three_digits(min(max(next_rate, lowest), highest)))
    return None


def walk_rate(history: History, axis: Axis, at_rate: AtRate, start: float, blind: bool) -> float:
    """The best rate that was tried, once a worse one lies within a decade on each side of it.

    It begins half a decade to each side of `start`, or two decades if that is a `blind` guess.
    """
    losses: dict[int, float] = {}

    def rate_at(offset: int) -> float:
        if offset == 0:
            return start
        return float(axis.value(axis.position({axis.key: start}) + offset / _DECADE))

    def try_offsets(offsets: Iterable[int]) -> None:
        # Until a trial has trained, only trials with one seed can show which way to go.
        own_seeds = len(losses) > 0 and history.has_trained
        new: dict[int, float] = {}
        for offset in offsets:
            if rate_at(offset) not in (*map(rate_at, losses), *new.values()):  # as at a bound
                new[offset] = rate_at(offset)
        results = history.try_points(map(at_rate, new.values()), own_seeds)
        losses.update(zip(new, results, strict=True))

    reach = 1
    if blind:
        reach = 2 * _DECADE
    try_offsets([0, -reach, reach])
    while True:
        best = min(losses, key=lambda offset: (losses[offset], abs(offset), offset))
        before = len(losses)
        try_offsets(_next_offsets(history, losses, best))
        if len(losses) == before:
            return rate_at(best)


def _next_offsets(history: History, losses: dict[int, float], best: int) -> list[int]:
    lowest = min(losses)
    highest = max(losses)
    if losses[best] == math.inf:
        return _no_farther([lowest - 2 * _DECADE], _FARTHEST_BLIND)
    if len(set(losses.values())) == 1:  # the rate may have no effect
        return _no_farther([lowest - 2 * _DECADE, highest + 2 * _DECADE], 4 * _DECADE)
    stride = min(highest - lowest, 2 * _DECADE)
    if best == lowest:
        return _no_farther([best - stride], _FARTHEST)
    if best == highest:
        return _no_farther([best + stride], _FARTHEST)
    # The best of rates that all fail may be a dip on a plateau.
    if history.untrained is not None and not history.has_trained:
        wider = _no_farther([lowest - 2 * _DECADE, highest + 2 * _DECADE], _FARTHEST_BLIND)
        if wider and losses[best] > history.untrained - 0.01 * abs(history.untrained):
            return wider
    below = max(offset for offset in losses if offset < best)
    above = min(offset for offset in losses if offset > best)
    return [(best + other) // 2 for other in (below, above) if abs(other - best) > _DECADE]


def _no_farther(offsets: list[int], farthest: int) -> list[int]:
    return [offset for offset in offsets if abs(offset) <= farthest]


def scale_decay(history: History, axis: Axis, base: Point) -> Axis:
    """The decay's axis, with a tenth of the largest harmless decay as its unit.

    That is usually near the reciprocal of rate × steps, but not where an optimizer rescales its
    steps, as Prodigy does.
    """
    without_decay = history.least
    harms: dict[int, bool] = {}  # by the decay's decades above the usual unit

    def try_decades(*decades: int) -> None:
        decays = [axis.decay_of(10.0**decade, base) for decade in decades]
        losses = history.try_points((base | {axis.key: decay} for decay in decays), own_seeds=True)
        for decade, loss in zip(decades, losses, strict=True):
            share = _HARM
            if decade <= 0:
                share = _HARM_OF_A_USUAL_DECAY
            harms[decade] = loss >= without_decay + share * history.gain

    try_decades(0, 1)
    while not harms[max(harms)] and max(harms) < 5:
        try_decades(max(harms) + 1)
    while harms[min(harms)] and min(harms) > -4:
        try_decades(min(harms) - 1)
    largest_harmless = max((decade for decade in harms if not harms[decade]), default=-5)
    return replace(axis, unit=axis.unit * 10.0 ** (largest_harmless - 1))
