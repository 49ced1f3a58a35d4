"""The verdict where a plain t test misleads: a lucky search, a blow-up, and a gap of rounding."""

import numpy as np
import pandas as pd
import pytest
from analysis.studies import NOISE, OptimizerInfo, answer, bowl, study
from scipy import stats
from support import write_recipe

SHARED = np.array([0.02, -0.035, 0.055, -0.01, -0.03])  # what a seed does to every optimizer


def logged(tmp_path, metric="val_loss", **values):
    rows = [(label, seed, 100, x) for label, own in values.items() for seed, x in enumerate(own)]
    table = pd.DataFrame(rows, columns=["optimizer", "seed", "step", metric])
    table.to_csv(tmp_path / "log.csv", index=False)
    return answer(tmp_path / "log.csv", goal="min" if metric == "value" else None)


def verdicts(workload, label="rival"):
    return tuple(workload["rows"][label][name] for name in ("verdict", "verdict_at_settings"))


def test_a_gap_that_only_pairing_shows_is_left_to_the_settings():
    ours, theirs = 2 + SHARED, 2.05 + SHARED + NOISE
    entrants = {
        "adamw": OptimizerInfo(ours, bowl()),
        "rival": OptimizerInfo(theirs, bowl(floor=2.05)),
    }
    workload = answer(study(entrants))
    row = workload["rows"]["rival"]
    assert verdicts(workload) == ("inconclusive", "worse")
    assert row["p"] == row["p_adjusted"] == pytest.approx(stats.ttest_rel(theirs, ours).pvalue)
    assert "At the selected settings rival is worse, but the luck" in workload["summary"]
    assert f"`--set seeds={row['seeds_needed']}`" in workload["summary"]


@pytest.mark.parametrize(("margin", "verdict"), [(0.999, "inconclusive"), (1.001, "worse")])
def test_the_interval_is_widened_by_the_trials_spread_in_quadrature(margin, verdict):
    lags, differences = [0.9, 0.5, 0.25, 0.0, 0.05, 0.4, 0.7, 1.0], NOISE[::-1] - NOISE
    gap = margin * np.hypot(0.15, stats.t.ppf(0.975, 4) * stats.sem(differences))
    trials = [(settings, 2 + gap + lag) for (settings, _), lag in zip(bowl(), lags, strict=True)]
    rival = OptimizerInfo(2 + gap + NOISE[::-1], trials)
    workload = answer(study({"adamw": OptimizerInfo(2 + NOISE, bowl()), "rival": rival}))
    assert verdicts(workload) == (verdict, "worse")
    assert workload["rows"]["rival"]["search_luck"] == pytest.approx(0.15)


def test_a_loser_that_kept_up_in_the_trials_may_have_picked_a_lucky_one():
    entrants = {
        "adamw": OptimizerInfo(2 + NOISE, bowl()),
        "rival": OptimizerInfo(2.1 + NOISE[::-1], bowl()),
    }
    workload = answer(study(entrants))
    assert verdicts(workload) == ("inconclusive", "worse")
    assert workload["summary"].endswith("settle it is `--set tune.repeats=5`.")


def test_repeats_are_not_offered_for_a_range_that_is_too_narrow():
    rival = OptimizerInfo(2.1 + NOISE[::-1], bowl(best=0.2, floor=1.99))
    summary = answer(study({"adamw": OptimizerInfo(2 + NOISE, bowl()), "rival": rival}))["summary"]
    assert summary.endswith("settle it is `--set tune.method=adaptive --set tune.trials=64`.")


def test_a_verdict_against_a_range_that_is_far_too_low_says_so():
    flat = [(settings, 2.5 - 1e-4 * number) for number, (settings, _) in enumerate(bowl())]
    workload = answer(
        study({"adamw": OptimizerInfo(2.5 + SHARED, flat), "b": OptimizerInfo(2 + NOISE, bowl())})
    )
    assert workload["summary"].endswith("But adamw may do better beyond the range searched.")
    assert [warning["code"] for warning in workload["warnings"]] == ["edge_optimum"]


def test_luck_cannot_excuse_a_loser_that_was_not_searched():
    tuned = OptimizerInfo(2 + SHARED, bowl(depth=5))
    workload = answer(study({"adamw": tuned, "rival": OptimizerInfo(2.04 + SHARED + NOISE)}))
    assert verdicts(workload) == ("worse", "worse")


def test_repeated_searches_need_no_allowance():
    ours, theirs = (
        OptimizerInfo(x, bowl(), repeats=5) for x in (2 + SHARED, 2.04 + SHARED + NOISE)
    )
    assert verdicts(answer(study({"adamw": ours, "rival": theirs}))) == ("worse", "worse")


def test_a_trial_that_blew_up_is_no_runner_up():
    trials = [({"learning_rate": 0.1}, 2.5), ({"learning_rate": 10.0}, 9e4)]
    rival = OptimizerInfo(2.5 + NOISE[::-1], trials, {"learning_rate": {"grid": [0.1, 10]}})
    workload = answer(study({"adamw": OptimizerInfo(2 + NOISE), "rival": rival}))
    assert verdicts(workload) == ("worse", "worse")


