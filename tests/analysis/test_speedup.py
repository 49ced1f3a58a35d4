import numpy as np
import pandas as pd
import pytest
from analysis.studies import NOISE, OptimizerInfo, study
from scipy.optimize import curve_fit

from optbench.analysis import speedup
from optbench.analysis.comparison import compare
from optbench.analysis.resampling import interval, resampled_means

BUDGETS = (100, 200, 400, 800)


def law(steps):
    return 2 + 10 * steps**-0.5


def workloads(baseline=law, factor=1.5, budgets=BUDGETS, **options):
    entrants = {
        f"steps_{steps}": (
            steps,
            {
                "adamw": OptimizerInfo(baseline(steps) + NOISE),
                "sophia": OptimizerInfo(
                    law(factor * steps) + NOISE[::-1], run={"step_seconds": 0.02}
                ),
            },
        )
        for steps in budgets
    }
    return compare(study(None, budgets=entrants), **options).to_dict()["workloads"]


def test_the_worked_example():
    budgets = np.array([1.0, 4, 16])
    fitted = speedup.fit_law(budgets, budgets**-0.5 + 2)
    assert [fitted.a, fitted.b, fitted.c] == pytest.approx([1, 0.5, 2], rel=1e-6)
    assert fitted.budget_for(2.5) / 2 == pytest.approx(2, rel=1e-6)


def test_the_fit_matches_scipy_on_noisy_losses():
    budgets = np.array([100.0, 200, 400, 800, 1600])
    losses = law(budgets) + NOISE
    reference, _ = curve_fit(lambda d, a, b, c: a * d**-b + c, budgets, losses, [10, 0.5, 2])
    fitted = speedup.fit_law(budgets, losses)
    assert [fitted.a, fitted.b, fitted.c] == pytest.approx(reference, rel=1e-4)


def test_a_known_speedup_is_recovered_and_flagged_outside_the_fit():
    found = workloads()
    for workload in found:
        row = workload["rows"][1]
        assert row["speedup"] == pytest.approx(1.5, rel=1e-5)
        assert row["speedup_in_seconds"] == pytest.approx(0.75, rel=1e-5)
        assert row["speedup_ci"][0] < 1.5 < row["speedup_ci"][1]
    assert [w["rows"][1]["speedup_extrapolated"] for w in found] == [False, False, False, True]
    assert [[x["code"] for x in w["warnings"]] for w in found] == [[], [], [], ["extrapolated"]]


def test_two_budgets_give_no_speedup():
    assert [w["rows"][1]["speedup"] for w in workloads(budgets=(100, 200))] == [None, None]


def test_a_loss_that_the_baseline_never_reaches_gives_no_number():
    row = workloads(baseline=lambda steps: law(steps) + 5)[0]["rows"][1]
    assert (row["speedup"], row["speedup_extrapolated"]) == (None, True)


@pytest.mark.parametrize("baseline", [lambda steps: 3.0, lambda steps: 3 - (steps / 1000) ** 2])
def test_a_baseline_that_is_no_power_law_gives_no_speedup(baseline):
    workload = workloads(baseline)[0]
    assert workload["rows"][1]["speedup"] is None
    assert "poor_fit" in [warning["code"] for warning in workload["warnings"]]


def test_the_interval_covers_the_truth_with_few_seeds():
    random, budgets, covered = np.random.default_rng(0), np.array(BUDGETS, float), 0

    def draws(steps):
        return resampled_means(pd.Series(law(steps) + random.normal(0, 0.01, 4)))[:200]

    for _ in range(60):
        fits = speedup.fit_law(budgets, np.stack([draws(steps) for steps in budgets], -1))
        low, high = interval(fits.budget_for(draws(300)) / 200)
        covered += low < 1.5 < high
    assert covered >= 54


def test_a_misfit_alone_never_sets_an_equal_optimizer_apart():
    losses = {400: 2.013, 800: 1.7834, 1600: 1.6001, 3200: 1.5234}
    entrants = {
        str(steps): (
            steps,
            {"a": OptimizerInfo(loss + NOISE / 9), "b": OptimizerInfo(loss + NOISE[::-1] / 9)},
        )
        for steps, loss in losses.items()
    }
    rows = [w["rows"][1] for w in compare(study(None, budgets=entrants)).to_dict()["workloads"]]
    assert min(row["speedup"] for row in rows) < 0.96
    assert all(row["speedup_ci"][0] < 1 < row["speedup_ci"][1] for row in rows)
