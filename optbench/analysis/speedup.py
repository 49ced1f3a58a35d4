"""Speed-up over the baseline, from finished runs at several budgets.

The baseline's final loss is fitted as L = a·D^−b + c over budgets D. A rival that reaches L with
budget D is ((L − c)/a)^(−1/b) / D times as fast.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from optbench.analysis.evidence.flaw import sentence
from optbench.analysis.finding import Finding, Speedup
from optbench.analysis.line_search import least_misfit
from optbench.analysis.resampling import Array, Interval, interval, resampled_means
from optbench.analysis.rows import Row, final_values, unit_of
from optbench.common.metrics import finite
from optbench.common.phrases import listing
from optbench.common.warnings import ResultWarning

FEWEST_BUDGETS = 3
_LOG_EXPONENTS = math.log(1e-3), math.log(8.0)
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

    def slope_and_misfit(log_b: Array) -> tuple[Array, Array]:
        x = (d / d.min()) ** -np.exp(log_b)[..., None]
        x -= x.mean(-1, keepdims=True)
        slope = (x * centred).sum(-1) / (x * x).sum(-1)
        return slope, ((centred - slope[..., None] * x) ** 2).sum(-1)

    _, log_b, _ = least_misfit(lambda x: slope_and_misfit(x)[1], _LOG_EXPONENTS, y.shape[:-1])
    b = np.exp(log_b)
    a = slope_and_misfit(log_b[..., None])[0][..., 0] * d.min() ** b
    return Law(a, b, y.mean(-1) - a * (d ** -b[..., None]).mean(-1))


def with_speedups(findings: Sequence[Finding]) -> list[Finding]:
    """Fill in the speed-ups of workloads that differ only in length and have the same baseline."""
    families: list[list[Finding]] = []
    for finding in findings:
        known = finding.run_set.design or finding.run_set.parameters
        if not known or not finding.baseline or not _sound(finding, finding.baseline):
            continue
        if finding.gate.has_order and not finding.gate.lost_seeds(finding.question.baseline):
            family = next((family for family in families if _related(family[0], finding)), None)
            if family is None:
                families.append([finding])
            else:
                family.append(finding)
    filled: dict[Finding, Finding] = {}
    for family in (part for related in families for part in _by_baseline(related)):
        if len(set(map(_steps, family))) >= FEWEST_BUDGETS:
            filled |= zip(family, _speedups(family), strict=True)
    return [filled.get(finding, finding) for finding in findings]


def _by_baseline(family: list[Finding]) -> list[list[Finding]]:
    """Baselines that differ at one length are rival settings, and each has a law of its own."""
    ids = [x.run_set.optimizers[x.question.baseline].id for x in family]
    if len(set(zip(ids, map(_steps, family), strict=True))) == len(set(map(_steps, family))):
        return [family]
    return [[x for x, own in zip(family, ids, strict=True) if own == i] for i in dict.fromkeys(ids)]


def _steps(finding: Finding, label: str | None = None) -> int:
    return finding.budget(label) or 0


def _sound(finding: Finding, row: Row) -> bool:
    """Whether the row is known to be a finished schedule of its budget."""
    run_set = finding.run_set
    known = bool(run_set.optimizers[row.optimizer].id or not run_set.design)
    cut_short = run_set.stopped_early[run_set.finals.index]
    whole = not cut_short[run_set.finals.optimizer == row.optimizer].any()
    steps = _steps(finding, row.optimizer)
    # A log that stops before the baseline's may be a run that was cut off.
    whole &= steps > 0 and bool(run_set.design or steps == _steps(finding))
    return known and whole and row.mean is not None


def _related(a: Finding, b: Finding) -> bool:
    if replace(a.question, target=None) != replace(b.question, target=None):
        return False
    if not (a.run_set.design and b.run_set.design):
        logs = [(x.design, x.parameters, x.batch_size) for x in (a.run_set, b.run_set)]
        return logs[0] == logs[1]
    if a.run_set.design.family != b.run_set.design.family:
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
    law, obstacle = fit_law(steps, means), None
    own = law.budget_for(means) / steps
    if len(fitted) < len(family) and not family[0].run_set.design:
        names = listing([finding.run_set.name for finding in family])
        message = (
            f"There is no speed-up, because {names} have the same parameters and batch size, and "
            "some have the same length too, so they are not one problem. Compare each apart."
        )
        obstacle = ResultWarning("left_out", baseline, message)
    elif (np.diff(means) >= 0).any() or not (np.abs(np.log(own)) <= math.log(_WORST_MISFIT)).all():
        message = (
            f"There is no speed-up, because no power law fits {baseline}'s final results, which "
            "should gain less with each doubling of the budget. Add seeds, tune it more, or spread "
            "the budgets wider."
        )
        obstacle = ResultWarning("poor_fit", baseline, message)
    if obstacle:
        yield from (
            replace(x, warnings=x.warnings + [obstacle] * (len(x.rows) > 1)) for x in family
        )
        return
    resampled = fit_law(steps, np.stack([resampled_means(sample) for sample in samples], axis=-1))
    fit = {"a": sign * float(law.a), "b": float(law.b), "c": sign * float(law.c), "steps": steps}
    fit["noise_floor"] = _noise_floor(law, steps, samples)
    for finding in family:
        speedups, rows = {}, {row.optimizer: row for row in finding.rows}
        withheld = dict(finding.withheld)
        # The law misplaces the baseline itself a little, which is no gain of the rival's.
        placed = resampled.budget_for(resampled_means(_losses(finding, baseline)))
        for label in [x for x, row in rows.items() if x != baseline and _sound(finding, row)]:
            losses, used = _losses(finding, label), _steps(finding, label)
            needed = float(law.budget_for(losses.mean()))
            flaw = finding.gate.flaw_of_speedup(label, needed / used)
            if flaw:
                if rows[label].verdict == "inconclusive" and label not in withheld:
                    withheld[label] = flaw
                    rows[label] = rows[label].withholding(sentence(label, flaw))
                continue
            matched = resampled.budget_for(resampled_means(losses))
            with np.errstate(all="ignore"):
                draws = np.stack([matched, matched / placed * _steps(finding)]) / used
            repeated = min(len(sample) for sample in (losses, *samples)) > 1
            beyond = not steps[0] <= needed <= steps[-1]
            speedups[label] = Speedup(needed / used, draws, repeated, beyond)
            rows[label] = _with_speedup(rows[label], finding, speedups[label])
        doubts = [
            ResultWarning(
                "extrapolated",
                label,
                f"{baseline} would match {label} outside the fitted budgets "
                f"({steps[0]:,} to {steps[-1]:,} steps), so that speed-up is an extrapolation. "
                f"Add a {'shorter' if speedup.value < 1 else 'longer'} budget.",
            )
            for label, speedup in speedups.items()
            if speedup.extrapolated
        ]
        warnings = finding.warnings + doubts
        finding = replace(finding, rows=[*rows.values()], withheld=withheld)
        yield replace(finding, law=fit, speedups=speedups, warnings=warnings)


def _noise_floor(law: Law, steps: list[int], samples: list[pd.Series]) -> Interval | None:
    """The speed-ups of the baseline's own runs. A law passes through three of them exactly.

    The outer tenths are left out, since the full range would widen with every added seed.
    """
    own = np.concatenate([law.budget_for(x) / n for x, n in zip(samples, steps, strict=True)])
    low, high = np.quantile(own, 0.1, method="lower"), np.quantile(own, 0.9, method="higher")
    if len(own) > FEWEST_BUDGETS:
        return (finite(low), finite(high))
    return None


def _with_speedup(row: Row, finding: Finding, speedup: Speedup) -> Row:
    row = replace(row, speedup_extrapolated=speedup.extrapolated)
    if not math.isfinite(speedup.value):
        return row
    in_seconds, bounds = None, interval(speedup.draws) if speedup.repeated else None
    if row.step_seconds and (unit := finding.baseline_step_seconds(row)):
        in_seconds = speedup.value * unit / row.step_seconds
    return replace(row, speedup=speedup.value, speedup_ci=bounds, speedup_in_seconds=in_seconds)
