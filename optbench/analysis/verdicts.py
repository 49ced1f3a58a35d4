"""Each rival's verdict: at the settings that were selected, and with the search's noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from optbench.analysis import extremes, statistics
from optbench.analysis.evidence.flaw import sentence
from optbench.analysis.evidence.gate import is_worth_saying
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row, Units, final_values, gap, unit_of, units
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.search_noise import search_noise
from optbench.analysis.statistics import ALPHA, Difference


def judged(finding: Finding) -> Finding:
    """The finding with the verdicts that the tests give and the evidence can carry."""
    tested_rows, chances = _tested(finding)
    rows = []
    withheld = {}
    for row in tested_rows:
        label = row.optimizer
        verdict = row.leaning(finding.question.sign)
        flaw = None
        if verdict:
            flaw = finding.gate.flaw(label, verdict)
        if flaw and label in chances:
            chances[label] = 1.0
        if flaw and is_worth_saying(flaw, row):
            withheld[label] = flaw
            row = row.withholding(sentence(label, flaw))
        rows.append(row)
    return replace(finding, rows=rows, chances=chances, withheld=withheld)


def _tested(finding: Finding) -> tuple[list[Row], dict[str, float]]:
    """The rows with the verdicts of the tests alone, and each tested rival's uncorrected p."""
    baseline = finding.baseline
    if baseline is None:
        return finding.rows, {}
    rows = {row.optimizer: row for row in finding.rows}
    rows[baseline.optimizer] = replace(baseline, verdict="baseline", verdict_at_settings="baseline")
    if baseline.mean is None:
        return list(rows.values()), {}

    pairs = []
    chances = {}
    for row in finding.rows:
        if row is baseline:
            continue
        if row.mean is not None:
            pairs.append(_Pair(finding.run_set, finding.question, row, baseline))
        elif row.diverged > 1:
            rows[row.optimizer] = replace(row, verdict="worse", verdict_at_settings="worse")
            chances[row.optimizer] = 0.0

    tested = [pair for pair in pairs if pair.difference.p is not None]
    at_settings = statistics.holm([pair.difference.p or 0.0 for pair in tested])
    with_noise = statistics.holm([pair.p_with_search_noise for pair in tested])
    adjusted = {}
    for index, pair in enumerate(tested):
        adjusted[pair] = at_settings[index], with_noise[index]

    for pair in pairs:
        rows[pair.row.optimizer] = pair.judged(adjusted.get(pair), len(tested), len(pairs))
        if pair.chance is not None:
            chances[pair.row.optimizer] = pair.chance
    return list(rows.values()), chances


