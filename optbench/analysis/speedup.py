"""Speed-up over the baseline, from finished runs at several budgets.

The baseline's final loss is fitted as L = a·D^−b + c over budgets D. A rival that reaches L with
budget D is ((L − c)/a)^(−1/b) / D times as fast.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from optbench.analysis.rows import Row, final_values, unit_of
from optbench.analysis.statistics import ALPHA
from optbench.analysis.workload import Caveat, Question, Workload

Array = NDArray[np.float64]
FEWEST_BUDGETS = 3
_RESAMPLES = 2000
_EXPONENTS = (1e-3, 8.0)
_WORST_MISFIT = 1.1


@dataclass(frozen=True)
class Law:
    """L = a·D^−b + c. The fields hold one fit or many."""

    a: Array
    b: Array
    c: Array

    def budget_for(self, loss: ArrayLike) -> Array:
        """The budget at which the law gives this loss; infinite if it never does."""
        with np.errstate(all="ignore"):
            budget = (np.maximum(np.asarray(loss, float) - self.c, 0) / self.a) ** (-1 / self.b)
        return np.where(self.a > 0, budget, np.nan)


@np.errstate(over="ignore", invalid="ignore")
def fit_law(budgets: ArrayLike, losses: ArrayLike) -> Law:
    """Least squares over the last axis of `losses`: linear in a and c, so only b is searched."""
    d, y = np.asarray(budgets, float), np.asarray(losses, float)
    centred = (y - y.mean(-1, keepdims=True))[..., None, :]
    low, high = (np.full(y.shape[:-1], math.log(bound)) for bound in _EXPONENTS)
    for _ in range(10):
        log_b = np.linspace(low, high, 17, axis=-1)
        x = (d / d.min()) ** -np.exp(log_b)[..., None]
        x -= x.mean(-1, keepdims=True)
        slope = (x * centred).sum(-1) / (x * x).sum(-1)
        best = ((centred - slope[..., None] * x) ** 2).sum(-1).argmin(-1)[..., None]
        low = np.take_along_axis(log_b, np.maximum(best - 1, 0), -1)[..., 0]
        high = np.take_along_axis(log_b, np.minimum(best + 1, 16), -1)[..., 0]
    b = np.exp(np.take_along_axis(log_b, best, -1)[..., 0])
    a = np.take_along_axis(slope, best, -1)[..., 0] * d.min() ** b
    return Law(a, b, y.mean(-1) - a * (d ** -b[..., None]).mean(-1))


@dataclass(frozen=True)
class Budget:
    """One of a family's workloads, with its rows."""

    workload: Workload
    question: Question
    rows: list[Row]

    @property
    def steps(self) -> int:
        return self.workload.entry["steps"]

    @property
    def baseline(self) -> Row | None:
        return next((row for row in self.rows if row.verdict == "baseline"), None)

    def losses(self, label: str) -> pd.Series:
        """The final losses by seed, or by search where searches were repeated."""
        finals = final_values(self.workload, self.question.metric)[label]
        unit = "repeat" if unit_of(self.workload, label) == "search" else "seed"
        losses = self.question.sign * finals.groupby(unit).value.mean()
        return losses.rename_axis(unit)


def families(budgets: Sequence[Budget]) -> list[list[Budget]]:
    """Group workloads that differ only in length and have the same baseline."""
    groups: list[list[Budget]] = []
    for budget in budgets:
        if budget.workload.outside or not _sound(budget.baseline):
            continue
        group = next((group for group in groups if _related(group[0], budget)), None)
        if group is None:
            groups.append([budget])
        else:
            group.append(budget)
    return [g for g in groups if len({budget.steps for budget in g}) >= FEWEST_BUDGETS]


def _sound(row: Row | None) -> bool:
    """Whether the row is known to be a finished schedule of its budget, on every seed."""
    return row is not None and row.mean is not None and not row.diverged and not row.outside


