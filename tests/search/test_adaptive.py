"""The adaptive search on made-up losses whose best settings are known."""

import math

import numpy as np
import pytest

from optbench.recipe.spaces import Space
from optbench.study.search import adaptive, halton, rounds
from optbench.study.search.axes import Axis
from optbench.study.search.trials import Outcome

RATE = Axis("learning_rate", 0.01)
DECAY = Axis("weight_decay", 0.0, "decay", limits=(0, 1e30), unit=1 / 1000)
MOMENTUM = Axis("momentum", 0.9, "factor", (0.01, 0.99999))
NOISE = 0.01


def valley(distance):
    """1 at the bottom, and the 3 of an untrained model far from it."""
    return 3 - 2 / (1 + 0.1 * distance**2)


def around(rate):
    return lambda point: valley(math.log10(point["learning_rate"] / rate))


def run(mean, axes=(RATE,), starts=(), cap=64, seed=0, noise=NOISE, known=math.inf):
    """As in training, trials that share a seed share its noise."""

    def loss(trial):
        luck = np.random.RandomState([seed, trial.own_seed * trial.number]).normal()
        return Outcome(mean(trial.point) + noise * luck) if trial.number < known else None

    return adaptive.search(axes, starts, cap, seed, loss)


@pytest.mark.parametrize("noise", [NOISE, 0])
@pytest.mark.parametrize("best", [1e-7, 3e-6, 2e-4, 0.01, 0.7, 40, 1e3])
def test_the_rate_is_found_wherever_it_lies(best, noise):
    found = run(around(best), noise=noise)
    assert around(best)(found.winner.point) < 1 + NOISE / 2
    assert found.converged and len(found.trials) <= 35


@pytest.mark.parametrize("ends", [(1e-7, 1e-6), (1e-3, 3e-3), (0.02, 0.1), (100, 1000)])
def test_a_range_is_only_a_start(ends):
    starts = halton.trial_points({"learning_rate": Space("log_uniform", ends)}, 8, "0")
    found = run(around(0.05), starts=starts)
    assert [trial.point for trial in found.trials[:8]] == starts
    assert around(0.05)(found.winner.point) < 1 + NOISE / 2 and len(found.trials) <= 35


def test_a_dip_on_the_plateau_of_high_rates_does_not_hold_it():
    def mean(point):
        return min(around(1e-6)(point), 2.5 + valley(math.log10(point["learning_rate"] / 0.01)) / 9)

    assert 5e-7 < run(mean).winner.point["learning_rate"] < 2e-6


@pytest.mark.parametrize("beyond", [math.inf, 4e4, 3.0])
@pytest.mark.parametrize("cliff", [0.0101, 0.02, 0.031, 0.3])
@pytest.mark.parametrize("noise", [NOISE, 0])
def test_it_keeps_away_from_a_cliff(cliff, beyond, noise):
    def mean(point):
        return around(3 * cliff)(point) if point["learning_rate"] < cliff else beyond

    assert cliff / 5 < run(mean, noise=noise).winner.point["learning_rate"] < cliff / 1.25


def slanting(point, decay=3.0):
    """As with SGD, the best rate falls as the momentum rises. The best of those is 0.7."""
    rate, memory = point["learning_rate"], -math.log10(1 - point["momentum"])
    shrinkage = math.log10(0.1 + 1000 * rate * point["weight_decay"] / decay)
    gaps = 2 * (math.log10(rate) + memory), memory - 0.52, shrinkage / (1 if shrinkage > 0 else 2)
    return valley(math.hypot(*gaps))


@pytest.mark.parametrize("decay", [0.003, 3, 3000])
def test_it_follows_a_slanting_valley_and_finds_the_decays_scale(decay):
    axes = [MOMENTUM, DECAY, RATE]
    found = [run(lambda point: slanting(point, decay), axes, seed=seed) for seed in range(5)]
    assert np.median([slanting(each.winner.point, decay) for each in found]) < 1 + NOISE


def test_whole_numbers_and_choices_keep_to_their_values():
    axes = [
        RATE,
        Axis("warmup", 10, "whole", (1, 100)),
        Axis("kind", "a", "choice", choices=("a", "b", "c")),
    ]

    def mean(point):
        penalty = {"a": 0.1, "b": 0.2, "c": 0}[point["kind"]]
        return around(0.1)(point) + penalty + 0.3 * math.log10(point["warmup"] / 40) ** 2

    found = run(mean, axes)
    assert {trial.point["warmup"] for trial in found.trials} <= {1, 2, 5, 10, 20, 40, 80, 100}
    assert (found.winner.point["warmup"], found.winner.point["kind"]) == (40, "c")


def test_a_setting_is_searched_while_the_rate_is_fixed():
    found = run(lambda point: valley(3 * math.log10((1 - point["momentum"]) / 0.003)), [MOMENTUM])
    assert 0.996 < found.winner.point["momentum"] < 0.998 and len(found.trials) <= 35


def test_a_larger_cap_only_adds_trials():
    axes = [RATE, DECAY, MOMENTUM]
    whole = run(slanting, axes, cap=70).trials
    for cap in (1, 5, 11, 16, len(whole) - 1):
        cut = run(slanting, axes, cap=cap)
        assert cut.trials == whole[:cap] and cut.winner in cut.trials
        assert cap > 11 or not cut.converged


def test_it_waits_for_a_whole_round_and_goes_on_the_same_way_afterwards():
    axes = [RATE, DECAY, MOMENTUM]
    whole, rounds_asked = run(slanting, axes), set()
    rounds.advise.cache_clear()
    for known in range(len(whole.trials)):
        part = run(slanting, axes, known=known)
        assert part.winner is None and part.trials == whole.trials[: len(part.trials)]
        rounds_asked.add(len(part.trials))
    assert len(rounds_asked) <= len(whole.trials) / 2


@pytest.mark.parametrize("loss", [math.inf, 2.0])
def test_it_gives_up_after_the_scan_if_the_rate_changes_nothing(loss):
    found = run(lambda point: loss, [RATE, DECAY])
    assert len(found.trials) <= 10 and not found.converged
    assert (found.winner is None) == (loss == math.inf)


@pytest.mark.parametrize(
    "shape", [lambda x: -1 / x, lambda x: 10 ** (12 * (x - 2)), lambda x: 1e30 * x]
)
def test_the_losss_sign_and_scale_do_not_matter(shape):
    found = run(lambda point: shape(around(0.3)(point)), noise=0)
    assert 0.15 < found.winner.point["learning_rate"] < 0.6


def test_an_unlucky_seed_does_not_shrink_the_decays_scale():
    """Decays that act alike all end a little behind the best trial without one."""

    def loss(trial):
        rate, decay = trial.point["learning_rate"], trial.point["weight_decay"]
        final = around(0.01)(trial.point) + 0.1 * trial.own_seed + 0.05 * (1000 * rate * decay) ** 2
        return Outcome(final, ((0, 3.0),))

    trials = adaptive.search([RATE, DECAY], [], 12, 0, loss).trials
    scanned = [
        trial.point["weight_decay"] for trial in trials if trial.point["learning_rate"] == 0.01
    ]
    assert scanned[1:3] == [0.1, 1.0] and 0.01 not in scanned


def test_a_surface_that_passes_beneath_a_very_bad_trial_does_not_make_it_the_winner():
    def loss(trial):
        if trial.number >= 8:
            return Outcome(2.9)
        return Outcome(slanting(trial.point))

    assert adaptive.search([RATE, DECAY, MOMENTUM], [], 13, 0, loss).winner.number < 8