@dataclass(frozen=True, eq=False)
class _Pair:
    """A rival and the baseline, both of which have a result."""

    run_set: RunSet
    question: Question
    row: Row
    baseline: Row

    def _finals(self, row: Row) -> pd.DataFrame:
        return final_values(self.run_set, self.question.metric)[row.optimizer]

    @cached_property
    def _unit(self) -> str:
        return unit_of(self.run_set, self.row.optimizer, self.baseline.optimizer)

    @cached_property
    def _units(self) -> tuple[Units, Units]:
        """The independent results of the rival, and those of the baseline."""
        rival = units(self._finals(self.row), self._unit)
        baseline = units(self._finals(self.baseline), self._unit)
        return rival, baseline

    @property
    def _fewest_units(self) -> int:
        rival, baseline = self._units
        return min(len(rival), len(baseline))

    def _test(self, resolution: float = 0.0, paired: bool = True) -> Difference:
        rival, baseline = self._units
        difference = gap(rival, baseline, resolution, paired)
        # The seeds of one surviving search say nothing about the noise of searches.
        for row in (self.row, self.baseline):
            was_repeated = unit_of(self.run_set, row.optimizer) == "search"
            if was_repeated and self._finals(row).repeat.nunique() < 2:
                return Difference(difference.delta, difference.paired)
        return difference

    @cached_property
    def difference(self) -> Difference:
        """The plain test, whose interval and p are reported."""
        return self._test()

    @cached_property
    def _rounded(self) -> Difference:
        """The test that also answers where the values do not vary beyond their rounding."""
        return self._test(self._resolution)

    @cached_property
    def _unpaired(self) -> Difference:
        return self._test(self._resolution, paired=False)

    @cached_property
    def _resolution(self) -> float:
        """The largest gap that rounding could make."""
        values = np.concatenate([self._finals(self.row).value, self._finals(self.baseline).value])
        rounding = extremes.resolution(values, self.question.metric)
        return max(rounding, extremes.solved(self.run_set, self.question))

    @property
    def _is_within_rounding(self) -> bool:
        return abs(self.difference.delta) <= self._resolution

    @property
    def _loser_and_winner(self) -> tuple[Row, Row]:
        if self.question.sign * self.difference.delta > 0:
            return self.row, self.baseline
        return self.baseline, self.row

    @cached_property
    def _search_noise(self) -> float | None:
        loser, winner = self._loser_and_winner
        return search_noise(self.run_set, self.question, behind=loser, ahead=winner)

    @property
    def p_with_search_noise(self) -> float:
        """Pairing removes the seeds' noise and leaves the search's, so Welch's test must agree."""
        if self._search_noise is None:
            return self.difference.p or 0.0
        return max(self._rounded.p_beyond(self._search_noise), self._unpaired.p_beyond())

    @cached_property
    def _is_far_apart(self) -> bool:
        """Whether one side's losses are so many times the other's that no test is needed."""
        loser, winner = self._loser_and_winner
        if self.question.goal != "min" or loser.seeds < 2 or self._is_within_rounding:
            return False
        return extremes.far_above(self._finals(loser).value, self._finals(winner).value)

    @cached_property
    def chance(self) -> float | None:
        """The least level at which `judged` would give a verdict, were this the only rival."""
        if self._fewest_units < 2:
            return None
        if self._is_far_apart:
            return 0.0
        if self._is_within_rounding:
            return 1.0
        if self.difference.p is None:
            return max(self._unpaired.p_beyond(), self.p_with_search_noise)
        return max(self.difference.p, self._rounded.p_beyond(), self.p_with_search_noise)

    def judged(self, adjusted: tuple[float, float] | None, tested: int, rivals: int) -> Row:
        """The rival's row with its verdicts.

        `adjusted` holds Holm's p at the settings and with the search's noise, if there is a test.
        """
        difference = self.difference
        if adjusted:
            p_adjusted, p_with_noise = adjusted
            is_clear = max(p_adjusted, self._rounded.p_beyond()) < ALPHA
        else:  # Without variance between pairs, the gap must stand out from that between seeds.
            p_adjusted = None
            p_with_noise = self.p_with_search_noise * rivals
            is_clear = self._unpaired.p_beyond() * rivals < ALPHA
        is_clear = is_clear and not self._is_within_rounding
        is_beyond_noise = self._search_noise is None or p_with_noise < ALPHA

        loser, _ = self._loser_and_winner
        leaning = "better"
        if loser is self.row:
            leaning = "worse"
        verdict = "inconclusive"
        verdict_at_settings = "inconclusive"
        seeds_needed = None
        if self._is_far_apart or is_clear:
            verdict_at_settings = leaning
        if self._is_far_apart or (is_clear and is_beyond_noise):
            verdict = leaning
        else:
            seeds_needed = self._seeds_needed(tested)

        return replace(
            self.row,
            delta=difference.delta,
            delta_ci=difference.interval,
            p=difference.p,
            p_adjusted=p_adjusted,
            verdict=verdict,
            verdict_at_settings=verdict_at_settings,
            test=difference.test,
            unit=self._unit,
            seeds_needed=seeds_needed,
            search_luck=self._search_noise,
            resolution=self._resolution,
        )

    def _seeds_needed(self, comparisons: int) -> int | None:
        """The seeds with which both tests would probably give a verdict, if any would do."""
        delta = self.difference.delta
        spread = self.difference.spread
        if not spread or self.row.diverged or self._is_within_rounding:
            return None
        gap_to_show = statistics.beyond(delta, self._search_noise or 0)
        if self._search_noise is not None:
            unpaired_spread = self._unpaired.spread or spread
            if abs(delta) / unpaired_spread < gap_to_show / spread:  # Welch's test is the harder
                gap_to_show = delta
                spread = unpaired_spread
        return statistics.seeds_needed(gap_to_show, spread, comparisons, self._fewest_units)
