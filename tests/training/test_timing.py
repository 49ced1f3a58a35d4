"""The rule for step costs, on made-up clock readings."""

import itertools

import jax
import pytest
from support import jobs

from optbench.training import timing
from optbench.training.job import Control
from optbench.training.placement import Placement


@pytest.mark.parametrize(
    ("readings", "expected", "busy"),
    [
        ([1.02, 1.0, 1.05, 0.1], 1.0, False),
        ([3.0, 1.02, 2.0, 1.0, 1.05, 0.1], 1.0, False),
        (itertools.count(2), 2, True),
    ],
    ids=["quiet", "disturbed", "never steady"],
)
def test_rounds_go_on_until_three_agree(tmp_path, monkeypatch, caplog, readings, expected, busy):
    trainer, found = jobs(tmp_path)
    (job,), place = found.values(), Placement(jax.devices()[:1])
    in_turn = itertools.chain.from_iterable((reading, 5.0) for reading in readings)
    monkeypatch.setattr(timing, "_seconds_per_step", lambda *_: next(in_turn))
    assert trainer.step_seconds([job, job], place, Control()) == [expected, 5.0]
    assert ("too busy" in caplog.text) == busy