def _related(a: Budget, b: Budget) -> bool:
    if a.workload.entry["family"] != b.workload.entry["family"]:
        return False
    if replace(a.question, target=None) != replace(b.question, target=None):
        return False
    # Within a study a label may have its own range per budget; across studies it must not differ.
    one, other = (budget.workload.optimizers[a.question.baseline] for budget in (a, b))
    same_study = a.workload.studies[0] is b.workload.studies[0]
    return one["id"] == other["id"] or (same_study and one["type"] == other["type"])


def speedups(family: list[Budget]) -> tuple[Law | None, list[list[Row]], list[Caveat]]:
    """The baseline's law, each budget's rows with their speed-ups, and doubts about the fit."""
    baseline = family[0].question.baseline
    fitted = sorted({b.steps: b for b in reversed(family)}.values(), key=lambda b: b.steps)
    steps = np.array([budget.steps for budget in fitted], float)
    samples = [budget.losses(baseline) for budget in fitted]
    means = np.array([sample.mean() for sample in samples])
    law = fit_law(steps, means)
    own = law.budget_for(means) / steps
    if (np.diff(means) >= 0).any() or not (np.abs(np.log(own)) <= math.log(_WORST_MISFIT)).all():
        message = (
            f"There is no speed-up, because {baseline}'s final results do not improve with the "
            "budget as a power law does. Add seeds, tune it more, or spread the budgets wider."
        )
        return None, [budget.rows for budget in family], [Caveat("poor_fit", baseline, message)]
    resampled = fit_law(steps, np.stack([_resample(sample) for sample in samples], axis=-1))
    tables = []
    for budget in family:
        rows = []
        for row in budget.rows:
            if row.verdict != "baseline" and _sound(row):
                losses = budget.losses(row.optimizer)
                needed = float(law.budget_for(losses.mean()))
                matched = resampled.budget_for(_resample(losses))
                # The law misplaces the baseline itself a little, which is no gain of the rival's.
                placed = resampled.budget_for(_resample(budget.losses(baseline)))
                with np.errstate(all="ignore"):
                    draws = np.stack([matched / budget.steps, matched / placed])
                repeated = min(len(sample) for sample in (losses, *samples)) > 1
                row = _with_speedup(row, budget, needed, _interval(draws) if repeated else None)
                row = replace(row, speedup_extrapolated=not steps[0] <= needed <= steps[-1])
            rows.append(row)
        tables.append(rows)
    return law, tables, []


def _with_speedup(
    row: Row, budget: Budget, needed: float, interval: tuple[float | None, float | None] | None
) -> Row:
    if not math.isfinite(needed):
        return row
    speedup, in_seconds = needed / budget.steps, None
    if row.step_seconds and budget.baseline and budget.baseline.step_seconds:
        in_seconds = speedup * budget.baseline.step_seconds / row.step_seconds
    return replace(row, speedup=speedup, speedup_ci=interval, speedup_in_seconds=in_seconds)


def _resample(losses: pd.Series) -> Array:
    """Means of resampled seeds. Samples with the same seeds get the same draws, so stay paired."""
    n, values = len(losses), losses.to_numpy(float)
    if n < 2:
        return np.full(_RESAMPLES, values[0])
    keys = [len(str(losses.index.name)), *(int(key) % 2**32 for key in losses.index)]
    means = values[np.random.default_rng(keys).integers(n, size=(_RESAMPLES, n))].mean(-1)
    # A plain bootstrap of a few seeds is too narrow: stretch it to the width of a t interval.
    stretch = math.sqrt(n / (n - 1)) * stdtrit(n - 1, 1 - ALPHA / 2) / ndtri(1 - ALPHA / 2)
    return values.mean() + (means - values.mean()) * stretch


def _interval(draws: Array) -> tuple[float | None, float | None] | None:
    """What covers each row's central 95 %.

    A draw with no fit counts against both ends; an open end is None.
    """
    unfit = np.isnan(draws)
    low = np.quantile(np.where(unfit, 0, draws), ALPHA / 2, -1, method="lower").min()
    high = np.quantile(np.where(unfit, np.inf, draws), 1 - ALPHA / 2, -1, method="higher").max()
    if np.isclose(low, high, rtol=1e-6):
        return None
    return (float(low) if 0 < low < np.inf else None, float(high) if high < np.inf else None)