def test_adamw_is_not_called_worse_than_itself(cli, tmp_path):
    ranges = {"o7": [0.0037061, 0.37061], "o10": [0.0040129, 0.40129]}
    optimizers = {
        label: {"type": "adamw", "weight_decay": 0.1, "learning_rate": {"log_uniform": ends}}
        for label, ends in ranges.items()
    }
    train = {"steps": 100, "batch_size": 32, "schedule": {"type": "cosine", "warmup": "10%"}}
    model = {"type": "mlp", "hidden": [32]}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train=train, model=model, seeds=5)
    row = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"][1]
    assert row["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    "blown", [[40, 300, 5e3, 8e4, 3e5], [40, 41, 3e5], [40, 3e5], [1e300, 50, 1e200, 60, 70]]
)
@pytest.mark.parametrize("metric", ["val_loss", "value"])
def test_a_rival_that_blows_up_is_worse(tmp_path, blown, metric):
    workload = logged(tmp_path, metric, adamw=1 + NOISE[: len(blown)], rival=blown)
    assert verdicts(workload) == ("worse", "worse")


def test_a_blow_up_is_worse_than_a_noisy_baseline_and_on_two_seeds(tmp_path):
    noisy = logged(tmp_path, adamw=[0.6, 1.3, 1, 0.9, 1.2], rival=[40, 3e5, 500, 9e3, 77])
    two = answer(
        study(
            {"adamw": OptimizerInfo([2.0, 2.1]), "rival": OptimizerInfo([[4, 9, 50], [4, 9, 3e5]])}
        )
    )
    assert verdicts(noisy) == verdicts(two) == ("worse", "worse")


@pytest.mark.parametrize(("size", "verdict"), [(1e-14, "inconclusive"), (1e-9, "worse")])
def test_losses_that_are_zero_to_rounding_are_alike(size, verdict):
    adamw, rival = (OptimizerInfo([[4, 1, size * (x + n)] for n in NOISE]) for x in (1, 20))
    assert verdicts(answer(study({"adamw": adamw, "rival": rival})))[0] == verdict


def test_a_rival_that_blows_up_on_some_seeds_has_diverged_and_is_never_better(tmp_path):
    workload = logged(tmp_path, adamw=2 + NOISE, rival=[1.5, 1.51, 40, 1.49, 3e5])
    assert (workload["rows"]["rival"]["diverged"], verdicts(workload)[0]) == (2, "inconclusive")
    assert "rival has no verdict, because it diverged on 2 of 5 seeds" in workload["summary"]


def test_one_blown_up_seed_of_the_baseline_is_named_and_hides_nothing(tmp_path):
    adamw = [2.01, 2.03, 1.99, 2.0, 90000.0]
    workload = logged(tmp_path, adamw=adamw, good=1.5 + NOISE, bad=2.5 + NOISE)
    assert workload["summary"].startswith("The baseline, adamw, diverged on 1 of 5 seeds.")
    assert [verdicts(workload, x)[0] for x in ("good", "bad")] == ["better", "inconclusive"]
    assert "seed 4, which blew up to a finite val_loss of 90,000" in str(workload["warnings"])


def test_sgd_at_a_wild_rate_is_worse(cli, tmp_path):
    wild = {f"sgd{x}": {"type": "sgd", "learning_rate": x, "momentum": 0.9} for x in (30, 100)}
    recipe = write_recipe(tmp_path, optimizers={"adamw": {"learning_rate": 0.01}, **wild}, seeds=5)
    rows = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"]
    assert [row["verdict"] for row in rows] == ["baseline", "worse", "worse"]


@pytest.mark.parametrize(
    ("finals", "logs"),
    [
        ([[4, 1, x] for x in (1e-9, 1e-6, 3e-8, 1e-4)], {}),
        ([[4, 1, x] for x in (45, 50, 48)], {"train_loss": 0.001}),
    ],
    ids=["losses near zero", "overfitted"],
)
def test_a_run_that_trained_has_not_blown_up(finals, logs):
    row = answer(study({"adamw": OptimizerInfo(finals, logged=logs)}))["rows"]["adamw"]
    assert row["diverged"] == 0


@pytest.mark.parametrize(
    ("metric", "adamw", "rival", "verdict"),
    [
        ("val_accuracy", [0.9333, 0.95, 0.9567], [0.9367, 0.9533, 0.96], "inconclusive"),
        ("val_accuracy", [93.33, 95.0, 95.67], [93.67, 95.33, 96.0], "inconclusive"),
        ("val_accuracy", [280 / 300] * 5, [281 / 300] * 5, "inconclusive"),
        ("val_error", [20 / 300] * 5, [19 / 300] * 5, "inconclusive"),
        ("val_accuracy", [280 / 300] * 5, [291 / 300] * 5, "better"),
        ("val_accuracy", [0.9] * 5, [0.5] * 5, "worse"),
        ("val_accuracy", [0.9] * 5, [0.8] * 5, "worse"),
        ("val_loss", [2.01, 2.05, 2.03], [2.02, 2.06, 2.04], "inconclusive"),
        ("val_loss", [2.01, 2.55, 1.53], [2.04, 2.58, 1.56], "inconclusive"),
        ("val_loss", 1 / 3 + NOISE, 1 / 3 + NOISE + 1e-7 + NOISE * 1e-6, "inconclusive"),
        ("val_loss", 1 / 3 + NOISE, 1 / 3 + NOISE + 1e-4 + NOISE * 1e-3, "worse"),
    ],
)
def test_a_gap_must_exceed_rounding_but_needs_no_variance(tmp_path, metric, adamw, rival, verdict):
    assert verdicts(logged(tmp_path, metric, adamw=adamw, rival=rival)) == (verdict, verdict)


def test_a_rate_that_differs_in_its_seventh_digit_is_the_same(cli, tmp_path):
    optimizers = {
        "sgd": {"learning_rate": 0.1},
        "same": {"like": "sgd", "learning_rate": 0.1000001},
    }
    recipe = write_recipe(tmp_path, optimizers=optimizers, seeds=3, train={"steps": 50})
    assert (
        cli("run", recipe, "--format", "json").json["workloads"][0]["rows"][1]["verdict"]
        == "inconclusive"
    )
