"""Searches and verdicts replayed on measured losses, to which OPTBENCH_TEST_SURFACES must point.

surfaces.npz has four MLPs' losses at 113 rates and 48 seeds. transformer.npz has a GPT's over three
settings of AdamW and of Muon, with five seeds, which are mixed here to make more.
"""

import itertools
import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from optbench.analysis.finding import Finding
from optbench.analysis.rows import build_rows
from optbench.analysis.run_sets.run_set import OptimizerInfo, Question, RunSet
from optbench.analysis.verdicts import judged
from optbench.recipe.spaces import Space
from optbench.study.search import adaptive, halton
from optbench.study.search.axes import Axis
from optbench.study.search.trials import Outcome

FOLDER = os.environ.get("OPTBENCH_TEST_SURFACES")
pytestmark = pytest.mark.skipif(not FOLDER, reason="needs OPTBENCH_TEST_SURFACES")
SEARCHES, SEEDS = 10, 5
QUESTION = Question("val_loss", "min", "a", None)
RATE = Axis("learning_rate", 0.01)


class Rates:
    axes = (RATE,)

    def __init__(self, name):
        self.table = np.nan_to_num(np.load(Path(FOLDER, "surfaces.npz"))[name], nan=np.inf)
        best = self.table.mean(1).argmin()
        self.least, self.deviation = self.table[best].mean(), self.table[best].std(ddof=1)
        self.middles = {"learning_rate": 10 ** (best / 16 - 5)}

    def seeds(self, random, count):
        return np.resize(random.permutation(48), count)

    def loss(self, point, seed=slice(None)):
        row = np.clip(round(16 * (math.log10(point["learning_rate"]) + 5)), 0, 112)
        return float(self.table[row, seed].mean())


class Transformer:
    def __init__(self, name):
        table = np.load(Path(FOLDER, "transformer.npz"))[name]
        self.seed_tables = [
            ndimage.spline_filter(t, mode="nearest") for t in np.moveaxis(table, -1, 0)
        ]
        self.top, self.adamw = np.array(table.shape[:-1]) - 1, name == "adamw"
        third = Axis("b1", 0.9, "factor", (0.01, 0.99999)) if self.adamw else Axis("other", 5e-3)
        self.axes = RATE, Axis("weight_decay", 0.0, "decay", (0, 1e30), 1 / 250), third
        means = table.mean(-1)
        self.least = means.min()
        self.deviation = math.sqrt(table[means < self.least + 0.02].var(-1, ddof=1).mean())
        rate, _, other = np.unravel_index(means.argmin(), means.shape)
        self.middles = {"learning_rate": 10 ** (rate / 4 - (3 if self.adamw else 2.5))}
        self.middles |= {} if self.adamw else {"other": 10 ** (other / 2 - 3)}

    def seeds(self, random, count):
        return random.normal(size=(count, 5))

    def loss(self, point, seed=None):
        point = {"weight_decay": 0.1, "b1": 0.9, "other": 1} | point
        rate = 4 * (math.log10(point["learning_rate"]) + (3 if self.adamw else 2.5))
        decay = max(2 * (math.log10(point["weight_decay"] or 1e-9) + 2.5), 0)
        b1, other = (math.log10(1 - point["b1"]) + 1.75) / 0.375, 2 * math.log10(point["other"]) + 6
        place = np.array([rate, decay, b1 if self.adamw else other])
        inside = np.clip(place, 0, self.top)[:, None]
        five = np.ravel(
            [
                ndimage.map_coordinates(t, inside, mode="nearest", prefilter=False)
                for t in self.seed_tables
            ]
        )
        # Beyond what was measured the loss is made to rise, to an untrained model's at most.
        beyond = min(np.abs(place - inside[:, 0]) @ [0.15, 0.1, 0.05], 1.5)
        return five.mean() + beyond + (0 if seed is None else (five - five.mean()) @ seed / 2)


SURFACES = {
    **dict.fromkeys(("digits_adamw", "digits_sgd", "mnist1d_adamw", "mnist1d_lion"), Rates),
    **dict.fromkeys(("adamw", "muon"), Transformer),
}


