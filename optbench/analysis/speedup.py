"""Speed-up over the baseline, from finished runs at several budgets.

The baseline's final loss is fitted as L = a·D^−b + c over budgets D. A rival that reaches L with
budget D is ((L − c)/a)^(−1/b) / D times as fast.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from optbench.analysis.evidence.flaw import sentence
from optbench.analysis.finding import Finding, Speedup
from optbench.analysis.line_search import least_misfit
from optbench.analysis.resampling import Array, Interval, interval, resampled_means
from optbench.analysis.rows import Row, final_values, unit_column
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.tables import once_per_run_set
from optbench.common.grouping import grouped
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
    d = np.asarray(budgets, float)
    y = np.asarray(losses, float)
    centred = (y - y.mean(-1, keepdims=True))[..., None, :]

    def slope_and_misfit(log_b: Array) -> tuple[Array, Array]:
        x = (d / d.min()) ** -np.exp(log_b)[..., None]
        x -= x.mean(-1, keepdims=True)
        slope = (x * centred).sum(-1) / (x * x).sum(-1)
        residuals = centred - slope[..., None] * x
        return slope, (residuals**2).sum(-1)

    _, log_b, _ = least_misfit(lambda x: slope_and_misfit(x)[1], _LOG_EXPONENTS, y.shape[:-1])
    slope, _ = slope_and_misfit(log_b[..., None])
    b = np.exp(log_b)
    a = slope[..., 0] * d.min() ** b
    c = y.mean(-1) - a * (d ** -b[..., None]).mean(-1)
    return Law(a, b, c)


@dataclass(frozen=True)
class _Fit:
    """The baseline's law over the budgets of one problem."""

    steps: list[int]  # the budgets, shortest first
    law: Law
    resampled: Law
    repeated: bool  # whether every budget had several seeds
    summary: dict[str, Any]  # for the JSON


def with_speedups(findings: Sequence[Finding]) -> list[Finding]:
    """Fill in the speed-ups of workloads that differ only in length and have the same baseline."""
    filled: dict[Finding, Finding] = {}
    for related in _related_groups(findings):
        for family in _by_baseline(related):
            lengths = {_steps(finding) for finding in family}
            if len(lengths) >= FEWEST_BUDGETS:
                filled.update(zip(family, _with_law(family), strict=True))
    return [filled.get(finding, finding) for finding in findings]


def _related_groups(findings: Sequence[Finding]) -> list[list[Finding]]:
    """The workloads whose baseline can be fitted, in groups that are budgets of one problem."""
    groups: list[list[Finding]] = []
    for finding in findings:
        is_described = finding.run_set.design or finding.run_set.parameters
        if not is_described or not finding.baseline or not _is_whole(finding, finding.baseline):
            continue
        if not finding.gate.has_order or finding.gate.lost_seeds(finding.question.baseline):
            continue
        for group in groups:
            if _are_related(group[0], finding):
                group.append(finding)
                break
        else:
            groups.append([finding])
    return groups


def _are_related(one: Finding, other: Finding) -> bool:
    """Whether two workloads differ only in their length and their target."""
    if replace(one.question, target=None) != replace(other.question, target=None):
        return False
    ours = one.run_set
    theirs = other.run_set
    if not ours.design or not theirs.design:
        both_are_logs = not ours.design and not theirs.design
        same_model = ours.parameters == theirs.parameters
        return both_are_logs and same_model and ours.batch_size == theirs.batch_size
    if ours.design.family != theirs.design.family:
        return False
    our_baseline = ours.optimizers[one.question.baseline]
    their_baseline = theirs.optimizers[one.question.baseline]
    if our_baseline.id == their_baseline.id:
        return True
    # Within a study a label may have its own range per budget; across studies it must not differ.
    return ours.studies[0] is theirs.studies[0] and our_baseline.type == their_baseline.type


def _by_baseline(related: list[Finding]) -> list[list[Finding]]:
    """Split a group if its baselines differ at one length: each then has a law of its own."""

    def baseline_id(finding: Finding) -> str:
        return finding.run_set.optimizers[finding.question.baseline].id

    for same_length in grouped(related, _steps):
        if len({baseline_id(finding) for finding in same_length}) > 1:
            return grouped(related, baseline_id)
    return [related]


def _steps(finding: Finding, label: str | None = None) -> int:
    return finding.budget(label) or 0


def _is_whole(finding: Finding, row: Row) -> bool:
    """Whether the row is known to be a finished schedule of its budget."""
    run_set = finding.run_set
    steps = _steps(finding, row.optimizer)
    if row.mean is None or steps <= 0:
        return False
    if run_set.design and not run_set.optimizers[row.optimizer].id:
        return False
    # A log that stops before the baseline's may be a run that was cut off.
    if not run_set.design and steps != _steps(finding):
        return False
    if not run_set.stopped_early.any():
        return True
    own_runs = run_set.final_runs.index[run_set.final_runs.optimizer == row.optimizer]
    return not run_set.stopped_early[own_runs].any()


@once_per_run_set
def _losses(run_set: RunSet, question: Question, label: str) -> pd.Series:
    """The final losses by seed, or by search where searches were repeated."""
    finals = final_values(run_set, question.metric)[label]
    return question.sign * finals.value.groupby(finals[unit_column(run_set, label)]).mean()


