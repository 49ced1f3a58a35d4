"""The best point of a dense grid over the settings of the standard search."""

import itertools

import numpy as np

from benchmarks.tuning.trainer import Point, Trainer

# Seeds that neither a search nor the final scoring uses.
_FIRST_SEED = 900_000
# How many points are kept for each stage, and on how many seeds they have then been trained.
_STAGES = ((None, 1), (120, 4), (12, 20))


def _powers(low: float, high: float, per_decade: int) -> list[float]:
    exponents = np.arange(low * per_decade, high * per_decade + 1) / per_decade
    return [float(f"{10**exponent:.3g}") for exponent in exponents]


_FACTORS = [0.0, 0.5, 0.75, 0.875, 0.94, 0.97]
GRIDS: dict[str, dict[str, list[float]]] = {
    "adamw": {
        "learning_rate": _powers(-2.5, 0, 4),
        "weight_decay": [0.0, *_powers(-2.5, 0.5, 2)],
        "b1": _FACTORS,
    },
    "sgd": {
        "learning_rate": _powers(-2, 1, 4),
        "weight_decay": [0.0, *_powers(-4, -1, 2)],
        "momentum": _FACTORS,
    },
    "lion": {
        "learning_rate": _powers(-2.75, -0.75, 4),
        "weight_decay": [0.0, *_powers(-1.5, 1, 2)],
        "b1": _FACTORS,
        "b2": [0.5, 0.8, 0.93, 0.975, 0.99],
    },
    "muon": {
        "learning_rate": _powers(-2, 0, 4),
        "weight_decay": [0.0, *_powers(-2.5, -0.5, 2)],
        "beta": _FACTORS,
        "adam_learning_rate": _powers(-2.5, -0.5, 2),
    },
}


def best_point(trainer: Trainer) -> Point:
    """Every point is trained once, and the leaders again on more seeds, so luck picks none."""
    grid = GRIDS[trainer.optimizer]
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    for kept, seeds in _STAGES:
        points = points[:kept]
        losses = trainer.losses((p, _FIRST_SEED + seed) for p in points for seed in range(seeds))
        points = [points[i] for i in np.argsort(np.reshape(losses, (-1, seeds)).mean(1))]
    return points[0]
