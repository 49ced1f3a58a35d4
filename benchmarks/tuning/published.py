"""Published losses of large language models, as surfaces on which a search can be replayed.

The folder holds steplaw.csv (Li et al., arXiv:2503.04715) and secret_sauce.csv (Orvieto and Gower,
In Search of Adam's Secret Sauce). Neither has repeated seeds, so noise is added.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import RegularGridInterpolator

from benchmarks.tuning.problem import Found, Problem
from optbench.backends.interface import OptimizerArguments
from optbench.study.search import adaptive
from optbench.study.search.trials import Outcome, Point, Trial
from optbench.study.setting_axes import axis_of

NOISE = 0.002
_UNTRAINED = 10.9
_BEYOND = 0.1  # the loss that is added for each decade outside what was measured
_ADAM = OptimizerArguments(numbers={"b1": 0.9, "b2": 0.999}, factors=["b1", "b2"])
_COMPLETE_GRIDS = ("Adam_160M_SP_SL2048_3Btok_BS256", "Adam_160M_SP_SL2048_6Btok_BS256")
_FEWEST_RATES = 9


class Published(Problem):
    """A grid of runs, with interpolation between its points."""

    def __init__(self, runs: pd.DataFrame, keys: list[str]) -> None:
        steps = int(runs.steps.iloc[0])
        self.axes = [axis_of(key, None, _ADAM, steps, 1.0) for key in keys]
        losses = runs.groupby(keys).loss.mean().fillna(_UNTRAINED).clip(upper=_UNTRAINED)
        self._grid = []
        for axis in self.axes:
            values = np.unique(runs[axis.key])
            self._grid.append([axis.position({axis.key: value}) for value in values])
        table = losses.to_numpy().reshape([len(positions) for positions in self._grid])
        # On a plain scale, a run that blew up would spoil all the way to its neighbours.
        self._floor = table.min() - 10 * NOISE
        self._between = RegularGridInterpolator(self._grid, np.log(table - self._floor))
        self.known_best = [dict(runs.loc[runs.loss.idxmin(), keys])]
        self.deviation = NOISE

    def mean(self, point: Point) -> float:
        position = np.array([axis.position(point) for axis in self.axes])
        inside = np.clip(position, *np.array([(own[0], own[-1]) for own in self._grid]).T)
        loss = self._floor + np.exp(self._between(inside)[0])
        return float(loss + _BEYOND * np.abs(position - inside).sum())

    def search(self, number: int, cap: int) -> Found:
        """AdamW's updates have a known size, so its first guess would pass that test."""

        def outcome_of(trial: Trial) -> Outcome:
            random = np.random.RandomState([number, trial.number])
            loss = self.mean(trial.point) + NOISE * random.normal()
            size = adaptive.ADAMS_UPDATE_SIZE * trial.point["learning_rate"]
            return Outcome(loss, ((0, _UNTRAINED), (1, loss)), update_size=size)

        guide = adaptive.Guide(update_size=adaptive.ADAMS_UPDATE_SIZE * self.axes[0].start)
        result = adaptive.search(self.axes, [], cap, number, outcome_of, guide=guide)
        assert result.winner is not None
        first = result.trials[0].point
        return Found(result.winner.point, len(result.trials), bool(result.converged), first)

    def losses(self, point: Point, seeds: Iterable[int]) -> list[float]:
        return [self.mean(point) + NOISE * np.random.RandomState(seed).normal() for seed in seeds]


def rate_sweeps(folder: Path) -> Iterator[Published]:
    """For each of Step Law's models and lengths, the batch size with the lowest loss."""
    runs = pd.read_csv(folder / "steplaw.csv")
    for _, surface in runs.groupby("surface"):
        wide = surface.groupby("batch_sequences").filter(lambda own: len(own) >= _FEWEST_RATES)
        if len(wide):
            best_batch = wide.batch_sequences[wide.loss.idxmin()]
            yield Published(wide[wide.batch_sequences == best_batch], ["learning_rate"])


def adam_grids(folder: Path) -> Iterator[Published]:
    """The complete grids of the rate and both of Adam's factors."""
    runs = pd.read_csv(folder / "secret_sauce.csv")
    for name in _COMPLETE_GRIDS:
        yield Published(runs[runs.surface == name], ["learning_rate", "b1", "b2"])
