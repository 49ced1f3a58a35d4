"""The one place between evidence and a verdict.

A flaw counts only against the side that it could have helped. So bad news about an optimizer never
improves its verdict, and never saves it from a bad one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from optbench.analysis.evidence import budgets, freedom, inputs, meaning, seeds, tuning
from optbench.analysis.evidence.claim import Claim
from optbench.analysis.evidence.flaw import Flaw
from optbench.analysis.evidence.sides import Side, sides_of
from optbench.analysis.rows import Row
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.common.phrases import count, some

_LOST_SEEDS = (seeds.diverged, seeds.crashed, seeds.unfinished, seeds.vanished, seeds.overwritten)
# Where there are several flaws, the first is the one that is given.
_CHECKS = (
    meaning.assumed_goal,
    meaning.mixed_units,
    *_LOST_SEEDS,
    meaning.unverified,
    inputs.unlike_studies,
    meaning.baselines_differ,
    budgets.unlike_units,
    budgets.trained_longer,
    budgets.ended_before_overfitting,
    budgets.had_more_time,
    tuning.broken_search,
    tuning.best_of_trials,
    tuning.untuned_baseline,
    freedom.unequal_freedom,
    seeds.one_run,
)
# These take seeds from the test, so they may also be why it found nothing.
_OF_SEEDS = ("diverged", "lost_seeds", "one_run")


@dataclass(frozen=True, eq=False)
class Gate:
    """What one workload's runs can carry. A `verdict` is a rival's, `better` or `worse`."""

    run_set: RunSet
    question: Question
    rows: list[Row]

    @cached_property
    def _sides(self) -> dict[str, Side]:
        return sides_of(self.run_set, self.question, self.rows)

    def _claim(self, label: str, verdict: str) -> Claim:
        rival = self._sides[label]
        baseline = self._sides[self.question.baseline]
        if verdict == "better":
            return Claim(self.run_set, self.question, rival, baseline)
        return Claim(self.run_set, self.question, baseline, rival)

    def flaw(self, label: str, verdict: str) -> Flaw | None:
        """What stands in the way of a verdict, if anything does."""
        claim = self._claim(label, verdict)
        for check in _CHECKS:
            flaw = check(claim)
            if flaw:
                return flaw
        return None

    def flaw_of_withheld(self, label: str) -> Flaw | None:
        """Why a rival's verdict here was withheld, if it was. It may be the loss that matters."""
        row = self._sides[label].row
        if not row.withheld:
            return None
        return self.flaw(label, row.leaning(self.question.sign) or "worse")

    def flaw_of_speedup(self, label: str, speedup: float) -> Flaw | None:
        """A speed-up is a figure, so lost seeds void it either way, while one run may have it."""
        verdict = "worse"
        if speedup > 1:
            verdict = "better"
        flaw = self.lost_seeds(label) or self.flaw(label, verdict)
        if flaw and flaw.code == "one_run":
            return None
        return flaw

    def flaw_of_rank(self, label: str) -> Flaw | None:
        """A rank claims to beat those below. Divergence has a rank of its own, the last."""
        flaw = self.lost_seeds(label)
        if not flaw and label != self.question.baseline:
            flaw = self.flaw(label, "better")
        if flaw and flaw.code in ("diverged", "one_run"):
            return None
        return flaw

    def lost_seeds(self, label: str, is_baseline: bool = False) -> Flaw | None:
        """Why an optimizer's mean is only that of the seeds that survived, if it is."""
        side = replace(self._sides[label], is_baseline=is_baseline)
        other = self._sides.get(self.question.baseline, side)
        for check in _LOST_SEEDS:
            flaw = check(Claim(self.run_set, self.question, side, other))
            if flaw and flaw.code != "one_run":
                return flaw
        return None

    @cached_property
    def in_mixed_units(self) -> list[str]:
        """The optimizers with runs that seem to be in per cent, if others seem to be fractions."""
        if self.question.baseline not in self._sides:
            return []
        if not any(meaning.mixed_units(self._claim(label, "better")) for label in self._sides):
            return []
        labels = []
        for label, side in self._sides.items():
            if any(final.value > 1 for final in side.final_runs):
                labels.append(label)
        return labels

    @property
    def has_order(self) -> bool:
        """Whether the means can be ranked."""
        return not self.question.goal_assumed and not self.in_mixed_units

    @property
    def settings(self) -> dict[str, int]:
        """How many settings each optimizer was tried with."""
        return {label: side.tuning.settings for label, side in self._sides.items()}

    def has_result(self, label: str) -> bool:
        """Whether an optimizer has a result here. Divergence is a result too."""
        side = self._sides.get(label)
        return side is not None and (side.row.mean is not None or side.row.always_diverged)


def is_worth_saying(flaw: Flaw, row: Row) -> bool:
    """Whether a flaw is why a row has no verdict, as it is not where the test found no gap."""
    return flaw.code in _OF_SEEDS or row.verdict_at_settings != "inconclusive"


def concerning(gates: Sequence[Gate], label: str, baseline: str) -> list[Gate]:
    """The workloads that a rival's overall verdict is about: its own, and the baseline's."""
    concerned = []
    for gate in gates:
        if gate.question.baseline == baseline or label in gate.run_set.optimizers:
            concerned.append(gate)
    return concerned


def flaw_across(gates: Sequence[Gate], label: str, baseline: str, verdict: str) -> Flaw | None:
    """What stands in the way of a verdict over workloads, any of which could hide a loss."""
    gates = concerning(gates, label, baseline)
    for name, whose in ((label, "it"), (baseline, "the baseline")):
        lacking = [gate.run_set.name for gate in gates if not gate.has_result(name)]
        if lacking:
            total = count(len(gates), "workload")
            reason = f"{whose} lacks a result on {len(lacking)} of the {total}, {some(lacking)}"
            return Flaw("missing", reason, "train it there, or compare without them")
    found = {}
    for gate in gates:
        if gate.question.baseline == baseline:
            flaw = gate.flaw(label, verdict) or gate.flaw_of_withheld(label)
        elif verdict == "better":  # another baseline's workload adds no win, but bad news counts
            flaw = gate.lost_seeds(label)
        else:
            flaw = gate.lost_seeds(baseline, is_baseline=True)
        if flaw:
            found[gate.run_set.name] = flaw
    if not found:
        return None
    gravest = min(found.values(), key=lambda flaw: flaw.code not in _OF_SEEDS)
    alike = [name for name, flaw in found.items() if flaw.reason == gravest.reason]
    return replace(gravest, where=some(alike))
