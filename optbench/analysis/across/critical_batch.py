"""The critical batch size, from steps to the target = a + b / B (McCandlish et al., 2018).

a is the fewest steps and b the fewest examples that can reach the target. At B = b / a, a run
takes twice as many of each.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from optbench.analysis import wording
from optbench.analysis.across.grouping import all_but, labels_of
from optbench.analysis.across.section import Section, series_of, titled
from optbench.analysis.finding import Finding
from optbench.analysis.line_search import least_misfit
from optbench.analysis.resampling import RESAMPLES, Array, Interval, interval, resampled_means
from optbench.analysis.rows import unit_of
from optbench.analysis.time_to_target import first_hits
from optbench.analysis.wording import NOTHING, short
from optbench.common.grouping import grouped
from optbench.common.phrases import listing, magnitude
from optbench.common.warnings import ResultWarning
from optbench.recipe.schema import RUN_LENGTHS

FEWEST_BATCHES = 3
_REACH = 1000  # the fit looks this many times beyond the batch sizes that were run
_COARSE = 0.2  # of the steps to the target, between that evaluation and the one before
_ON_TARGET = 1e-3  # a run's only value, if this close to the target, was logged on reaching it
_MOST_NAMED = 4


@dataclass(frozen=True)
class Point:
    workload: str
    batch_size: int
    steps: float | None  # the geometric mean over seeds, if every one was timed to the target
    each_seed: list[float]
    coarse: bool


@dataclass(frozen=True)
class Entry:
    """The fields are those of the JSON output, and docs/reference/scaling.md defines them."""

    optimizer: str
    series: str
    workloads: list[str]
    parameters: int | None
    target: float
    points: list[Point]
    min_steps: float | None = None
    min_examples: float | None = None
    batch_size: float | None = None
    batch_size_ci: Interval | None = None
    extrapolated: bool | None = None


def fit(batches: Array, log_steps: Array) -> tuple[Array, Array]:
    """a and b / a, by least squares over the last axis. The latter is 0 or ∞ without a bend."""
    ends = math.log(batches.min() / _REACH), math.log(batches.max() * _REACH)

    def log_a(log_critical: Array) -> Array:
        return log_steps[..., None, :] - np.log1p(np.exp(log_critical)[..., None] / batches)

    low, best, high = least_misfit(lambda x: log_a(x).var(-1), ends, log_steps.shape[:-1])
    critical = np.select([low < ends[0] + 0.01, high > ends[1] - 0.01], [0, np.inf], np.exp(best))
    return np.exp(log_a(best[..., None]).mean(-1)[..., 0]), critical


def entries(findings: Sequence[Finding]) -> list[Entry]:
    def key(finding: Finding) -> object:
        return all_but(finding, *RUN_LENGTHS, "batch_size", "accumulate"), finding.question.target

    def known(finding: Finding) -> bool:
        run_set = finding.run_set
        # Logs must show that they are of one problem, by the model's size or by its target.
        related = run_set.design or run_set.parameters or finding.question.target is not None
        followed = not run_set.design or run_set.has_curve(finding.question.metric)
        return bool(run_set.batch_size and related and followed and finding.target is not None)

    found = []
    for group in grouped(filter(known, findings), key):
        sign = group[0].question.sign
        target = sign * max(sign * (finding.target or 0) for finding in group)
        for label in labels_of(group):
            own = [finding for finding in group if label in finding.run_set.optimizers]
            if len({finding.run_set.batch_size for finding in own}) >= FEWEST_BATCHES:
                found.append(_entry(own, label, target))
    return found


def _timed(finding: Finding, label: str, target: float) -> tuple[Point, pd.Series]:
    """With the logarithms of the steps by seed, or by search where searches were repeated."""
    run_set, question = finding.run_set, finding.question
    runs = run_set.finals[run_set.finals.optimizer == label]
    hits = first_hits(runs, run_set.curves, question.metric, question.goal, target)
    curves = run_set.curves[run_set.curves.run.isin(runs.index)].dropna(subset=question.metric)
    hit = curves.run.map(hits.step)
    before = curves.step[curves.step < hit].groupby(curves.run).max().reindex(hits.index).fillna(0)
    there = curves[question.metric][curves.step == hit].groupby(curves.run).first()
    alone = curves.groupby("run").size().reindex(hits.index) == 1
    exact = alone & ((there.reindex(hits.index) - target).abs() <= _ON_TARGET * abs(target))
    # A run that is past the target at its first evaluation says only that it took no longer.
    steps = hits.step.where((exact | (before > 0)) & (hits.step > 0), np.inf)
    whole = len(steps) > 0 and bool(np.isfinite(steps).all())
    unit = "repeat" if unit_of(run_set, label) == "search" else "seed"
    logs = pd.Series(np.log(steps)).groupby(runs[unit]).mean()
    point = Point(
        workload=run_set.name,
        batch_size=run_set.batch_size or 0,
        steps=math.exp(logs.mean()) if whole else None,
        each_seed=steps[np.isfinite(steps)].tolist(),
        coarse=whole and bool((~exact & (before < (1 - _COARSE) * steps)).any()),
    )
    return point, logs


def _entry(findings: list[Finding], label: str, target: float) -> Entry:
    timed = [_timed(finding, label, target) for finding in findings]
    # Of several lengths at one batch size, the one that got there soonest counts.
    timed.sort(key=lambda pair: (pair[0].batch_size, pair[0].steps or math.inf))
    timed = [own[0] for own in grouped(timed, lambda pair: pair[0].batch_size)]
    names, points = [x.run_set.name for x in findings], [point for point, _ in timed]
    facts = label, series_of(names), names, findings[0].run_set.parameters, target, points
    reached = {point.batch_size: logs for point, logs in timed if point.steps}
    if len(reached) < FEWEST_BATCHES or _may_be_several_models(Entry(*facts)):
        return Entry(*facts)
    batches, means = np.array(list(reached), float), np.array([x.mean() for x in reached.values()])
    a, critical = map(float, fit(batches, means))
    bounds = _bounds(batches, list(reached.values()), critical)
    if not 0 < critical < math.inf:
        return Entry(*facts, batch_size_ci=bounds, extrapolated=True)
    return Entry(
        *facts, a, a * critical, critical, bounds, not batches[0] <= critical <= batches[-1]
    )


def _may_be_several_models(entry: Entry) -> bool:
    return not entry.parameters and len(entry.points) < len(entry.workloads)


def _bounds(batches: Array, samples: list[pd.Series], critical: float) -> Interval | None:
    """Each batch size had its own search, whose luck shows only as scatter around the fit."""
    if min(map(len, samples)) < 2:
        return None
    bend = min(max(critical, batches.min() / _REACH), batches.max() * _REACH)
    residuals = np.array([sample.mean() for sample in samples]) - np.log1p(bend / batches)
    freedom = len(batches) - 2
    explained = np.mean([sample.var() / len(sample) for sample in samples])
    scatter = math.sqrt(max(residuals.var() * len(batches) / freedom - explained, 0))
    random = np.random.default_rng(0)
    luck = random.normal(size=(RESAMPLES, len(batches))) * scatter
    luck *= np.sqrt(freedom / random.chisquare(freedom, (RESAMPLES, 1)))
    return interval(fit(batches, np.stack(list(map(resampled_means, samples)), -1) + luck)[1])


def section(found: list[Entry], findings: Sequence[Finding]) -> Section:
    header = ["optimizer", "parameters", "target", "critical batch [95% CI]"]
    header += ["fewest steps", "fewest examples"]
    cells = [
        [
            titled(entry.optimizer, entry.series),
            magnitude(entry.parameters) if entry.parameters else NOTHING,
            f"{entry.target:.4g}",
            _critical(entry),
            short(entry.min_steps),
            magnitude(entry.min_examples) if entry.min_examples else NOTHING,
        ]
        for entry in found
    ]
    note = (
        "Steps to the target are fitted as a + b/B for the batch size B. The critical size is b/a, "
        "where a run needs twice the fewest steps and twice the fewest examples."
    )
    named = {finding.run_set.name: finding for finding in findings}
    if any(named[entry.workloads[0]].question.target is None for entry in found):
        note += " With no target given, it is the baseline's worst final value at any batch size."
    warnings = [warning for entry in found for warning in _warnings(entry)]
    training = [named[name].run_set.training for entry in found for name in entry.workloads]
    if any(own.get("schedule", {}).get("type", "constant") != "constant" for own in training):
        message = (
            "The rate decays in these runs, so the steps to the target depend on each run's "
            "length. Use a `constant` schedule, and `with: average` in place of the decay."
        )
        warnings.append(ResultWarning("mid_schedule", None, message))
    table = wording.without_empty_columns(header, cells)
    return Section(
        "critical_batch", "Critical batch size", _headline(found), [table], note, warnings
    )


def _critical(entry: Entry) -> str:
    if entry.extrapolated is None:
        return "no fit"
    text = "no bend"
    if entry.batch_size:
        text = short(entry.batch_size)
    if entry.batch_size_ci:
        low, high = entry.batch_size_ci
        text += f" [{short(low or 0)}, {short(high) if high else '∞'}]"
    return text + " extrapolated" * bool(entry.batch_size and entry.extrapolated)


def _warnings(entry: Entry) -> list[ResultWarning]:
    if _may_be_several_models(entry):
        message = (
            f"{entry.optimizer} has no fit, since workloads that repeat a batch size may be "
            "different models. Add a `parameters` column, or compare each model apart."
        )
        return [ResultWarning("left_out", entry.optimizer, message)]
    doubts = {
        "left_out": (
            [point.workload for point in entry.points if not point.steps],
            "is left out of the fit on {}, where some seed diverged, never reached the target, or "
            "was already past it in its first row. Give runs that cross the target between rows.",
        ),
        "coarse_evaluation": (
            [point.workload for point in entry.points if point.coarse],
            f"was evaluated so rarely on {{}} that its steps to the target may be over "
            f"{_COARSE:.0%} too many. Evaluate more often.",
        ),
    }
    return [
        ResultWarning(code, entry.optimizer, f"{entry.optimizer} {text.format(listing(names))}")
        for code, (names, text) in doubts.items()
        if names
    ]


def _headline(found: list[Entry]) -> str:
    def whose(entry: Entry) -> str:
        several = entry.parameters and len({other.parameters for other in found}) > 1
        size = f" at {magnitude(entry.parameters or 0)} parameters" * bool(several)
        mark = " (extrapolated)" * bool(entry.extrapolated)
        return f"{short(entry.batch_size)}{mark} for {titled(entry.optimizer, entry.series)}{size}"

    fitted = sorted((x for x in found if x.batch_size), key=lambda entry: entry.batch_size or 0)
    if not fitted:
        return (
            f"There is no critical batch size: a fit needs {FEWEST_BATCHES} batch sizes that reach "
            "the target, and a bend between them."
        )
    if len(fitted) > _MOST_NAMED:
        return f"The critical batch size goes from {whose(fitted[0])} to {whose(fitted[-1])}."
    return f"The critical batch size is {listing(list(map(whose, fitted)))}."
