"""The speed-up against the model's size, and whether it grows, holds or shrinks."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from optbench.analysis.across.budgets import families
from optbench.analysis.across.grouping import all_but, grouped, labels_of
from optbench.analysis.across.section import Section, by_series, series_of, titled
from optbench.analysis.finding import Finding
from optbench.analysis.resampling import Array, Interval, interval
from optbench.analysis.statistics import ALPHA
from optbench.analysis.wording import factor
from optbench.metrics import finite
from optbench.phrases import listing, magnitude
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
    """The fields are those of the JSON output, and docs/scaling.md defines them."""

    optimizer: str
    series: str
    workloads: list[str]
    trend: str
    change: float | None
    change_ci: Interval | None
    extrapolated: bool
    points: list[Point]


def entries(findings: Sequence[Finding]) -> list[Entry]:
    found = []
    for ladder in _ladders(findings):
        everyone = [finding for family in ladder for finding in family]
        rivals = [x for x in labels_of(everyone) if x != everyone[0].question.baseline]
        for label in rivals:
            own = [[x for x in family if label in x.speedups] for family in ladder]
            if len(own := [family for family in own if family]) > 1:
                found.append(_entry(label, own, len(rivals)))
    return found


def _ladders(findings: Sequence[Finding]) -> list[list[Family]]:
    """The batch may grow with the model. Only where a size has several are they kept apart."""

    def size(family: Family) -> int:
        return family[0].run_set.parameters or 0

    def distinct(ladder: list[Family]) -> bool:
        return len(set(map(size, ladder))) == len(ladder)

    free, ladders = (*RUN_LENGTHS, "batch_size", "accumulate"), []
    sized = sorted(filter(size, families(findings)), key=size)
    for group in grouped(sized, lambda family: all_but(family[0], *free, size=True)):
        ladders += [group] if distinct(group) else grouped(group, lambda x: x[0].run_set.batch_size)
    return [ladder for ladder in ladders if distinct(ladder)]


def _like_budgets(label: str, ladder: list[Family]) -> list[Family]:
    """A speed-up also changes with the budget, so each size must be judged at the same ones."""

    def examples(finding: Finding) -> float:
        return (finding.budget() or 1) * (finding.run_set.batch_size or 1)

    def per_parameter(finding: Finding) -> float:
        return examples(finding) / (finding.run_set.parameters or 1)

    def shared(measure: Callable[[Finding], float]) -> list[Family]:
        rungs = [
            [
                x
                for own in ladder
                for x in own
                if abs(math.log(measure(x) / measure(first))) < _ALIKE
            ]
            for first in ladder[0]
        ]
        sizes = [family[0].run_set.parameters for family in ladder]
        return [rung for rung in rungs if [x.run_set.parameters for x in rung] == sizes]

    measures = (per_parameter, examples, lambda finding: finding.run_set.seconds or math.nan)
    if not (rungs := max(map(shared, measures), key=len)):
        return ladder
    inside = [rung for rung in rungs if not any(x.speedups[label].extrapolated for x in rung)]
    return [list(family) for family in zip(*(inside or rungs), strict=True)]


@np.errstate(all="ignore")
def _entry(label: str, whole: list[Family], rivals: int) -> Entry:
    points, draws = zip(*(_point(label, own) for own in _like_budgets(label, whole)), strict=True)
    # A straight line through the logarithms, read from the smallest size to the largest.
    sizes = np.log([point.parameters for point in points])
    weights = (sizes - sizes.mean()) / (sizes.var() * len(sizes)) * np.ptp(sizes)
    change = finite(np.exp(weights @ np.log([point.speedup or np.nan for point in points])))
    trend, changes = "inconclusive", None
    if change and all(point.speedup_ci for point in points):
        changes = np.exp(np.tensordot(weights, np.log(draws), 1))
        low, high = interval(changes, ALPHA / rivals) or (None, None)
        if _above_noise(change, points) and ((low or 0) > 1 or (high or math.inf) < 1):
            trend = "grows" if change > 1 else "shrinks"
        elif low and high and low > 1 / HOLDS and high < HOLDS:
            trend = "holds"
    names = [finding.run_set.name for family in whole for finding in family]
    bounds = None if changes is None else interval(changes)
    extrapolated = any(point.extrapolated for point in points)
    return Entry(label, series_of(names), names, trend, change, bounds, extrapolated, list(points))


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
    return Section("sizes", "Sizes", _headline(found, baseline), tables, note)


def _cells(point: Point) -> list[str]:
    low, high = point.noise_floor or (None, None)
    floor = (
        f"{low or 0:.2f} to {f'{high:.2f}' if high else '∞'}" if point.noise_floor else "unknown"
    )
    speedup = factor(point.speedup, point.speedup_ci, point.extrapolated)
    return [magnitude(point.parameters), speedup, floor, str(len(point.workloads))]


def _headline(found: list[Entry], baseline: str) -> str:
    words = {"inconclusive": "has no clear trend", "untested": "has estimates and no verdict"}
    words["noise"] = "changes by less than the noise floor"
    outcomes = defaultdict(list)
    for x in found:
        trend = x.trend
        if trend == "inconclusive" and x.change and not x.change_ci:
            trend = "untested"
        elif trend == "inconclusive" and x.change and not _above_noise(x.change, x.points):
            trend = "noise"
        outcomes[trend].append(titled(x.optimizer, x.series) + " (extrapolated)" * x.extrapolated)
    clauses = [f"{words.get(x, x)} for {listing(names)}" for x, names in outcomes.items()]
    sizes = [point.parameters for entry in found for point in entry.points]
    return (
        f"From {magnitude(min(sizes))} to {magnitude(max(sizes))} parameters, the speed-up over "
        f"{baseline} {'; '.join(clauses)}.{_left_out(found)}"
    )


def _left_out(found: list[Entry]) -> str:
    """A trend at one budget need not hold at the others, so the reader must know."""
    counts = {(sum(len(p.workloads) for p in x.points), len(x.workloads)) for x in found}
    used, given = min(counts, key=lambda count: count[0] / count[1])
    return (
        f" That rests on {'as few as ' * (len(counts) > 1)}{used} of {given} workloads, since the "
        "others are extrapolated or have a budget that another size lacks."
    ) * (used < given)
