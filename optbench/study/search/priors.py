"""What a search expects of each setting before it has varied it.

The figures here and in surface.py were chosen by replaying searches on the loss surfaces of five
optimizers on small workloads (`DESIGNED_ON` in benchmarks/tuning/workloads.py), and on published
ones. Trials correct them.
"""

from typing import NamedTuple

from optbench.recipe.setting_kinds import (
    DECAY_LENGTH,
    MOMENTA,
    OUTER_RATE,
    RATE,
    WARMUP,
    is_second_rate,
)
from optbench.recipe.spaces import is_number
from optbench.study.search.axes import Axis
from optbench.study.search.trials import Point


class Prior(NamedTuple):
    middle: float  # the position at which the best value is expected
    doubt: float  # the standard deviation of that
    weight: float  # how much a distance matters, where a decade of rate has 1
    tilt: float = 0.0  # how far the best rate falls when this position rises by 1
    unordered: bool = False  # a grid of names, of which neighbours are no more alike than others


def prior_of(axis: Axis, start: Point) -> Prior:
    here = axis.position(start)
    if axis.scale == "choice" and not all(map(is_number, axis.choices)):
        return Prior(here, doubt=0.0, weight=0.01, unordered=True)
    if axis.key == RATE:  # a walk in half decades tends to end below the best rate
        return Prior(here + 0.15, doubt=0.7, weight=1.0)
    if axis.key == OUTER_RATE:  # it multiplies the rate for a part of the model
        return Prior(here, doubt=0.7, weight=0.6, tilt=0.5)
    if is_second_rate(axis.key):
        return Prior(here, doubt=0.5, weight=0.9)
    if axis.scale == "decay":
        return Prior(here, doubt=1.0, weight=0.5)
    if axis.key == "momentum":  # by this name it usually sums gradients, and so lengthens steps
        return Prior(here, doubt=0.3, weight=0.75, tilt=0.4)
    if axis.key in MOMENTA:
        return Prior(here, doubt=0.3, weight=0.75)
    if axis.scale == "factor":
        return Prior(here, doubt=0.25, weight=0.45)
    if axis.key == WARMUP:
        return Prior(here, doubt=0.7, weight=0.4)
    if axis.key == DECAY_LENGTH:
        return Prior(here, doubt=0.3, weight=0.55)
    return Prior(here, doubt=0.7, weight=0.4)
