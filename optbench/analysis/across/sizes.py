"""The speed-up against the model's size, and whether it grows, holds or shrinks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optbench.analysis.across.budgets import families
from optbench.analysis.across.grouping import labels_of, ladders
from optbench.analysis.across.section import Section, by_series, series_of, span_of, titled
from optbench.analysis.evidence.flaw import clause
from optbench.analysis.finding import Finding
from optbench.analysis.resampling import Array, Interval, interval
from optbench.analysis.statistics import ALPHA
from optbench.analysis.wording import factor, joined
from optbench.common.grouping import grouped
from optbench.common.metrics import finite
from optbench.common.phrases import listing, magnitude
from optbench.common.warnings import ResultWarning
from optbench.recipe.schema import RUN_LENGTHS

HOLDS = 1.1  # a speed-up holds if it surely changes by less than this factor
_ALIKE = 0.05  # budgets whose logarithms are this close count as one
# Outcomes that the headline words in its own way. It calls the others by their names.
_WORDS = {
    "inconclusive": "has no clear trend",
    "untested": "has estimates and no verdict",
    "noise": "is too noisy to show a trend",
}
Family = list[Finding]  # the budgets of one size


@dataclass(frozen=True)
class Point:
    parameters: int
    workloads: list[str]  # the budgets of which `speedup` is the geometric mean
    speedup: float | None
    speedup_ci: Interval | None
    extrapolated: bool
    noise_floor: Interval | None


@dataclass(frozen=True)
class Entry:
    """The fields are those of the JSON output, and docs/reference/scaling.md defines them."""

    optimizer: str
    series: str
    workloads: list[str]
    shared_budgets: int
    trend: str
    change: float | None
    change_ci: Interval | None
    extrapolated: bool
    points: list[Point]
    withheld: str | None = None


def entries(findings: Sequence[Finding]) -> list[Entry]:
    """An entry for each rival on each ladder of sizes."""
    # A family's shortest budget stands for it while the ladders are found.
    by_shortest = {family[0]: family for family in families(findings)}
    found = []
    for same_baseline in grouped(by_shortest, lambda finding: finding.question.baseline):
        for shortest in ladders(same_baseline, *RUN_LENGTHS, "batch_size", "accumulate"):
            found += _entries_of_ladder([by_shortest[finding] for finding in shortest])
    return found


def _entries_of_ladder(ladder: list[Family]) -> list[Entry]:
    """An entry for each rival that has a speed-up at two sizes or more."""
    findings = list(itertools.chain(*ladder))
    names = [finding.run_set.name for finding in findings]
    baseline = findings[0].question.baseline
    rivals = [label for label in labels_of(findings) if label != baseline]
    found = []
    for label in rivals:
        own_ladder = []
        for family in ladder:
            with_speedup = [finding for finding in family if label in finding.speedups]
            if with_speedup:
                own_ladder.append(with_speedup)
        if len(own_ladder) > 1:
            entry = _entry(label, own_ladder, names, len(rivals))
            found.append(_gated(entry, findings))
    return found


def _gated(entry: Entry, findings: Sequence[Finding]) -> Entry:
    """The entry without its trend, if a workload of the ladder has a flaw.

    The sizes and budgets at which an optimizer survived show no trend of the whole.
    """
    if entry.trend == "inconclusive":
        return entry
    label = entry.optimizer
    for finding in findings:
        reason = finding.withheld.get(label)
        if not reason and label in finding.run_set.optimizers:
            reason = finding.gate.lost_seeds(label)
        if reason:
            reason = replace(reason, where=finding.run_set.name)
            why = clause([titled(label, entry.series)], reason, lacks="trend")
            return replace(entry, trend="inconclusive", withheld=f"{why}.")
    return entry


def _lengths(finding: Finding) -> list[float]:
    """A workload's length in each unit that sizes may share, or NaN where that is unknown."""
    run_set = finding.run_set
    steps = finding.budget() or math.nan
    parameters = run_set.parameters or 1
    examples = steps * (run_set.batch_size or 1)
    if not run_set.design:  # its steps may be tokens, which the batch size must not multiply
        return [examples / parameters, examples, steps / parameters, steps]
    stated = [run_set.training.get(key) for key in ("tokens_per_parameter", "tokens", "seconds")]
    if any(stated):
        return [length or math.nan for length in stated]
    return [examples / parameters, examples, math.nan]


