"""What a study tells whoever is watching."""

from collections.abc import Sequence
from typing import NamedTuple

from optbench.common.metrics import Goal, sign_of
from optbench.store.records import Record
from optbench.store.spec import RunSpec


class SearchState(NamedTuple):
    """One optimizer's tuning, summed over its repeats."""

    workload: str
    label: str
    selection: tuple[str, Goal]
    most: int  # trials
    ended: int = 0
    best: float | None = None

    def with_trial(self, record: Record | None) -> "SearchState":
        """The state once this trial is counted, if it has ended."""
        if record is None or record.status == "unfinished":
            return self
        metric, goal = self.selection
        results = [value for value in (self.best, record.result(metric)) if value is not None]
        best = min(results, key=lambda value: sign_of(goal) * value, default=None)
        return self._replace(ended=self.ended + 1, best=best)


class Progress:
    """Ignores everything. Its methods may be called from any thread."""

    def batch(
        self, phase: str, pending: Sequence[RunSpec], stored: int, more: int, later: int
    ) -> None:
        """More runs begin. `pending` are all those of their phase that have not ended.

        The phase has `stored` runs done, and at most `more` to come after these. `later` counts
        the steps of all the runs to come, in any phase. Trials and final runs may overlap.
        """

    def searching(self, searches: Sequence[SearchState]) -> None:
        """The searches as a batch begins. Its trials are still to be added."""

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        """A run has reached a step."""

    def finished(self, run: RunSpec, record: Record) -> None:
        """A run has ended, one way or another."""
