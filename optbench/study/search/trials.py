"""What a search method is given, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from optbench.recipe.schema import MAX_SEED, Tune

Point = dict[str, Any]  # the searched values, by dotted key


class Trial(NamedTuple):
    number: int
    point: Point
    own_seed: bool = False  # otherwise it has the seed that its search's trials share


# A trial's result, where lower is better. Infinite if it gave none, and None until it ends.
Loss = Callable[[Trial], float | None]


class Scales(NamedTuple):
    """What a search's scans found, which one that starts from its winner need not find again."""

    untrained: float | None  # the result at the lowest rate
    decays: dict[str, float]  # each decay's unit, as a multiple of the usual one


class SearchResult(NamedTuple):
    """Where one search stands."""

    trials: list[Trial]  # all that are known so far
    most: int  # how many there may be in the end
    winner: Trial | None = None  # once it is over, if any trial gave a result
    converged: bool | None = None  # once it is over, if its method can tell
    scales: Scales | None = None  # once an adaptive search is over


def tuning_seed(tune: Tune, repeat: int, trial: Trial | None = None) -> int:
    """The seed that a search's trials share, or a trial's own. No final run has either."""
    search = 1000 * tune.seed + repeat
    if trial is None or not trial.own_seed:
        return MAX_SEED + 1 + search
    # Above every shared seed, and below 2**31.
    return 2 * (MAX_SEED + 1) + (1009 * search + trial.number) % 10**8
