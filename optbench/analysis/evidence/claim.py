"""The claim that one side beats the other, which each check tries to explain away."""

from dataclasses import dataclass

import numpy as np

from optbench.analysis.evidence.sides import Side
from optbench.analysis.run_sets.run_set import Question, RunSet

_SAME_SECONDS = 1.05  # times


@dataclass(frozen=True)
class Claim:
    run_set: RunSet
    question: Question
    winner: Side
    loser: Side

    @property
    def lead(self) -> float | None:
        """How far the winner's mean is ahead, if both sides have one."""
        ours = self.winner.row.mean
        theirs = self.loser.row.mean
        if ours is None or theirs is None:
            return None
        return self.question.sign * (theirs - ours)

    @property
    def has_equal_time(self) -> bool:
        """Whether both had a budget of seconds: by the recipe, or as their own clocks show."""
        logged = [bool(side.optimizer.log) for side in (self.winner, self.loser)]
        if not any(logged):
            return bool(self.run_set.seconds)
        seconds = [final.seconds for final in self.winner.final_runs + self.loser.final_runs]
        return all(logged) and bool(np.max(seconds) < _SAME_SECONDS * np.min(seconds))

    def mean_at(self, side: Side, step: float) -> float:
        """A side's mean at a step, on straight lines between its evaluations."""
        metric = self.question.metric
        curves = self.run_set.final_curves
        curves = curves[curves.run.isin([final.run for final in side.final_runs])]
        curves = curves[np.isfinite(curves[metric])]
        values = [np.interp(step, curve.step, curve[metric]) for _, curve in curves.groupby("run")]
        return float(np.mean(values))