def search(surface, method, random, shared_seed):
    """Its trials' losses, its winner and whether it converged."""
    seeds, losses = surface.seeds(random, 64), {}
    factor = 10 ** random.uniform(-3, 3) if method == "adaptive" else 1

    def unscaled(point):
        changes = {"learning_rate": factor, "weight_decay": 1 / factor}
        return {key: value * changes.get(key, 1) for key, value in point.items()}

    def loss(trial):
        seed = seeds[trial.number] if trial.own_seed else shared_seed
        return Outcome(losses.setdefault(trial.number, surface.loss(unscaled(trial.point), seed)))

    if method == "adaptive":
        found = adaptive.search(surface.axes, [], 64, random.randint(10**6), loss)
    else:
        middles = {k: x * 10 ** random.uniform(-0.2, 0.2) for k, x in surface.middles.items()}
        space = {key: Space("log_uniform", (x / 10, x * 10)) for key, x in middles.items()}
        found = halton.search(halton.trial_points(space, 8, str(shared_seed)), loss)
    return list(losses.values()), unscaled(found.winner.point), found.converged


@pytest.mark.slow
def test_a_warm_start_finds_as_good_a_winner_in_fewer_trials():
    """The next rung's best rate is up to three times higher or lower."""
    random, found = np.random.RandomState(0), []

    def rung(surface, factor, earlier=()):
        seeds = surface.seeds(random, 65)

        def unscaled(point):
            return point | {"learning_rate": point["learning_rate"] * factor}

        def loss(trial):
            seed = seeds[trial.number if trial.own_seed else 64]
            return Outcome(surface.loss(unscaled(trial.point), seed))

        over = adaptive.search(surface.axes, [], 64, random.randint(10**6), loss, earlier)
        regret = (surface.loss(unscaled(over.winner.point)) - surface.least) / surface.deviation
        return over, (len(over.trials), regret)

    for name, kind in SURFACES.items():
        surface = kind(name)
        for _ in range(SEARCHES // 2):
            factor = 10 ** random.uniform(-1, 1)
            last, cold = rung(surface, factor)
            for _ in range(3):
                factor *= 3 ** random.uniform(-1, 1)
                last, warm = rung(surface, factor, [last])
                found.append((*cold, *warm))
        print(name, np.mean(found[-15:], 0).round(2))
    cold_trials, cold_regret, trials, regret = np.mean(found, 0)
    print(f"{len(found)} rungs: {cold_trials=:.1f} {cold_regret=:.2f} {trials=:.1f} {regret=:.2f}")
    assert trials < 0.8 * cold_trials and regret <= 0.5


def verdicts(surface, pair, seeds, shift):
    rows, entrants = [], {}
    for label, (losses, winner, converged), more in zip("ab", pair, (0, shift), strict=True):
        rows += [(label, "tune", -1, loss + more) for loss in losses]
        rows += [(label, "final", i, surface.loss(winner, s) + more) for i, s in enumerate(seeds)]
        entrants[label] = OptimizerInfo(id="", type="", trials=len(losses), converged=converged)
    runs = pd.DataFrame(rows, columns=["optimizer", "phase", "seed", "val_loss"])
    runs = runs.assign(repeat=0, status="finished", sparse=False, hyperparameters=None)
    curves = runs[["val_loss"]].assign(run=runs.index, step=1)
    run_set = RunSet("", entrants, runs.assign(planned_steps=1), curves, "")
    rows, target = build_rows(run_set, replace(QUESTION, target=0))
    row = judged(Finding(run_set, QUESTION, target, rows, {})).rows[1]
    return row.verdict, row.verdict_at_settings


@pytest.mark.slow
@pytest.mark.parametrize("method", ["halton", "adaptive"])
def test_an_optimizer_is_rarely_told_from_itself_and_a_true_gap_is_found(method):
    random, pairs, searches = np.random.RandomState(0), [], []
    for name, kind in SURFACES.items():
        surface = kind(name)
        for shared_seed in surface.seeds(random, 2):
            found = [search(surface, method, random, shared_seed) for _ in range(SEARCHES // 2)]
            for losses, winner, _ in found:
                regret = (surface.loss(winner) - surface.least) / surface.deviation
                searches.append((regret, len(losses) <= (35 if kind is Rates else 64)))
            for pair in itertools.permutations(found, 2):
                seeds = surface.seeds(random, SEEDS)
                false = [x != "inconclusive" for x in verdicts(surface, pair, seeds, 0)]
                true = verdicts(surface, pair, seeds, 3 * surface.deviation)[0] == "worse"
                pairs.append((*false, true))
    (false, at_settings, power), (regret, short) = np.mean(pairs, 0), np.mean(searches, 0)
    print(f"{len(pairs)} pairs: {false=:.3f} {at_settings=:.3f} {power=:.3f} {regret=:.2f}")
    assert false <= 0.05 < at_settings
    assert method == "halton" or (power >= 0.8 and regret <= 0.5 and short == 1)
