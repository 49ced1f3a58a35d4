"""The first rounds of an adaptive search, which find the scale of the rate and of each decay.

A rate is given as an offset: the number of half decades that it lies above the scan's start.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from optbench.study.search.axes import RATE, Axis, three_digits
from optbench.study.search.history import History
from optbench.study.search.trials import Point

SCANNED_RATES = 1e-7, 1e3
_TWO_DECADES = 4  # as an offset
_LONGEST_WALK = 6  # likewise
# A decay harms once it loses this share of what training gains.
_HARM = 0.03


def scan_rate(history: History, axis: Axis, base: Point, covered: Sequence[float]) -> Point:
    """The base with its best rate, from every second decade and then ever closer around the best.

    A walk from one start could stop on the plateau of rates that are far too high. The `covered`
    rates have been tried already.
    """
    origin = axis.position(base)
    losses: dict[int, float] = {}

    def at(offset: int) -> Point:
        return base | {RATE: axis.value(origin + offset / 2)}

    def best_after(offsets: Iterable[int]) -> int:
        offsets = sorted(offsets, key=abs)  # a small cap then goes to the likeliest
        losses.update(zip(offsets, history.try_points(map(at, offsets)), strict=True))
        return min(losses, key=lambda offset: (losses[offset], abs(offset), offset))

    coarse = []
    for offset in range(-120, 121, _TWO_DECADES):
        if offset == 0 or _is_worth_scanning(origin + offset / 2, covered):
            coarse.append(offset)
    best = best_after(coarse)

    for _ in range(3):  # go on beyond an end at which the best rate lies
        if len(set(losses.values())) == 1:
            break
        if best == max(losses):
            best = best_after([best + _TWO_DECADES])
        elif best == min(losses):
            best = best_after([best - _TWO_DECADES])
    history.untrained = losses[min(losses)]

    if losses[best] < math.inf:
        for reach in (2, 1):
            best = best_after([best - reach, best + reach])
    return at(best)


def _is_worth_scanning(position: float, covered: Sequence[float]) -> bool:
    for rate in covered:
        if rate and abs(position - math.log10(rate)) < 0.5:
            return False
    lowest, highest = map(math.log10, SCANNED_RATES)
    return lowest - 0.5 <= position <= highest + 0.5


def walk_rate(history: History, axis: Axis, base: Point) -> Point:
    """The base with its best rate, by half decades until that has a worse one on each side."""
    origin = axis.position(base)
    losses: dict[int, float] = {}

    def at(offset: int) -> Point:
        if offset == 0:
            return base
        return base | {RATE: axis.value(origin + offset / 2)}

    best = 0
    offsets = [0, -1, 1]
    while offsets:
        losses.update(zip(offsets, history.try_points(map(at, offsets)), strict=True))
        best = min(losses, key=lambda offset: (losses[offset], abs(offset)))
        if losses[best] == math.inf:
            best = min(losses)  # all diverged, so go lower
        offsets = [
            offset
            for offset in (best - 1, best + 1)
            if offset not in losses and abs(offset) <= _LONGEST_WALK
        ]
    return at(best)


def scale_decay(history: History, axis: Axis, base: Point) -> Axis:
    """The decay's axis, with a tenth of the largest harmless decay as its unit.

    That is usually near the reciprocal of rate × steps, but not where an optimizer rescales its
    steps, as Prodigy does.
    """
    (without_decay,) = history.try_points([base])
    rate = base.get(RATE) or 1
    harms: dict[int, bool] = {}  # by the decay's decades above the usual unit

    def try_decades(*decades: int) -> None:
        decays = [three_digits(axis.unit * 10.0**decade / rate) for decade in decades]
        losses = history.try_points(base | {axis.key: decay} for decay in decays)
        limit = without_decay + _HARM * history.gain
        for decade, loss in zip(decades, losses, strict=True):
            harms[decade] = loss >= limit

    try_decades(0, 1)
    while not harms[max(harms)] and max(harms) < 5:
        try_decades(max(harms) + 1)
    while harms[min(harms)] and min(harms) > -4:
        try_decades(min(harms) - 1)
    largest_harmless = max((decade for decade in harms if not harms[decade]), default=-5)
    return replace(axis, unit=axis.unit * 10.0 ** (largest_harmless - 1))
