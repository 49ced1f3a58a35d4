"""The critical batch size, from steps to the target = a + b / B (McCandlish et al., 2018).

a is the fewest steps and b the fewest examples that can reach the target. At B = b / a, a run
takes twice as many of each.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from optbench.analysis import wording
from optbench.analysis.across.grouping import all_but, labels_of
from optbench.analysis.across.section import Section, series_of, titled
from optbench.analysis.finding import Finding
from optbench.analysis.line_search import least_misfit
from optbench.analysis.resampling import RESAMPLES, Array, Interval, interval, resampled_means
from optbench.analysis.rows import unit_column
from optbench.analysis.tables import numbers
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
    at_ends = [low < ends[0] + 0.01, high > ends[1] - 0.01]
    critical = np.select(at_ends, [0, np.inf], np.exp(best))
    min_steps = np.exp(log_a(best[..., None]).mean(-1)[..., 0])
    return min_steps, critical


def entries(findings: Sequence[Finding]) -> list[Entry]:
    """An entry for each optimizer that ran one problem at enough batch sizes."""
    usable = [finding for finding in findings if _can_be_timed(finding)]
    found = []
    for group in grouped(usable, _problem):
        sign = group[0].question.sign
        easiest_target = sign * max(sign * (finding.target or 0) for finding in group)
        for label in labels_of(group):
            own = [finding for finding in group if label in finding.run_set.optimizers]
            if len({finding.run_set.batch_size for finding in own}) >= FEWEST_BATCHES:
                found.append(_entry(own, label, easiest_target))
    return found


def _can_be_timed(finding: Finding) -> bool:
    """Whether a workload has a batch size and a target, and shows when its runs got there."""
    run_set = finding.run_set
    if not run_set.batch_size or finding.target is None:
        return False
    if run_set.design:
        return run_set.has_curve(finding.question.metric)
    # Logs must show that they are of one problem, by the model's size or by its target.
    return bool(run_set.parameters) or finding.question.target is not None


def _problem(finding: Finding) -> object:
    """A key that workloads share if they differ only in their batch size and length."""
    return all_but(finding, *RUN_LENGTHS, "batch_size", "accumulate"), finding.question.target


def _timed(finding: Finding, label: str, target: float) -> tuple[Point, pd.Series]:
    """An optimizer's point at one batch size, and the logarithms of its steps to the target.

    Those are by seed, or by search where searches were repeated.
    """
    run_set = finding.run_set
    question = finding.question
    runs = run_set.final_runs[run_set.final_runs.optimizer == label]
    curves = run_set.final_curves
    hits = first_hits(runs, curves, question.metric, question.goal, target)
    run_of_row = numbers(curves, "run")
    step_of_row = numbers(curves, "step")
    value_of_row = numbers(curves, question.metric)

    each_run = []
    is_coarse = False
    for run, hit in hits.step.items():
        evaluations = (run_of_row == run) & ~np.isnan(value_of_row)
        values = value_of_row[evaluations]
        step_before = step_of_row[evaluations & (step_of_row < hit)].max(initial=0)
        is_exact = len(values) == 1 and abs(values[0] - target) <= _ON_TARGET * abs(target)
        # A run that is past the target at its first evaluation says only that it took no longer.
        if hit > 0 and (is_exact or step_before > 0):
            each_run.append(hit)
        else:
            each_run.append(math.inf)
        if not is_exact and step_before < (1 - _COARSE) * hit:
            is_coarse = True

    steps = pd.Series(each_run, hits.index, float)
    log_steps = pd.Series(np.log(steps)).groupby(runs[unit_column(run_set, label)]).mean()
    reached = [float(step) for step in each_run if math.isfinite(step)]
    all_reached = 0 < len(reached) == len(each_run)
    mean_steps = None
    if all_reached:
        mean_steps = math.exp(log_steps.mean())
    point = Point(
        workload=run_set.name,
        batch_size=run_set.batch_size or 0,
        steps=mean_steps,
        each_seed=reached,
        coarse=all_reached and is_coarse,
    )
    return point, log_steps


def _entry(findings: list[Finding], label: str, target: float) -> Entry:
    """An optimizer's point at each batch size, and the fit through them if there is one."""
    timed = [_timed(finding, label, target) for finding in findings]
    # Of several lengths at one batch size, the one that got there soonest counts.
    timed.sort(key=lambda pair: (pair[0].batch_size, pair[0].steps or math.inf))
    points: list[Point] = []
    samples = {}
    for point, log_steps in timed:
        if points and points[-1].batch_size == point.batch_size:
            continue
        points.append(point)
        if point.steps:
            samples[point.batch_size] = log_steps

    names = [finding.run_set.name for finding in findings]
    entry = Entry(label, series_of(names), names, findings[0].run_set.parameters, target, points)
    if len(samples) < FEWEST_BATCHES or _may_be_several_models(entry):
        return entry

    batches = np.array(list(samples), float)
    means = np.array([sample.mean() for sample in samples.values()])
    min_steps, critical = map(float, fit(batches, means))
    bounds = _bounds(batches, list(samples.values()), critical)
    if not 0 < critical < math.inf:
        return replace(entry, batch_size_ci=bounds, extrapolated=True)
    return replace(
        entry,
        min_steps=min_steps,
        min_examples=min_steps * critical,
        batch_size=critical,
        batch_size_ci=bounds,
        extrapolated=not batches[0] <= critical <= batches[-1],
    )


