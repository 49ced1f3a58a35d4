"""The rule for step costs, on made-up clock readings."""

import itertools
import math

import jax
import numpy as np
import pytest
from support import specs, table, write_recipe

from optbench.backends.control import Control
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training import timing


def measured(folder, monkeypatch, rounds):
    """The costs, and how many rounds were left unused."""
    compiler, found = specs(folder)
    (spec,), readings = found.values(), iter(np.ravel(rounds))
    monkeypatch.setattr(timing, "_seconds_per_step", lambda *_: next(readings))
    costs = timing.step_seconds(
        [spec] * len(rounds[0]), compiler, Placement(jax.devices()[:1]), Control()
    )
    return costs.seconds, len(list(readings)) // len(rounds[0])


def test_drift_and_one_disturbance_leave_the_ratio_alone(tmp_path, monkeypatch, caplog):
    rounds = np.outer([1, 3, 2, 1, 2, 2, 2], [1, 1.5, math.nan])
    rounds[1, 0] *= 4
    costs, unused = measured(tmp_path, monkeypatch, rounds)
    assert costs == pytest.approx([2, 3, math.nan], nan_ok=True)
    assert unused == 2 and not caplog.messages


def test_readings_that_never_settle_are_reported(tmp_path, monkeypatch, caplog):
    _, unused = measured(tmp_path, monkeypatch, [[1, 3], [3, 1]] * 8)
    assert unused == 1 and "too busy" in caplog.text


@pytest.mark.parametrize("busy", [False, True])
def test_a_busy_machine_is_remembered_with_its_timings(cli, tmp_path, monkeypatch, busy):
    readings = itertools.cycle([1, 3, 3, 1] if busy else [1, 3])
    monkeypatch.setattr(timing, "_BAD_ERROR", 0.07)
    monkeypatch.setattr(timing, "_seconds_per_step", lambda *_: next(readings))
    optimizers = {"adamw": {"learning_rate": 0.01}, "sgd": {"learning_rate": 0.1}}
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    # The quartiles of the readings are ±ln √3 about their round's mean, in 15 rounds.
    expected = 0.93 * math.log(3) / math.sqrt(15) if busy else math.nan
    assert list(table(tmp_path, "runs").timing_error) == pytest.approx([expected] * 2, nan_ok=True)
    for format in ("table", "markdown", "latex"):
        assert ("The machine was busy" in cli("compare", "--format", format).out) == busy
