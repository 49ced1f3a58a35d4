import shlex

import numpy as np
import pandas as pd
import pytest
from analysis.studies import NOISE, RATES, OptimizerInfo, answer, bowl, sound, study
from scipy.stats import qmc

from optbench.analysis.edges import edges
from optbench.analysis.tuning import Search

MUON = 1.8 + NOISE[::-1]
TRIALS = bowl(floor=1.8)
BEHIND_UNTIL_LATE = np.add.outer(NOISE[::-1], [4, 3.5, 3, 2.8, 2.6, 2.5, 2.4, 2.3, 2.2, 2.1, 1.8])
CASES = {
    "unequal_tuning": OptimizerInfo(MUON, bowl(floor=1.8, count=4)),
    "edge_optimum": OptimizerInfo(MUON, bowl(best=1.0, floor=1.8)),
    "tuning_noise": OptimizerInfo(1.999 + NOISE[::-1], bowl()),
    "idle_search": OptimizerInfo(MUON, [(settings, 1.8) for settings, _ in TRIALS]),
    "few_seeds": OptimizerInfo(MUON[:2], TRIALS),
    "unfinished": OptimizerInfo([*MUON, "unfinished"], TRIALS),
    "failed": OptimizerInfo([*MUON, "failed"], TRIALS, run={"error": "Traceback\nValueError: no"}),
    "ranking_flip": OptimizerInfo(BEHIND_UNTIL_LATE, TRIALS),
    "diverged": OptimizerInfo([*MUON, np.nan], TRIALS),
    "mostly_clipped": OptimizerInfo(MUON, TRIALS, logged={"unclipped_share": 0.02}),
    "often_skipped": OptimizerInfo(MUON, TRIALS, run={"skipped_steps": 900}),
    "mixed_conditions": OptimizerInfo(MUON, TRIALS, run={"device": "H100"}),
}


def warnings(entrants):
    return answer(study(entrants))["warnings"]


def codes(entrants):
    return [warning["code"] for warning in warnings(entrants)]


@pytest.mark.parametrize("code", CASES)
def test_each_fault_raises_its_own_warning_only(code):
    assert codes(sound(muon=CASES[code])) == [code]


@pytest.mark.parametrize(
    "entrants",
    [
        sound(),
        sound(
            muon=OptimizerInfo(
                MUON, TRIALS, logged={"unclipped_share": 0.3}, run={"skipped_steps": 1}
            )
        ),
        {"adamw": OptimizerInfo(2 + NOISE), "muon": OptimizerInfo(MUON)},
        {
            "adamw": OptimizerInfo(2 + NOISE, bowl(), repeats=5),
            "b": OptimizerInfo(MUON + 0.2, bowl(), repeats=5),
        },
        sound(muon=OptimizerInfo([[4, 3.9, 3.8, *[1.8 + n] * 8] for n in NOISE[::-1]], TRIALS)),
    ],
    ids=["sound", "unclipped", "nobody tuned", "repeated searches", "crossed early"],
)
def test_a_sound_study_gets_no_warning(entrants):
    assert warnings(entrants) == []


@pytest.mark.parametrize(("gap", "expected"), [(0.1, ["tuning_noise"]), (0.2, [])])
def test_tuning_noise_goes_by_the_runners_up_and_not_the_worst_of_them(gap, expected):
    lags = [0.9, 0.5, 0.25, 0.0, 0.05, 0.4, 0.7, 1.0]
    trials = [(settings, 2 + gap + lag) for (settings, _), lag in zip(TRIALS, lags, strict=True)]
    assert codes(sound(muon=OptimizerInfo(2 + gap + NOISE[::-1], trials))) == expected


def test_one_seed_is_summarised_as_untested():
    summary = answer(study({"adamw": OptimizerInfo([2.0]), "muon": OptimizerInfo([1.0])}))[
        "summary"
    ]
    assert "muon has no verdict" in summary


def test_an_untuned_baseline_is_unequal_tuning():
    (warning,) = warnings(sound(adamw=OptimizerInfo(2 + NOISE)))
    assert (warning["code"], warning["optimizer"]) == ("unequal_tuning", "adamw")


def test_a_diverged_baseline_leads_the_summary():
    workload = answer(study(sound(adamw=OptimizerInfo([*(2 + NOISE), np.nan], bowl()))))
    assert workload["summary"].startswith("The baseline, adamw, diverged on 1 of 6 seeds.")


def test_an_optimizer_whose_trials_all_diverged_keeps_its_row():
    workload = answer(study(sound(muon=OptimizerInfo([], [(s, np.nan) for s, _ in TRIALS]))))
    assert workload["rows"]["muon"]["mean"] is None
    assert [warning["code"] for warning in workload["warnings"]] == ["diverged"]
    assert "muon diverged" in workload["summary"]


def test_an_absent_baseline_gives_no_verdicts():
    workload = answer(study(sound(), baseline="sgd"))
    assert {row["verdict"] for row in workload["rows"].values()} == {"inconclusive"}
    assert [warning["code"] for warning in workload["warnings"]] == ["no_baseline"]


def test_unfinished_runs_are_left_out():
    row = answer(study(sound(muon=CASES["unfinished"])))["rows"]["muon"]
    assert (row["seeds"], row["unfinished"], row["mean"]) == (5, 1, pytest.approx(MUON.mean()))