def _may_be_several_models(entry: Entry) -> bool:
    return not entry.parameters and len(entry.points) < len(entry.workloads)


def _bounds(batches: Array, samples: list[pd.Series], critical: float) -> Interval | None:
    """The interval of the critical batch size, if every batch size has several seeds.

    Each batch size had its own search, whose noise shows only as scatter around the fit.
    """
    if min(len(sample) for sample in samples) < 2:
        return None
    bend = min(max(critical, batches.min() / _REACH), batches.max() * _REACH)
    residuals = np.array([sample.mean() for sample in samples]) - np.log1p(bend / batches)
    freedom = len(batches) - 2
    seed_variance = np.mean([sample.var() / len(sample) for sample in samples])
    scatter = math.sqrt(max(residuals.var() * len(batches) / freedom - seed_variance, 0))

    random = np.random.default_rng(0)
    search_noise = random.normal(size=(RESAMPLES, len(batches))) * scatter
    search_noise *= np.sqrt(freedom / random.chisquare(freedom, (RESAMPLES, 1)))
    draws = np.stack([resampled_means(sample) for sample in samples], -1)
    _, critical_draws = fit(batches, draws + search_noise)
    return interval(critical_draws)


def section(found: list[Entry], findings: Sequence[Finding]) -> Section:
    """The critical batch sizes in words, with their table."""
    header = ["optimizer", "parameters", "target", "critical batch [95% CI]"]
    header += ["fewest steps", "fewest examples"]
    table = wording.without_empty_columns(header, [_cells(entry) for entry in found])
    note = (
        "Steps to the target are fitted as a + b/B for the batch size B. The critical size is b/a, "
        "where a run needs twice the fewest steps and twice the fewest examples."
    )
    by_name = {finding.run_set.name: finding for finding in findings}
    if any(by_name[entry.workloads[0]].question.target is None for entry in found):
        note += " With no target given, it is the baseline's worst final value at any batch size."

    warnings: list[ResultWarning] = []
    schedules = set()
    for entry in found:
        warnings += _warnings(entry)
        for name in entry.workloads:
            schedule = by_name[name].run_set.training.get("schedule", {})
            schedules.add(schedule.get("type", "constant"))
    if schedules != {"constant"}:
        message = (
            "The rate decays in these runs, so the steps to the target depend on each run's "
            "length. Use a `constant` schedule, and `with: average` in place of the decay."
        )
        warnings.append(ResultWarning("mid_schedule", None, message))
    headline = _headline(found)
    return Section("critical_batch", "Critical batch size", headline, [table], note, warnings)


def _cells(entry: Entry) -> list[str]:
    parameters = NOTHING
    if entry.parameters:
        parameters = magnitude(entry.parameters)
    examples = NOTHING
    if entry.min_examples:
        examples = magnitude(entry.min_examples)
    name = titled(entry.optimizer, entry.series)
    target = f"{entry.target:.4g}"
    return [name, parameters, target, _critical_cell(entry), short(entry.min_steps), examples]


def _critical_cell(entry: Entry) -> str:
    if entry.extrapolated is None:
        return "no fit"
    text = "no bend"
    if entry.batch_size:
        text = short(entry.batch_size)
    if entry.batch_size_ci:
        low, high = entry.batch_size_ci
        upper_end = "∞"
        if high:
            upper_end = short(high)
        text += f" [{short(low or 0)}, {upper_end}]"
    if entry.batch_size and entry.extrapolated:
        text += " extrapolated"
    return text


def _warnings(entry: Entry) -> Iterator[ResultWarning]:
    """What one optimizer's fit leaves out, or knows only roughly."""
    label = entry.optimizer
    if _may_be_several_models(entry):
        message = (
            f"{label} has no fit, since workloads that repeat a batch size may be "
            "different models. Add a `parameters` column, or compare each model apart."
        )
        yield ResultWarning("left_out", label, message)
        return
    untimed = [point.workload for point in entry.points if not point.steps]
    if untimed:
        message = (
            f"{label} is left out of the fit on {listing(untimed)}, where some seed diverged, "
            "never reached the target, or was already past it in its first row. Give runs that "
            "cross the target between rows."
        )
        yield ResultWarning("left_out", label, message)
    coarse = [point.workload for point in entry.points if point.coarse]
    if coarse:
        message = (
            f"{label} was evaluated so rarely on {listing(coarse)} that its steps to the target "
            f"may be over {_COARSE:.0%} too many. Evaluate more often."
        )
        yield ResultWarning("coarse_evaluation", label, message)


def _headline(found: list[Entry]) -> str:
    fitted = [entry for entry in found if entry.batch_size]
    if not fitted:
        return (
            f"There is no critical batch size: a fit needs {FEWEST_BATCHES} batch sizes that reach "
            "the target, and a bend between them."
        )
    has_several_sizes = len({entry.parameters for entry in found}) > 1
    phrases = []
    for entry in sorted(fitted, key=lambda entry: entry.batch_size or 0):
        phrase = short(entry.batch_size)
        if entry.extrapolated:
            phrase += " (extrapolated)"
        phrase += f" for {titled(entry.optimizer, entry.series)}"
        if entry.parameters and has_several_sizes:
            phrase += f" at {magnitude(entry.parameters)} parameters"
        phrases.append(phrase)
    if len(phrases) > _MOST_NAMED:
        return f"The critical batch size goes from {phrases[0]} to {phrases[-1]}."
    return f"The critical batch size is {listing(phrases)}."
