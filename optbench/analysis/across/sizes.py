"""The speed-up against the model's size, and whether it grows, holds or shrinks."""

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
Family = list[Finding]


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
    found, by_first = [], {family[0]: family for family in families(findings)}
    alike = grouped(by_first, lambda finding: finding.question.baseline)
    for firsts in (
        x for own in alike for x in ladders(own, *RUN_LENGTHS, "batch_size", "accumulate")
    ):
        ladder = [by_first[first] for first in firsts]
        everyone = [finding for family in ladder for finding in family]
        names = [finding.run_set.name for finding in everyone]
        rivals = [x for x in labels_of(everyone) if x != everyone[0].question.baseline]
        for label in rivals:
            own = [[x for x in family if label in x.speedups] for family in ladder]
            if len(own := [family for family in own if family]) > 1:
                entry = _entry(label, own, names, len(rivals))
                found.append(_gated(entry, everyone))
    return found


def _gated(entry: Entry, ladder: Sequence[Finding]) -> Entry:
    """The sizes and budgets at which an optimizer survived show no trend of the whole."""
    for finding in ladder:
        reason = finding.withheld.get(entry.optimizer)
        if entry.optimizer in finding.run_set.optimizers:
            reason = reason or finding.gate.lost_seeds(entry.optimizer)
        if reason and entry.trend != "inconclusive":
            reason = replace(reason, where=finding.run_set.name)
            why = f"{clause([titled(entry.optimizer, entry.series)], reason, lacks='trend')}."
            return replace(entry, trend="inconclusive", withheld=why)
    return entry


def _budgets(finding: Finding) -> list[float]:
    """Its length in each unit that sizes may have in common, or NaN where that is unknown."""
    run_set, steps = finding.run_set, finding.budget() or math.nan
    size, examples = run_set.parameters or 1, steps * (run_set.batch_size or 1)
    if not run_set.design:  # its steps may be tokens, which the batch size must not multiply
        return [examples / size, examples, steps / size, steps]
    stated = [run_set.training.get(key) for key in ("tokens_per_parameter", "tokens", "seconds")]
    if any(stated):
        return [x or math.nan for x in stated]
    return [examples / size, examples, math.nan]


def _like_budgets(ladder: list[Family]) -> list[Family]:
    """A speed-up also changes with the budget, so each size must be judged at the same ones.

    The unit that matches the most is taken, and none if another matches as many in another way.
    """
    logs = {x: np.log(_budgets(x)) for family in ladder for x in family}
    sizes = [family[0].run_set.parameters for family in ladder]

    def shared(unit: int) -> list[Family]:
        rungs = [
            [x for x in logs if abs(logs[x][unit] - logs[first][unit]) < _ALIKE]
            for first in ladder[0]
        ]
        return [rung for rung in rungs if [x.run_set.parameters for x in rung] == sizes]

    best, *others = sorted(map(shared, range(len(logs[ladder[0][0]]))), key=len, reverse=True)
    if all(x == best for x in others if len(x) == len(best)):
        return best
    return []


@np.errstate(all="ignore")
def _entry(label: str, ladder: list[Family], names: list[str], rivals: int) -> Entry:
    rungs = _like_budgets(ladder)
    rungs = [x for x in rungs if not any(y.speedups[label].extrapolated for y in x)] or rungs
    used = [list(family) for family in zip(*rungs, strict=True)] or ladder
    points, draws = zip(*(_point(label, family) for family in used), strict=True)
    # A straight line through the logarithms, read from the smallest size to the largest.
    sizes = np.log([point.parameters for point in points])
    weights = (sizes - sizes.mean()) / (sizes.var() * len(sizes)) * np.ptp(sizes)
    change = finite(np.exp(weights @ np.log([point.speedup or np.nan for point in points])))
    trend, change, changes = "inconclusive", change if rungs else None, None
    if change and all(point.speedup_ci for point in points):
        changes = np.exp(np.tensordot(weights, np.log(draws), 1))
        low, high = interval(changes, ALPHA / rivals) or (None, None)
        if _above_noise(change, points) and ((low or 0) > 1 or (high or math.inf) < 1):
            trend = "grows" if change > 1 else "shrinks"
        elif low and high and low > 1 / HOLDS and high < HOLDS:
            trend = "holds"
    if changes is None:
        bounds = None
    else:
        bounds = interval(changes)
    extrapolated = any(point.extrapolated for point in points)
    facts = label, series_of(names), names, len(rungs)
    return Entry(*facts, trend, change, bounds, extrapolated, list(points))


def _above_noise(change: float, points: Sequence[Point]) -> bool:
    floors = [point.noise_floor or (1, 1) for point in points]
    return all(a and b and max(change, 1 / change) > math.sqrt(b / a) for a, b in floors)