def _shared_budgets(ladder: list[Family]) -> list[list[Finding]]:
    """For each budget that every size has, the workload of each size.

    A speed-up also changes with the budget, so each size must be judged at the same ones. The unit
    that matches the most is taken, and none if another matches as many in another way.
    """
    log_lengths = {finding: np.log(_lengths(finding)) for finding in itertools.chain(*ladder)}
    sizes = [family[0].run_set.parameters for family in ladder]
    smallest = ladder[0]
    by_unit = []
    for unit in range(len(log_lengths[smallest[0]])):
        shared = []
        for budget in smallest:
            wanted = log_lengths[budget][unit]
            alike = [
                finding for finding, own in log_lengths.items() if abs(own[unit] - wanted) < _ALIKE
            ]
            if [finding.run_set.parameters for finding in alike] == sizes:
                shared.append(alike)
        by_unit.append(shared)

    best = max(by_unit, key=len)
    for shared in by_unit:
        if len(shared) == len(best) and shared != best:
            return []
    return best


@np.errstate(all="ignore")
def _entry(label: str, ladder: list[Family], names: list[str], rivals: int) -> Entry:
    """A rival's speed-up at each size, and its change from the smallest to the largest."""
    shared = _shared_budgets(ladder)
    within_fit = []
    for budget in shared:
        if not any(finding.speedups[label].extrapolated for finding in budget):
            within_fit.append(budget)
    shared = within_fit or shared
    if shared:
        ladder = [list(family) for family in zip(*shared, strict=True)]

    points = []
    draws = []
    for family in ladder:
        point, own_draws = _point(label, family)
        points.append(point)
        draws.append(own_draws)

    # A straight line through the logarithms, read from the smallest size to the largest.
    sizes = np.log([point.parameters for point in points])
    weights = (sizes - sizes.mean()) / (sizes.var() * len(sizes)) * np.ptp(sizes)
    change = None
    if shared:
        log_speedups = np.log([point.speedup or np.nan for point in points])
        change = finite(np.exp(weights @ log_speedups))
    trend = "inconclusive"
    change_ci = None
    if change and all(point.speedup_ci for point in points):
        change_draws = np.exp(np.tensordot(weights, np.log(draws), 1))
        change_ci = interval(change_draws)
        trend = _trend(change, interval(change_draws, ALPHA / rivals), points)

    return Entry(
        optimizer=label,
        series=series_of(names),
        workloads=names,
        shared_budgets=len(shared),
        trend=trend,
        change=change,
        change_ci=change_ci,
        extrapolated=any(point.extrapolated for point in points),
        points=points,
    )


def _point(label: str, family: Family) -> tuple[Point, Array]:
    """The geometric mean of a rival's speed-ups at one size, and its resampled draws."""
    speedups = [finding.speedups[label] for finding in family]
    mean = np.exp(np.mean([np.log(speedup.value) for speedup in speedups]))
    draws = np.exp(np.mean([np.log(speedup.draws) for speedup in speedups], 0))
    bounds = None
    if all(speedup.repeated for speedup in speedups):
        bounds = interval(draws)
    point = Point(
        parameters=family[0].run_set.parameters or 0,
        workloads=[finding.run_set.name for finding in family],
        speedup=finite(mean),
        speedup_ci=bounds,
        extrapolated=any(speedup.extrapolated for speedup in speedups),
        noise_floor=(family[0].law or {})["noise_floor"],
    )
    return point, draws


def _trend(change: float, bounds: Interval | None, points: Sequence[Point]) -> str:
    """`grows`, `shrinks`, `holds` or `inconclusive`, from the interval of the change."""
    if bounds is None:
        return "inconclusive"
    low = bounds[0] or 0
    high = bounds[1] or math.inf
    if (low > 1 or high < 1) and _is_above_noise(change, points):
        if change > 1:
            return "grows"
        return "shrinks"
    if low > 1 / HOLDS and high < HOLDS:
        return "holds"
    return "inconclusive"


def _is_above_noise(change: float, points: Sequence[Point]) -> bool:
    """Whether a change exceeds half the width of every size's noise floor."""
    for point in points:
        low, high = point.noise_floor or (1, 1)
        if not low or not high or max(change, 1 / change) <= math.sqrt(high / low):
            return False
    return True


def section(found: list[Entry], findings: Sequence[Finding]) -> Section:
    """The trends in words, with a table of the sizes and one of the changes for each series."""
    size_rows = []
    trend_rows = []
    for entry in found:
        label = entry.optimizer
        for point in entry.points:
            size_rows.append((entry.series, [label, *_cells(point)]))
            label = ""  # only its first row names it
        change = factor(entry.change, entry.change_ci, entry.extrapolated)
        trend_rows.append((entry.series, [entry.optimizer, change, entry.trend]))
    tables = by_series(["parameters", "speed-up [95% CI]", "noise floor", "budgets"], size_rows)
    tables += by_series(["largest ÷ smallest [95% CI]", "trend"], trend_rows)
    note = (
        "A size's speed-up is the geometric mean over the budgets that all sizes share, without "
        "extrapolated ones if there are others. The noise floor is what the baseline's own runs "
        "score against its fitted law. A trend must exceed half the width of the widest."
    )

    by_name = {finding.run_set.name: finding for finding in findings}
    baseline = by_name[found[0].workloads[0]].question.baseline
    warnings: list[ResultWarning] = []
    for entry in found:
        warnings += _warnings(entry, by_name)
    warnings += _unfitted_sizes(findings, baseline)
    headline = _headline(found, baseline) + _workloads_left_out(found)
    return Section("sizes", "Sizes", headline, tables, note, warnings)


