"""What a search method is given, and what it returns."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from optbench.recipe.schema import MAX_SEED, Tune
from optbench.store.spec import EarlyStop

Point = dict[str, Any]  # the searched values, by dotted key
Curve = tuple[tuple[int, float], ...]  # steps, each with a result where lower is better

# Counts the ways of searching that optbench has had, since a report describes a stored search.
PROTOCOL = 2


class Trial(NamedTuple):
    """One that has the shared seed never has a `stop`, since a grid may ask for the same run."""

    number: int
    point: Point
    own_seed: bool = False  # otherwise it has the seed that its search's trials share
    stop: EarlyStop | None = None


class Outcome(NamedTuple):
    """How a trial ended."""

    loss: float  # lower is better; infinite if it gave no result
    curve: Curve = ()
    stopped: bool = False  # if so, `loss` is as far as it came
    update_size: float | None = None

    @property
    def is_whole(self) -> bool:
        """Whether it ran to the end and has a result."""
        return self.loss < math.inf and not self.stopped


OutcomeOf = Callable[[Trial], Outcome | None]  # None until the trial ends


class SearchResult(NamedTuple):
    """Where one search stands."""

    trials: list[Trial]  # all that are known so far
    most: int  # how many there may be in the end
    winner: Trial | None = None  # once it is over, if any trial gave a result
    converged: bool | None = None  # once it is over, if its method can tell
    protocol: int = PROTOCOL


def tuning_seed(tune: Tune, repeat: int, trial: Trial | None = None) -> int:
    """The seed that a search's trials share, or a trial's own. No final run has either."""
    search = 1000 * tune.seed + repeat
    if trial is None or not trial.own_seed:
        return MAX_SEED + 1 + search
    # Above every shared seed, and below 2**31.
    return 2 * (MAX_SEED + 1) + (1009 * search + trial.number) % 10**8
