"""A search is a pure function of its trials' losses."""

import math

import pytest

from optbench.study.search.halton import search
from optbench.study.search.trials import Outcome

POINTS = [{"learning_rate": rate} for rate in (0.1, 0.2, 0.3)]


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
    outcomes = [loss and Outcome(loss) for loss in losses]
    standing = search(POINTS, lambda trial: outcomes[trial.number])
    assert [trial.point for trial in standing.trials] == POINTS
    assert standing.winner == (None if winner is None else standing.trials[winner])
