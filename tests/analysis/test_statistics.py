import itertools

import numpy as np
import pytest
from analysis.studies import NOISE, OptimizerInfo, answer, bowl, study
from scipy import stats

from optbench.analysis import statistics

RANDOM = np.random.default_rng(7)
BASE, NEAR, FAR = 2 + RANDOM.normal(0, 0.02, (3, 6)) + [[0], [0], [-0.1]]


def assert_matches(row, reference):
    assert row["p"] == pytest.approx(reference.pvalue, rel=1e-9)
    assert row["delta_ci"] == pytest.approx(list(reference.confidence_interval()), rel=1e-9)


def test_paired_rows_match_scipy_and_holm():
    rows = answer(
        study({"a": OptimizerInfo(BASE), "near": OptimizerInfo(NEAR), "far": OptimizerInfo(FAR)})
    )["rows"]
    for label, values in (("near", NEAR), ("far", FAR)):
        assert_matches(rows[label], stats.ttest_rel(values, BASE))
        assert rows[label]["mean"] == pytest.approx(values.mean())
        assert rows[label]["sd"] == pytest.approx(values.std(ddof=1))
    assert rows["far"]["p_adjusted"] == pytest.approx(2 * rows["far"]["p"])
    assert rows["near"]["p_adjusted"] == pytest.approx(rows["near"]["p"])
    assert [row["verdict"] for row in rows.values()] == ["baseline", "inconclusive", "better"]


def test_runs_are_paired_by_seed_not_by_order():
    shuffled = OptimizerInfo(FAR[::-1], seeds=[5, 4, 3, 2, 1, 0])
    row = answer(study({"a": OptimizerInfo(BASE), "b": shuffled}))["rows"]["b"]
    assert_matches(row, stats.ttest_rel(FAR, BASE))


def test_unlike_seeds_use_welch():
    rival = OptimizerInfo(FAR[:4], seeds=[0, 1, 2, 9])
    row = answer(study({"a": OptimizerInfo(BASE), "b": rival}))["rows"]["b"]
    assert row["test"] == "welch"
    assert_matches(row, stats.ttest_ind(FAR[:4], BASE, equal_var=False))


def test_repeated_searches_are_the_unit():
    entrants = {
        "a": OptimizerInfo(BASE, bowl(), repeats=3),
        "b": OptimizerInfo(FAR, bowl(), repeats=3),
    }
    row = answer(study(entrants))["rows"]["b"]
    assert row["unit"] == "search"
    assert_matches(row, stats.ttest_rel(FAR.reshape(2, 3).mean(0), BASE.reshape(2, 3).mean(0)))


def test_one_surviving_search_gives_no_verdict():
    rival = OptimizerInfo([1.0, "failed", 1.01, "failed", 1.02, "failed"], bowl(), repeats=2)
    row = answer(study({"a": OptimizerInfo(BASE, bowl(), repeats=2), "b": rival}))["rows"]["b"]
    assert (row["p"], row["verdict"]) == (None, "inconclusive")


def test_a_higher_goal_reverses_the_verdict():
    results = study({"a": OptimizerInfo(BASE), "b": OptimizerInfo(FAR)})
    assert answer(results, goal="max")["rows"]["b"]["verdict"] == "worse"


@pytest.mark.parametrize(("baseline", "verdict"), [([2.0], "inconclusive"), (2 + NOISE, "better")])
def test_one_seed_or_no_variance_gives_no_interval(baseline, verdict):
    entrants = {"a": OptimizerInfo(baseline), "b": OptimizerInfo(np.add(baseline, -0.1))}
    row = answer(study(entrants))["rows"]["b"]
    assert row["delta"] == pytest.approx(-0.1)
    assert (row["delta_ci"], row["p"], row["verdict"]) == (None, None, verdict)


def test_a_row_with_a_diverged_seed_is_never_better():
    rival = OptimizerInfo([*FAR[:5], np.nan])
    row = answer(study({"a": OptimizerInfo(BASE), "b": rival}))["rows"]["b"]
    assert (row["seeds"], row["diverged"], row["verdict"]) == (6, 1, "inconclusive")
    assert row["p_adjusted"] < 0.05
    assert row["mean"] == pytest.approx(FAR[:5].mean())


def test_tuning_runs_stay_out_of_the_mean():
    row = answer(study({"a": OptimizerInfo(BASE, bowl(floor=0.5))}))["rows"]["a"]
    assert (row["seeds"], row["mean"]) == (6, pytest.approx(BASE.mean()))


def test_huge_finite_losses_do_not_overflow():
    row = answer(study({"a": OptimizerInfo(BASE), "b": OptimizerInfo(1e200 * NEAR)}))["rows"]["b"]
    assert row["sd"] == pytest.approx(1e200 * NEAR.std(ddof=1))
    assert row["verdict"] == "worse"


def test_holm_keeps_the_order_of_p_values():
    assert statistics.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_equal_optimizers_seldom_get_a_verdict():
    random, workloads, wrong = np.random.default_rng(0), 1500, 0
    for _ in range(workloads):
        baseline, *rivals = random.normal(size=5) + random.normal(size=(4, 5))
        p = [statistics.difference(rival, baseline, paired=True).p for rival in rivals]
        wrong += min(statistics.holm(p)) < 0.05
    assert 0.03 < wrong / workloads < 0.06


@pytest.mark.parametrize(("delta", "comparisons"), [(1.0, 1), (0.5, 1), (0.5, 3)])
def test_seeds_needed_gives_about_eighty_percent_power(delta, comparisons):
    n = statistics.seeds_needed(delta, 1.0, comparisons, have=3)
    critical = stats.t.isf(0.025 / comparisons, n - 1)
    assert 0.79 < stats.nct.sf(critical, n - 1, delta * n**0.5) < 0.85


def test_expected_best_is_the_mean_over_all_subsets():
    assert statistics.expected_best([1, 2, 3], 2) == pytest.approx(8 / 3)
    scores = np.sort(NEAR)
    for n in range(1, 7):
        subsets = [max(subset) for subset in itertools.combinations(scores, n)]
        assert statistics.expected_best(scores, n) == pytest.approx(np.mean(subsets))


def test_diverged_trials_count_as_worst():
    trials = [({"learning_rate": r}, v) for r, v in [(1e-3, 1.0), (1e-2, 3.0), (1e-1, np.nan)]]
    curve = answer(study({"a": OptimizerInfo(BASE, trials)}))["expected_best"]["a"]
    assert curve == pytest.approx([7 / 3, 5 / 3, 1])