def _with_law(family: list[Finding]) -> list[Finding]:
    """Each budget with the baseline's law and its speed-ups, or with why there are none."""
    question = family[0].question
    fitted = [same_length[0] for same_length in grouped(family, _steps)]
    fitted.sort(key=_steps)
    steps = [_steps(finding) for finding in fitted]
    samples = [_losses(finding.run_set, finding.question, question.baseline) for finding in fitted]
    means = np.array([sample.mean() for sample in samples])
    law = fit_law(steps, means)

    if len(fitted) < len(family) and not family[0].run_set.design:
        names = listing([finding.run_set.name for finding in family])
        message = (
            f"There is no speed-up, because {names} have the same parameters and batch size, and "
            "some have the same length too, so they are not one problem. Compare each apart."
        )
        return _with_warning(family, ResultWarning("left_out", question.baseline, message))

    misfits = np.abs(np.log(law.budget_for(means) / steps))
    if (np.diff(means) >= 0).any() or not (misfits <= math.log(_WORST_MISFIT)).all():
        message = (
            f"There is no speed-up, because no power law fits {question.baseline}'s final results, "
            "which should gain less with each doubling of the budget. Add seeds, tune it more, or "
            "spread the budgets wider."
        )
        return _with_warning(family, ResultWarning("poor_fit", question.baseline, message))

    draws = np.stack([resampled_means(sample) for sample in samples], axis=-1)
    fit = _Fit(
        steps=steps,
        law=law,
        resampled=fit_law(steps, draws),
        repeated=all(len(sample) > 1 for sample in samples),
        summary={
            "a": question.sign * float(law.a),
            "b": float(law.b),
            "c": question.sign * float(law.c),
            "steps": steps,
            "noise_floor": _noise_floor(law, steps, samples),
        },
    )
    return [_with_fit(finding, fit) for finding in family]


def _with_warning(family: list[Finding], warning: ResultWarning) -> list[Finding]:
    """The same findings, with the warning on those that have a rival."""
    warned = []
    for finding in family:
        if len(finding.rows) > 1:
            finding = replace(finding, warnings=[*finding.warnings, warning])
        warned.append(finding)
    return warned


def _noise_floor(law: Law, steps: list[int], samples: list[pd.Series]) -> Interval | None:
    """The range of speed-ups of the baseline's own runs. A law passes through three exactly.

    The outer tenths are left out, since the full range would widen with every added seed.
    """
    speedups: list[float] = []
    for losses, budget in zip(samples, steps, strict=True):
        speedups.extend(law.budget_for(losses) / budget)
    if len(speedups) <= FEWEST_BUDGETS:
        return None
    low = np.quantile(speedups, 0.1, method="lower")
    high = np.quantile(speedups, 0.9, method="higher")
    return finite(low), finite(high)


def _with_fit(finding: Finding, fit: _Fit) -> Finding:
    """One budget's finding, with the speed-up of each rival that may have one."""
    baseline = finding.question.baseline
    baseline_losses = _losses(finding.run_set, finding.question, baseline)
    baseline_draws = fit.resampled.budget_for(resampled_means(baseline_losses))
    rows = {row.optimizer: row for row in finding.rows}
    withheld = dict(finding.withheld)
    warnings = list(finding.warnings)
    speedups = {}
    for row in finding.rows:
        label = row.optimizer
        if label == baseline or not _is_whole(finding, row):
            continue
        speedup = _speedup(finding, label, fit, baseline_draws)
        flaw = finding.gate.flaw_of_speedup(label, speedup.value)
        if flaw:
            if row.verdict == "inconclusive" and label not in withheld:
                withheld[label] = flaw
                rows[label] = row.withholding(sentence(label, flaw))
            continue
        speedups[label] = speedup
        rows[label] = _with_speedup(row, finding, speedup)
        if speedup.extrapolated:
            warnings.append(_extrapolation_warning(baseline, label, speedup, fit.steps))
    return replace(
        finding,
        rows=list(rows.values()),
        withheld=withheld,
        law=fit.summary,
        speedups=speedups,
        warnings=warnings,
    )


def _speedup(finding: Finding, label: str, fit: _Fit, baseline_draws: Array) -> Speedup:
    """A rival's speed-up. `baseline_draws` are the budgets that the law gives the baseline here."""
    losses = _losses(finding.run_set, finding.question, label)
    steps_used = _steps(finding, label)
    steps_needed = float(fit.law.budget_for(losses.mean()))
    draws = fit.resampled.budget_for(resampled_means(losses))
    with np.errstate(all="ignore"):
        # The law misplaces the baseline itself a little, which is no gain of the rival's.
        corrected_draws = draws / baseline_draws * _steps(finding)
        both = np.stack([draws, corrected_draws]) / steps_used
    return Speedup(
        value=steps_needed / steps_used,
        draws=both,
        repeated=fit.repeated and len(losses) > 1,
        extrapolated=not fit.steps[0] <= steps_needed <= fit.steps[-1],
    )


def _extrapolation_warning(
    baseline: str, label: str, speedup: Speedup, steps: list[int]
) -> ResultWarning:
    length = "longer"
    if speedup.value < 1:
        length = "shorter"
    message = (
        f"{baseline} would match {label} outside the fitted budgets ({steps[0]:,} to "
        f"{steps[-1]:,} steps), so that speed-up is an extrapolation. Add a {length} budget."
    )
    return ResultWarning("extrapolated", label, message)


def _with_speedup(row: Row, finding: Finding, speedup: Speedup) -> Row:
    row = replace(row, speedup_extrapolated=speedup.extrapolated)
    if not math.isfinite(speedup.value):
        return row
    bounds = None
    if speedup.repeated:
        bounds = interval(speedup.draws)
    in_seconds = None
    if row.step_seconds:
        baseline_seconds = finding.baseline_step_seconds(row)
        if baseline_seconds:
            in_seconds = speedup.value * baseline_seconds / row.step_seconds
    return replace(row, speedup=speedup.value, speedup_ci=bounds, speedup_in_seconds=in_seconds)
