"""Speed-up over the baseline, from finished runs at several budgets.

The baseline's final loss is fitted as L = a·D^−b + c over budgets D. A rival that reaches L with
budget D is ((L − c)/a)^(−1/b) / D times as fast.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row, final_values, unit_of
from optbench.analysis.statistics import ALPHA
from optbench.sources.run_set import Caveat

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


def with_speedups(findings: Sequence[Finding]) -> list[Finding]:
    """Fill in the speed-ups of workloads that differ only in length and have the same baseline."""
    families: list[list[Finding]] = []
    for finding in findings:
        if finding.run_set.steps and finding.baseline and _sound(finding, finding.baseline):
            family = next((family for family in families if _related(family[0], finding)), None)
            if family is None:
                families.append([finding])
            else:
                family.append(finding)
    filled: dict[Finding, Finding] = {}
    for family in families:
        if len(set(map(_steps, family))) >= FEWEST_BUDGETS:
            filled |= zip(family, _speedups(family), strict=True)
    return [filled.get(finding, finding) for finding in findings]


def _steps(finding: Finding) -> int:
    return finding.run_set.steps or 0


def _sound(finding: Finding, row: Row) -> bool:
    """Whether the row is known to be a finished schedule of its budget, on every seed."""
    known = bool(finding.run_set.optimizers[row.optimizer].id)
    cut_short = finding.run_set.stopped_early[finding.run_set.finals.index]
    whole = not cut_short[finding.run_set.finals.optimizer == row.optimizer].any()
    return known and whole and row.mean is not None and not row.diverged


def _related(a: Finding, b: Finding) -> bool:
    if len({x.run_set.design.family for x in (a, b) if x.run_set.design}) > 1:
        return False
    if replace(a.question, target=None) != replace(b.question, target=None):
        return False
    # Within a study a label may have its own range per budget; across studies it must not differ.
    one, other = (finding.run_set.optimizers[a.question.baseline] for finding in (a, b))
    same_study = a.run_set.studies[0] is b.run_set.studies[0]
    return one.id == other.id or (same_study and one.type == other.type)


def _losses(finding: Finding, label: str) -> pd.Series:
    """The final losses by seed, or by search where searches were repeated."""
    finals = final_values(finding.run_set, finding.question.metric)[label]
    unit = "repeat" if unit_of(finding.run_set, label) == "search" else "seed"
    return (finding.question.sign * finals.groupby(unit).value.mean()).rename_axis(unit)


def _speedups(family: list[Finding]) -> Iterator[Finding]:
    """Each budget with the baseline's law, its rows' speed-ups, and doubts about the fit."""
    baseline, sign = family[0].question.baseline, family[0].question.sign
    fitted = sorted({_steps(finding): finding for finding in reversed(family)}.items())
    steps = [length for length, _ in fitted]
    samples = [_losses(finding, baseline) for _, finding in fitted]
    means = np.array([sample.mean() for sample in samples])
    law = fit_law(steps, means)
    own = law.budget_for(means) / steps
    if (np.diff(means) >= 0).any() or not (np.abs(np.log(own)) <= math.log(_WORST_MISFIT)).all():
        message = (
            f"There is no speed-up, because {baseline}'s final results do not improve with the "
            "budget as a power law does. Add seeds, tune it more, or spread the budgets wider."
        )
        for finding in family:
            doubts = [Caveat("poor_fit", baseline, message)] if len(finding.rows) > 1 else []
            yield replace(finding, caveats=finding.caveats + doubts)
        return
    resampled = fit_law(steps, np.stack([_resample(sample) for sample in samples], axis=-1))
    fit = {"a": sign * float(law.a), "b": float(law.b), "c": sign * float(law.c), "steps": steps}
    for finding in family:
        rows = []
        for row in finding.rows:
            if row is not finding.baseline and _sound(finding, row):
                losses = _losses(finding, row.optimizer)
                needed = float(law.budget_for(losses.mean()))
                matched = resampled.budget_for(_resample(losses))
                # The law misplaces the baseline itself a little, which is no gain of the rival's.
                placed = resampled.budget_for(_resample(_losses(finding, baseline)))
                with np.errstate(all="ignore"):
                    draws = np.stack([matched / _steps(finding), matched / placed])
                repeated = min(len(sample) for sample in (losses, *samples)) > 1
                row = _with_speedup(row, finding, needed, _interval(draws) if repeated else None)
                row = replace(row, speedup_extrapolated=not steps[0] <= needed <= steps[-1])
            rows.append(row)
        doubts = [
            Caveat(
                "extrapolated",
                row.optimizer,
                f"{baseline} would match {row.optimizer} outside the fitted budgets "
                f"({steps[0]:,} to {steps[-1]:,} steps), so that speed-up is an extrapolation. "
                f"Add a {'shorter' if (row.speedup or 1) < 1 else 'longer'} budget to `workloads`.",
            )
            for row in rows
            if row.speedup_extrapolated
        ]
        yield replace(finding, rows=rows, law=fit, caveats=finding.caveats + doubts)


def _with_speedup(
    row: Row, finding: Finding, needed: float, interval: tuple[float | None, float | None] | None
) -> Row:
    if not math.isfinite(needed):
        return row
    speedup, in_seconds = needed / _steps(finding), None
    if row.step_seconds and finding.baseline and finding.baseline.step_seconds:
        in_seconds = speedup * finding.baseline.step_seconds / row.step_seconds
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
