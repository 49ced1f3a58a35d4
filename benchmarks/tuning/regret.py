"""How far above the best point of a dense grid the standard search ends, and Optuna's TPE."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna

import optbench
from benchmarks.measure import Figure
from benchmarks.tuning.grids import GRIDS, best_point
from benchmarks.tuning.trainer import Point, Trainer
from benchmarks.tuning.workloads import WORKLOADS, write_recipe

SEARCHES = 3
_SCORING_SEEDS = range(800_000, 800_020)


def _tpe(trainer: Trainer, trials: int, seed: int) -> Point:
    """Six decades of rate around the grid's middle, and the grid's own span of the others."""
    grid = GRIDS[trainer.optimizer]
    middle = float(np.sqrt(grid["learning_rate"][0] * grid["learning_rate"][-1]))

    def objective(trial: optuna.Trial) -> float:
        point = {}
        for key, values in grid.items():
            if key == "learning_rate":
                point[key] = trial.suggest_float(key, middle / 1e3, middle * 1e3, log=True)
            elif key in ("weight_decay", "adam_learning_rate"):
                point[key] = trial.suggest_float(
                    key, min(filter(None, values)), values[-1], log=True
                )
            else:
                point[key] = 1 - trial.suggest_float(key, 1 - values[-1], 0.99, log=True)
        trial.set_user_attr("point", point)
        return trainer.losses([(point, 700_000 + seed)])[0]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, trials)
    return study.best_trial.user_attrs["point"]


def _regret(trainer: Trainer, points: list[Point], best: Point) -> float:
    """In the standard deviations between seeds at the grid's best point."""
    reference = trainer.losses((best, seed) for seed in _SCORING_SEEDS)
    found = trainer.losses((point, seed) for point in points for seed in _SCORING_SEEDS)
    return float((np.mean(found) - np.mean(reference)) / np.std(reference, ddof=1))


def regret(folder: Path) -> Iterator[Figure]:
    ours, theirs, most = [], [], 0
    for workload in WORKLOADS:
        keys = {"optimizers": {label: {} for label in GRIDS}, "seeds": SEARCHES}
        tune = {"repeats": SEARCHES, "seed": 1}
        recipe = write_recipe(folder / f"{workload}.yaml", workload, tune=tune, **keys)
        runs = optbench.run(recipe, results=folder).runs
        for label, own in runs.groupby("optimizer", sort=False):
            trainer = Trainer(folder, workload, str(label))
            chosen = map(json.loads, own.query("phase == 'final'").hyperparameters)
            winners = [{key: x.get(key, 0.0) for key in GRIDS[trainer.optimizer]} for x in chosen]
            counts = own.query("phase == 'tune'").groupby("repeat").size().tolist()
            best, most = best_point(trainer), max(most, *counts)
            ours.append(_regret(trainer, winners, best))
            rivals = [_tpe(trainer, trials, seed) for seed, trials in enumerate(counts)]
            theirs.append(_regret(trainer, rivals, best))
            detail = f"TPE {theirs[-1]:.2f}; trials {counts}"
            yield Figure(f"{workload}, {label}", ours[-1], "seed deviations", detail=detail)
    unit = "seed deviations"
    yield Figure("Above the grid's best", float(np.mean(ours)), unit, floor=0.5)
    detail = f"TPE {np.mean(theirs):.2f}"
    yield Figure("Above TPE", float(np.mean(ours) - np.mean(theirs)), unit, floor=0, detail=detail)
    yield Figure("The longest standard search", most, "trials", floor=64)
