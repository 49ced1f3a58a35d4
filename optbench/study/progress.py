"""What a study tells whoever is watching."""

from collections.abc import Sequence
from typing import NamedTuple

from optbench.store.records import Record
from optbench.training.spec import RunSpec


class SearchState(NamedTuple):
    """One optimizer's tuning, summed over its repeats."""

    workload: str
    label: str
    metric: str
    ended: int  # trials
    most: int
    best: float | None  # of the metric


class Progress:
    """Ignores everything. Its methods may be called from any thread."""

    def batch(
        self, phase: str, pending: Sequence[RunSpec], stored: int, more: int, later: int
    ) -> None:
        """Runs begin. Their phase has `stored` runs done and at most `more` to come after these.

        `later` counts the steps of all the runs to come, in any phase.
        """

    def searching(self, searches: Sequence[SearchState]) -> None:
        """These searches have news."""

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        """A run has reached a step."""

    def finished(self, run: RunSpec, record: Record) -> None:
        """A run has ended, one way or another."""