def _cells(point: Point) -> list[str]:
    floor = "unknown"
    if point.noise_floor:
        low, high = point.noise_floor
        floor = f"{low or 0:.2f} to ∞"
        if high:
            floor = f"{low or 0:.2f} to {high:.2f}"
    speedup = factor(point.speedup, point.speedup_ci, point.extrapolated)
    return [magnitude(point.parameters), speedup, floor, str(len(point.workloads))]


def _warnings(entry: Entry, by_name: Mapping[str, Finding]) -> Iterator[ResultWarning]:
    """What one rival's trend leaves out."""
    who = titled(entry.optimizer, entry.series)
    measured = {point.parameters for point in entry.points}
    sizes = dict.fromkeys(by_name[name].run_set.parameters or 0 for name in entry.workloads)
    missing = [magnitude(size) for size in sizes if size not in measured]
    if missing:
        message = (
            f"{who} has no speed-up at {listing(missing)} parameters, where it diverged or has no "
            "whole runs, so its trend leaves that out. Rerun it there."
        )
        yield ResultWarning("left_out", entry.optimizer, message)
    if not entry.shared_budgets:
        message = (
            f"{who} has no trend, since the sizes have no budget that is surely the same, and each "
            "figure is over that size's own. Give all the same tokens per parameter."
        )
        yield ResultWarning("left_out", entry.optimizer, message)


def _unfitted_sizes(findings: Sequence[Finding], baseline: str) -> Iterator[ResultWarning]:
    """The warning about sizes at which the baseline has no law."""
    sizes = set()
    for finding in findings:
        fits_poorly = any(warning.code == "poor_fit" for warning in finding.warnings)
        if fits_poorly and finding.run_set.parameters:
            sizes.add(finding.run_set.parameters)
    if sizes:
        listed = listing([magnitude(size) for size in sorted(sizes)])
        message = (
            f"No power law fits {baseline}'s results at {listed} parameters, so they are in no "
            "trend. Add seeds there, or tune it more."
        )
        yield ResultWarning("left_out", baseline, message)


def _headline(found: list[Entry], baseline: str) -> str:
    """The sentence that gives every rival's trend, or why it has none."""
    whole_span = span_of(itertools.chain(*(entry.points for entry in found)))
    names_by_outcome = defaultdict(list)
    withheld = []
    for entry in found:
        if entry.withheld:
            withheld.append(entry.withheld.removesuffix("."))
            continue
        name = titled(entry.optimizer, entry.series)
        if entry.extrapolated:
            name += " (extrapolated)"
        own_span = span_of(entry.points)
        if own_span != whole_span:
            name += f" ({own_span})"
        names_by_outcome[_outcome(entry)].append(name)

    clauses = []
    for outcome, names in names_by_outcome.items():
        clauses.append(f"{_WORDS.get(outcome, outcome)} for {listing(names)}")
    if clauses:
        clauses[0] = f"the speed-up over {baseline} {clauses[0]}"
    return f"From {whole_span} parameters, {joined(*clauses, *withheld)}."


def _outcome(entry: Entry) -> str:
    """The entry's trend, or the reason why it is inconclusive, where there is a special one."""
    if entry.trend != "inconclusive" or not entry.change:
        return entry.trend
    if not entry.change_ci:
        return "untested"
    if not _is_above_noise(entry.change, entry.points):
        return "noise"
    return entry.trend


def _workloads_left_out(found: list[Entry]) -> str:
    """What follows the headline if a trend rests on some budgets only, and may not hold at all."""
    shares = set()
    for entry in found:
        used = sum(len(point.workloads) for point in entry.points)
        shares.add((used, len(entry.workloads)))
    used, given = min(shares, key=lambda share: share[0] / share[1])
    if used >= given:
        return ""
    how_many = f"{used} of {given}"
    if len(shares) > 1:
        how_many = f"as few as {how_many}"
    return (
        f" That rests on {how_many} workloads, since the others are extrapolated, or their budget "
        "has no speed-up at some size."
    )
