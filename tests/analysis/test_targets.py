import numpy as np
import pytest
from analysis.studies import OptimizerInfo, answer, study


def row(*curves, **options):
    return answer(study({"a": OptimizerInfo(list(curves))}), **options)["rows"]["a"]


def test_the_first_evaluation_that_meets_the_target_counts():
    found = row([3, 1.9, 1.5], target=2)
    assert (found["reached"], found["steps_to_target"]) == (1, 50)
    assert found["seconds_to_target"] == pytest.approx(0.5)


def test_equality_meets_the_target_in_both_directions():
    assert row([3, 2, 2.5], target=2)["steps_to_target"] == 50
    assert row([1, 1.5, 2], target=2, goal="max")["steps_to_target"] == 100


def test_a_miss_is_infinite_in_the_median_and_past_the_end_in_the_mean():
    found = row([3, 1, 1], [3, 3, 1], [3, 3, 3], target=2)
    assert (found["reached"], found["steps_to_target"]) == (2, 100)
    assert found["mean_steps_to_target"] == pytest.approx((50 + 100 + 150) / 3)
    half = row([3, 1, 1], [3, 3, 3], target=2)
    assert (half["steps_to_target"], half["seconds_to_target"]) == (None, None)


def test_diverging_early_is_not_a_quick_miss():
    assert row(np.nan, target=2)["mean_steps_to_target"] == 110


def test_the_default_target_is_the_baselines_worst_final_value():
    workload = answer(study({"a": OptimizerInfo([2.0, 2.2, 2.1])}))
    assert (workload["target"], workload["target_source"]) == (2.2, "baseline")
    assert workload["rows"]["a"]["reached"] == 3


def test_a_recipes_target_does_not_follow_another_metric():
    results = study({"a": OptimizerInfo([2.0, 2.2])}, target=3.0)
    assert answer(results)["target"] == 3.0
    tested = answer(results, metric="test_loss")
    assert (tested["target"], tested["rows"]["a"]["mean"]) == (2.7, pytest.approx(2.6))
    assert tested["rows"]["a"]["steps_to_target"] is None
