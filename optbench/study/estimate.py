"""How long a study's missing runs would take on this machine."""

from collections.abc import Mapping

from optbench.backends.jobs import RemainingRuns
from optbench.study.plan import Plan
from optbench.study.searches import Key


def seconds_left(plan: Plan, runs: Mapping[Key, int]) -> float | None:
    """The time for so many runs of each optimizer, or None if the backend cannot tell."""
    remaining = []
    for key, number in runs.items():
        if number:
            remaining.append(RemainingRuns(*key, plan.task(key), number, plan.examples(key)))
    return plan.backend.estimate_seconds(remaining)
