"""A search is a pure function of its trials' losses."""

import math

import pytest

from optbench.recipe.schema import Tune
from optbench.recipe.spaces import Space
from optbench.search.halton import search

GRID = {"learning_rate": Space("grid", (0.1, 0.2, 0.3))}


@pytest.mark.parametrize(
    ("losses", "winner"),
    [
        ([2, 1, 3], 1),
        ([2, 1, 1], 1),
        ([math.inf, math.inf, 9], 2),
        ([math.inf] * 3, None),
        ([1, 2, None], None),
    ],
)
def test_the_best_trial_wins_once_all_have_ended(losses, winner):
    trials, winners = search(GRID, Tune(), lambda trial: losses[trial.number])
    assert [trial.point["learning_rate"] for trial in trials] == [0.1, 0.2, 0.3]
    assert winners == ({} if winner is None else {0: trials[winner]})


def test_each_repeat_ends_on_its_own():
    trials, winners = search(GRID, Tune(repeats=2), lambda t: -t.number if t.repeat else None)
    assert len(trials) == 6 and winners == {1: trials[5]}
