"""The rule for step costs, on made-up clock readings."""

import math

import jax
import numpy as np
import pytest
from support import specs

from optbench.devices.placement import Placement
from optbench.training import timing
from optbench.training.control import Control


def measured(folder, monkeypatch, rounds):
    """The costs, and how many rounds were left unused."""
    compiler, found = specs(folder)
    (spec,), readings = found.values(), iter(np.ravel(rounds))
    monkeypatch.setattr(timing, "_seconds_per_step", lambda *_: next(readings))
    costs = timing.step_seconds(
        [spec] * len(rounds[0]), compiler, Placement(jax.devices()[:1]), Control()
    )
    return costs, len(list(readings)) // len(rounds[0])


def test_drift_and_one_disturbance_leave_the_ratio_alone(tmp_path, monkeypatch, caplog):
    rounds = np.outer([1, 3, 2, 1, 2, 2, 2], [1, 1.5, math.nan])
    rounds[1, 0] *= 4
    costs, unused = measured(tmp_path, monkeypatch, rounds)
    assert costs == pytest.approx([2, 3, math.nan], nan_ok=True)
    assert unused == 2 and not caplog.messages


def test_readings_that_never_settle_are_reported(tmp_path, monkeypatch, caplog):
    _, unused = measured(tmp_path, monkeypatch, [[1, 3], [3, 1]] * 8)
    assert unused == 1 and "too busy" in caplog.text
