"""Studies whose runs have their own names for the metrics, and none of our trainer's costs."""

import numpy as np
import pytest

from optbench.analysis.comparison import compare
from optbench.store.results import Results
from tests.analysis.studies import NOISE, OptimizerInfo, answer, bowl, sound, study

COSTS = ["step_seconds", "bridge_step_seconds", "state_bytes", "gradient_evaluations"]


def with_one_metric(optimizers, metric, goal="min"):
    """A study that logged nothing but its steps and one metric."""
    ours = study(optimizers, metric=metric, goal=goal, selection_metric=metric, selection_goal=goal)
    curves = ours.metrics.drop(columns=["test_loss", "grad_norm", "learning_rate"])
    curves[metric] = curves.pop("val_loss") * {"min": 1, "max": -1}[goal]
    curves["train_seconds"] = np.nan
    runs = ours.runs.assign(**dict.fromkeys(COSTS, np.nan))
    return Results(runs, curves, ours.study)


@pytest.mark.parametrize("metric, goal", [("loss", "min"), ("reward", "max")])
def test_another_name_for_the_metric_gives_the_same_answer(metric, goal):
    expected = answer(study(sound()))
    found = answer(with_one_metric(sound(), metric, goal))
    assert found["summary"] == f"Against adamw on {metric}: muon is better."
    assert found["warnings"] == []
    for name in ("p", "search_luck", "steps_to_target"):
        assert found["rows"]["muon"][name] == pytest.approx(expected["rows"]["muon"][name])
    assert [found["rows"]["muon"][name] for name in COSTS] == [None] * len(COSTS)


def test_an_idle_search_is_seen_in_whichever_loss_was_logged():
    idle = OptimizerInfo(2.0 + NOISE, bowl(depth=0))
    found = answer(with_one_metric(sound(adamw=idle), "loss"))
    assert "idle_search" in [warning["code"] for warning in found["warnings"]]
    assert "the baseline had one setting against 8" in found["rows"]["muon"]["withheld"]


def test_a_finished_run_without_a_finite_metric_counts_as_diverged():
    results = with_one_metric(sound(), "reward", "max")
    curves = results.metrics
    last_row = curves.index[(curves.optimizer == "muon") & (curves.phase == "final")][-1]
    curves.loc[last_row, "reward"] = np.nan
    _, muon = compare(results).findings[0].rows
    assert (muon.diverged, muon.verdict) == (1, "inconclusive")
