"""An optimizer's curves over its seeds, and the range of values in which to show them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from optbench.analysis.finding import Finding
from optbench.report.canvas import LARGEST

Limits = tuple[float, float]
_MOST_POINTS = 400
_MOST_DIVERGED = 10


@dataclass(frozen=True, eq=False)
class Band:
    """An optimizer's finished seeds as mean and range, and its diverged ones as they ran."""

    seeds: pd.DataFrame  # step, train_seconds, mean, low, high
    diverged: list[pd.DataFrame]  # seed, step, train_seconds, value
    selected: pd.DataFrame  # the same, with a row for each seed's best checkpoint

    def with_seconds_times(self, factor: float) -> "Band":
        def scaled(points: pd.DataFrame) -> pd.DataFrame:
            return points.assign(train_seconds=factor * points.train_seconds)

        diverged = [scaled(run) for run in self.diverged]
        return Band(scaled(self.seeds), diverged, scaled(self.selected))


def bands(finding: Finding, column: str) -> dict[str, Band]:
    """Each optimizer's band of one column of the final runs' curves."""
    finals = finding.run_set.final_runs
    curves = finding.run_set.final_curves
    points = curves.reindex(columns=["run", "step", "train_seconds"])
    points = points.assign(value=curves.get(column, np.nan))
    points = points[points.value.abs() < LARGEST]
    points = points.drop_duplicates(["run", "step"], keep="last")
    # A run that names no seed has its own name for one, and a number that makes that unique.
    seeds = finals.seed.astype(str).str.replace(r"#\d+$", "", regex=True)
    points = points.assign(seed=points.run.map(seeds))

    found = {}
    for label in finding.run_set.optimizers:
        runs = finals[finals.optimizer == label]
        finished = points[points.run.isin(runs.index[runs.status == "finished"])]
        lost = points[points.run.isin(runs.index[runs.status == "diverged"][:_MOST_DIVERGED])]
        diverged = [run for _, run in lost.groupby("run")]
        selected = finished.iloc[:0]
        if finding.run_set.selects_best:
            best_steps = finished.run.map(runs.selected_step.astype(float))
            selected = finished[finished.step == best_steps]
        found[label] = Band(_over_seeds(finished), diverged, selected)
    return found


def _over_seeds(points: pd.DataFrame) -> pd.DataFrame:
    """The mean, lowest and highest value of some runs, step by step."""
    if points.empty:
        return pd.DataFrame(columns=["step", "train_seconds", "mean", "low", "high"], dtype=float)
    points = points.sort_values(["run", "step"])
    starts = np.flatnonzero(np.diff(points.run)) + 1
    table = points[["step", "value", "train_seconds"]].to_numpy(float)
    runs = [run.T for run in np.split(table, starts)]

    # Only steps that every seed passed, so that the mean is always of the same seeds.
    first = max(run_steps[0] for run_steps, _, _ in runs)
    last = min(run_steps[-1] for run_steps, _, _ in runs)
    steps = np.unique(points.step)
    steps = steps[(steps >= first) & (steps <= last)]
    if len(steps) > _MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int)]

    values = []
    seconds = []
    for run_steps, run_values, run_seconds in runs:
        values.append(np.interp(steps, run_steps, run_values))
        seconds.append(np.interp(steps, run_steps, run_seconds))
    return pd.DataFrame(
        {
            "step": steps,
            "train_seconds": np.mean(seconds, axis=0),
            "mean": np.mean(values, axis=0),
            "low": np.min(values, axis=0),
            "high": np.max(values, axis=0),
        }
    )


def separating_range(found: Collection[Band], sign: int, target: float | None) -> Limits | None:
    """The range in which the curves separate: from a fifth of the way through, to the best."""
    # All values are multiplied by the sign, so that lower is better.
    bests = []
    at_a_fifth = []
    ends = []
    for band in found:
        bests += list(sign * band.selected.value)
        if len(band.seeds):
            steps = band.seeds.step
            edges = sign * band.seeds[["low", "high"]].to_numpy()
            bests.append(edges.min())
            ends.append(edges[-1].max())
            at_a_fifth.append(np.interp(steps.iloc[-1] / 5, steps, sign * band.seeds["mean"]))
    if not ends:
        return None
    best = min(bests)
    early = float(np.quantile(at_a_fifth, 0.5, method="lower"))
    usual_end = float(np.quantile(ends, 0.5, method="lower"))
    # One optimizer that blew up, or a far target, must not flatten the rest.
    reach = 4 * (max(early, usual_end) - best) or np.inf
    if target is not None:
        ends.append(sign * target)
    shown = [best, early, *(end for end in ends if abs(end - best) <= reach)]
    low, high = sorted((sign * min(shown), sign * max(shown)))
    if high - low > 1e-9 * abs(high):
        return low, high
    return None


def whole_range(found: Collection[Band]) -> Limits | None:
    """The range of all the finished seeds' values, unless they are all the same."""
    edges = [band.seeds[["low", "high"]].to_numpy() for band in found if len(band.seeds)]
    if not edges:
        return None
    values = np.concatenate(edges)
    low = values.min()
    high = values.max()
    if low == 0 < high:  # a schedule that ends at zero should not rule out a log axis
        low = values[values > 0].min()
    if high - low > 1e-9 * abs(low):
        return low, high
    return None
