"""Each rival's verdict: at the settings that were selected, and with the luck of the search."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from optbench.analysis import extremes, statistics
from optbench.analysis.evidence.flaw import sentence
from optbench.analysis.evidence.gate import is_worth_saying
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row, final_values, gap, unit_of, units
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.search_noise import search_noise
from optbench.analysis.statistics import ALPHA, Difference


def judged(finding: Finding) -> Finding:
    """With the verdicts that the tests give and the evidence can carry."""
    rows, chances = _tested(finding.rows, finding.run_set, finding.question)
    passed, withheld = [], {}
    for row in rows:
        verdict = row.leaning(finding.question.sign)
        flaw = None
        if verdict:
            flaw = finding.gate.flaw(row.optimizer, verdict)
        if flaw and row.optimizer in chances:
            chances[row.optimizer] = 1.0
        if flaw and is_worth_saying(flaw, row):
            withheld[row.optimizer] = flaw
            row = row.withholding(sentence(row.optimizer, flaw))
        passed.append(row)
    return replace(finding, rows=passed, chances=chances, withheld=withheld)


def _tested(
    rows: list[Row], run_set: RunSet, question: Question
) -> tuple[list[Row], dict[str, float]]:
    values, by_label = final_values(run_set, question.metric), {row.optimizer: row for row in rows}
    baseline = by_label.get(question.baseline)
    if baseline is None:
        return rows, {}
    by_label[question.baseline] = _with_verdicts(baseline, "baseline")
    pairs, chances, solved = [], {}, extremes.solved(run_set, question)
    for row in [row for row in rows if row is not baseline and baseline.mean is not None]:
        if row.mean is not None:
            pairs.append(_Pair(run_set, question, row, baseline, values, solved))
        elif row.diverged > 1:
            by_label[row.optimizer] = _with_verdicts(row, "worse")
            chances[row.optimizer] = 0.0
    tested = [pair for pair in pairs if pair.found.p is not None]
    at_settings = statistics.holm([pair.found.p or 0.0 for pair in tested])
    with_luck = statistics.holm([pair.p_with_luck for pair in tested])
    adjusted = dict(zip(tested, zip(at_settings, with_luck, strict=True), strict=True))
    for pair in pairs:
        by_label[pair.row.optimizer] = pair.judged(adjusted.get(pair), len(tested), len(pairs))
    chances |= {pair.row.optimizer: pair.chance for pair in pairs if pair.chance is not None}
    return list(by_label.values()), chances


def _with_verdicts(row: Row, verdict: str) -> Row:
    return replace(row, verdict=verdict, verdict_at_settings=verdict)


@dataclass(frozen=True, eq=False)
class _Pair:
    """A rival and the baseline, both of which have a result."""

    run_set: RunSet
    question: Question
    row: Row
    baseline: Row
    values: dict[str, pd.DataFrame]
    solved: float

    @property
    def _finals(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.values[self.row.optimizer], self.values[self.baseline.optimizer]

    @cached_property
    def _unit(self) -> str:
        return unit_of(self.run_set, self.row.optimizer, self.baseline.optimizer)

    def _test(self, resolution: float = 0.0, paired: bool = True) -> Difference:
        found = gap(*self._finals, self._unit, resolution, paired)
        # The seeds of one surviving search say nothing about the luck of searches.
        lone = any(
            unit_of(self.run_set, label) == "search" and self.values[label].repeat.nunique() < 2
            for label in (self.row.optimizer, self.baseline.optimizer)
        )
        if lone:
            return Difference(found.delta, found.paired)
        return found

    @cached_property
    def found(self) -> Difference:
        return self._test()

    @cached_property
    def _resolution(self) -> float:
        values = np.concatenate([finals.value for finals in self._finals])
        return max(extremes.resolution(values, self.question.metric), self.solved)

    @cached_property
    def _rounded(self) -> Difference:
        """The test that also answers where the values do not vary beyond their rounding."""
        return self._test(self._resolution)

    @cached_property
    def _unpaired(self) -> Difference:
        return self._test(self._resolution, paired=False)

    @property
    def _behind(self) -> bool:
        return self.question.sign * self.found.delta > 0

    @cached_property
    def _luck(self) -> float | None:
        if self._behind:
            rows = (self.row, self.baseline)
        else:
            rows = (self.baseline, self.row)
        return search_noise(self.run_set, self.question, *rows)

    @property
    def p_with_luck(self) -> float:
        """Pairing removes the seeds' noise and leaves the search's, so Welch's test must agree."""
        if self._luck is None:
            return self.found.p or 0.0
        return max(self._rounded.p_beyond(self._luck), self._unpaired.p_beyond())

    @property
    def _far_apart(self) -> bool:
        (rival, baseline), loser = self._finals, self.row if self._behind else self.baseline
        if self._behind:
            worse, better = (rival, baseline)
        else:
            worse, better = (baseline, rival)
        enough = self.question.goal == "min" and loser.seeds > 1
        enough &= abs(self.found.delta) > self._resolution
        return enough and extremes.far_above(worse.value, better.value)

    @cached_property
    def chance(self) -> float | None:
        """The least level at which `judged` would give a verdict, were this the only rival."""
        if min(len(units(finals, self._unit)) for finals in self._finals) < 2:
            return None
        if self._far_apart:
            return 0.0
        if abs(self.found.delta) <= self._resolution:
            return 1.0
        if self.found.p is None:
            return max(self._unpaired.p_beyond(), self.p_with_luck)
        return max(self.found.p, self._rounded.p_beyond(), self.p_with_luck)

    def judged(self, adjusted: tuple[float, float] | None, tested: int, rivals: int) -> Row:
        """`adjusted` holds Holm's p at the settings and with the luck, if there is a test."""
        found, luck = self.found, self._luck
        if adjusted:
            p_adjusted, with_luck = adjusted
            clear = max(p_adjusted, self._rounded.p_beyond()) < ALPHA
        else:  # Without variance between pairs, the gap must stand out from that between seeds.
            p_adjusted, with_luck = None, self.p_with_luck * rivals
            clear = self._unpaired.p_beyond() * rivals < ALPHA
        clear &= abs(found.delta) > self._resolution
        word = "worse" if self._behind else "better"
        settled = self._far_apart or (clear and (luck is None or with_luck < ALPHA))
        return replace(
            self.row,
            delta=found.delta,
            delta_ci=found.interval,
            p=found.p,
            p_adjusted=p_adjusted,
            verdict=word if settled else "inconclusive",
            verdict_at_settings=word if settled or clear else "inconclusive",
            test=None if found.p is None else "paired" if found.paired else "welch",
            unit=self._unit,
            seeds_needed=None if settled else self._seeds_needed(tested),
            search_luck=luck,
            resolution=self._resolution,
        )

    def _seeds_needed(self, comparisons: int) -> int | None:
        delta, spread = self.found.delta, self.found.spread
        if not spread or self.row.diverged or abs(delta) <= self._resolution:
            return None
        gaps = [(statistics.beyond(delta, self._luck or 0), spread)]
        if self._luck is not None:
            gaps.append((delta, self._unpaired.spread or spread))
        have = min(len(units(finals, self._unit)) for finals in self._finals)
        return statistics.seeds_needed(
            *min(gaps, key=lambda g: abs(g[0]) / g[1]), comparisons, have
        )
