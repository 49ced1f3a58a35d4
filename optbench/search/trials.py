"""What a search method is given, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from optbench.recipe.schema import MAX_SEED, Tune


class Trial(NamedTuple):
    repeat: int  # which of the independent searches it belongs to
    number: int
    point: dict[str, Any]  # the searched values, by dotted key


# A trial's result, where lower is better. Infinite if it gave none, and None until it ends.
Loss = Callable[[Trial], float | None]
# Every trial that is known so far, and the winner of each repeat that is over and has one.
Standing = tuple[list[Trial], dict[int, Trial]]


def tuning_seed(tune: Tune, repeat: int) -> int:
    return MAX_SEED + 1 + 1000 * tune.seed + repeat