@pytest.mark.parametrize(
    ("key", "axis", "points", "wider"),
    [
        (
            "learning_rate",
            {"grid": [1e-3, 1e-2, 0.1]},
            [0.1, 1e-2, 1e-3],
            "[0.0001, 0.001, 0.01, 0.1]",
        ),
        ("b2", {"grid": [0.7, 0.9, 0.97]}, [0.7, 0.9, 0.97], "[0.7, 0.9, 0.97, 0.99]"),
        ("k", {"grid": [2, 4, 8]}, [2, 4, 8], "[2, 4, 8, 16]"),
        ("weight_decay", {"grid": [0, 0.1, 0.2]}, [0.2, 0.1, 0], None),
        ("nesterov", {"grid": [False, True]}, [False, True], None),
    ],
)
def test_the_edge_warning_gives_the_option_that_lengthens_a_grid(key, axis, points, wider):
    trials = [({key: point}, 3.0 - 0.3 * rank) for rank, point in enumerate(points)]
    found = warnings({"my opt": OptimizerInfo(MUON, trials, {key: axis})})
    options = [shlex.split(warning["message"].split("`")[1]) for warning in found]
    expected = ["--set", f"optimizers.my opt.{key}={{{next(iter(axis))}: {wider}}}"]
    assert options == ([expected] if wider else [])


@pytest.mark.parametrize(
    ("trials", "options"), [(8, "trials=64`"), (20, "trials=76 --set tune.start_trials=20`")]
)
def test_the_remedy_for_a_narrow_range_is_adaptive_tuning_that_keeps_its_trials(trials, options):
    (warning,) = warnings({"muon": OptimizerInfo(MUON, bowl(best=1.0, count=trials))})
    assert f"`--set tune.method=adaptive --set tune.{options}" in warning["message"]


def adaptive(finals, trials, converged=True, cap=64):
    described = {"method": "adaptive", "cap": cap, "converged": converged, "not_searched": []}
    return OptimizerInfo(finals, trials, described=described)


def test_adaptive_searches_under_one_cap_are_equal_wherever_they_stop():
    adamw = adaptive(2 + NOISE, bowl(count=22))
    assert codes({"adamw": adamw, "muon": adaptive(MUON, bowl(best=1.0, floor=1.8))}) == []
    assert codes({"adamw": adamw, "muon": adaptive(MUON, TRIALS, cap=30)}) == ["unequal_tuning"]
    assert codes({"adamw": adamw, "muon": OptimizerInfo(MUON)}) == ["unequal_tuning"]


def test_a_search_that_its_cap_cut_short_is_given_a_larger_one():
    (warning,) = warnings({"muon": adaptive(MUON, TRIALS, converged=False, cap=8)})
    assert warning["code"] == "not_converged" and "`--set tune.trials=64`" in warning["message"]


def test_the_edge_warning_keeps_a_declared_factor_below_one():
    grid = [0.7, 0.9, 0.97]
    trials = [({"adam_b2": point}, 3.0 - point) for point in grid]
    results = study({"muon": OptimizerInfo(MUON, trials, {"adam_b2": {"grid": grid}})})
    results.study["workloads"]["demo"]["optimizers"]["muon"]["averaging_factors"] = ["adam_b2"]
    assert "[0.7, 0.9, 0.97, 0.99]" in answer(results)["warnings"][0]["message"]


def edge_rate(axes, optimum, studies=40):
    """How often the first axis is flagged, for a noisy bowl with its optimum there."""
    random, fired = np.random.default_rng(axes), 0
    space = {f"x{axis}": RATES["learning_rate"] for axis in range(axes)}
    for _ in range(studies):
        points = qmc.Halton(axes, seed=random).random(8)
        centre = [optimum, *[0.5] * (axes - 1)]
        losses = pd.Series(((points - centre) ** 2).sum(1) + random.normal(0, 0.005, 8))
        settings = pd.DataFrame(10 ** (3 * points - 4), columns=list(space))
        fired += any(e.key == "x0" for e in edges(Search("a", space, settings, losses, 1), 0.005))
    return fired / studies


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_edge_warning_tells_a_centred_optimum_from_one_outside(axes):
    assert edge_rate(axes, optimum=0.5) <= 0.05
    assert edge_rate(axes, optimum=1.3) >= 0.75


def test_seeds_that_are_still_to_come_are_not_too_few():
    assert codes(sound(muon=OptimizerInfo([*MUON[:2], "unfinished"], TRIALS))) == ["unfinished"]


@pytest.mark.parametrize(("seeds", "more"), [(3, " --set seeds=5"), (5, "")])
def test_the_remedy_for_search_luck_leaves_each_search_a_seed(seeds, more):
    close = OptimizerInfo(1.999 + NOISE[:seeds], bowl())
    (warning,) = warnings({"adamw": OptimizerInfo(2 + NOISE[:seeds], bowl()), "muon": close})
    assert f"`--set tune.repeats=5{more}`" in warning["message"]


def test_a_copy_of_the_baseline_is_called_the_same():
    workload = answer(study(sound(muon=OptimizerInfo(2 + NOISE, bowl()))))
    assert "muon has the same result" in workload["summary"] and workload["warnings"] == []