def _point(label: str, budgets: Family) -> tuple[Point, Array]:
    own = [finding.speedups[label] for finding in budgets]
    draws = np.exp(np.mean([np.log(speedup.draws) for speedup in own], 0))
    point = Point(
        parameters=budgets[0].run_set.parameters or 0,
        workloads=[finding.run_set.name for finding in budgets],
        speedup=finite(np.exp(np.mean([np.log(speedup.value) for speedup in own]))),
        speedup_ci=interval(draws) if all(speedup.repeated for speedup in own) else None,
        extrapolated=any(speedup.extrapolated for speedup in own),
        noise_floor=(budgets[0].law or {})["noise_floor"],
    )
    return point, draws


def section(found: list[Entry], findings: Sequence[Finding]) -> Section:
    named = {finding.run_set.name: finding for finding in findings}
    points = [
        (entry.series, ["" if index else entry.optimizer, *_cells(point)])
        for entry in found
        for index, point in enumerate(entry.points)
    ]
    trends = [
        (x.series, [x.optimizer, factor(x.change, x.change_ci, x.extrapolated), x.trend])
        for x in found
    ]
    tables = by_series(["parameters", "speed-up [95% CI]", "noise floor", "budgets"], points)
    tables += by_series(["largest ÷ smallest [95% CI]", "trend"], trends)
    note = (
        "A size's speed-up is the geometric mean over the budgets that all sizes share, without "
        "extrapolated ones if there are others. The noise floor is what the baseline's own runs "
        "score against its fitted law. A trend must exceed half the width of the widest."
    )
    baseline = named[found[0].workloads[0]].question.baseline
    warnings = [warning for entry in found for warning in _warnings(entry, named)]
    unfitted = [x.run_set for x in findings if any(c.code == "poor_fit" for c in x.warnings)]
    counts = sorted({x.parameters for x in unfitted if x.parameters})
    if counts:
        message = (
            f"No power law fits {baseline}'s results at {listing(list(map(magnitude, counts)))} "
            "parameters, so they are in no trend. Add seeds there, or tune it more."
        )
        warnings.append(ResultWarning("left_out", baseline, message))
    return Section("sizes", "Sizes", _headline(found, baseline), tables, note, warnings)


def _warnings(entry: Entry, named: Mapping[str, Finding]) -> Iterator[ResultWarning]:
    who, counts = titled(entry.optimizer, entry.series), [x.parameters for x in entry.points]
    every = dict.fromkeys(named[name].run_set.parameters or 0 for name in entry.workloads)
    missing = [magnitude(count) for count in every if count not in counts]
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


def _cells(point: Point) -> list[str]:
    low, high = point.noise_floor or (None, None)
    floor = "unknown"
    if point.noise_floor:
        floor = f"{low or 0:.2f} to {f'{high:.2f}' if high else '∞'}"
    speedup = factor(point.speedup, point.speedup_ci, point.extrapolated)
    return [magnitude(point.parameters), speedup, floor, str(len(point.workloads))]


def _headline(found: list[Entry], baseline: str) -> str:
    words = {"inconclusive": "has no clear trend", "untested": "has estimates and no verdict"}
    words["noise"] = "is too noisy to show a trend"
    span = span_of(point for entry in found for point in entry.points)
    outcomes = defaultdict(list)
    withheld = [x.withheld.removesuffix(".") for x in found if x.withheld]
    for x in (x for x in found if not x.withheld):
        trend = x.trend
        name = titled(x.optimizer, x.series) + " (extrapolated)" * x.extrapolated
        name += f" ({span_of(x.points)})" * (span_of(x.points) != span)
        if trend == "inconclusive" and x.change and not x.change_ci:
            trend = "untested"
        elif trend == "inconclusive" and x.change and not _above_noise(x.change, x.points):
            trend = "noise"
        outcomes[trend].append(name)
    clauses = [f"{words.get(x, x)} for {listing(names)}" for x, names in outcomes.items()]
    if clauses:
        clauses[0] = f"the speed-up over {baseline} {clauses[0]}"
    return f"From {span} parameters, {joined(*clauses, *withheld)}.{_left_out(found)}"


def _left_out(found: list[Entry]) -> str:
    """A trend at one budget need not hold at the others, so the reader must know."""
    counts = {(sum(len(p.workloads) for p in x.points), len(x.workloads)) for x in found}
    used, given = min(counts, key=lambda count: count[0] / count[1])
    return (
        f" That rests on {'as few as ' * (len(counts) > 1)}{used} of {given} workloads, since the "
        "others are extrapolated, or their budget has no speed-up at some size."
    ) * (used < given)
