"""What a study tells whoever is watching."""

from collections.abc import Sequence

from optbench.store.records import Record
from optbench.training.spec import RunSpec


class Progress:
    """Ignores everything. Its methods may be called from any thread."""

    def phase(self, name: str, pending: Sequence[RunSpec], stored: int, later: int) -> None:
        """A phase begins, with `stored` runs already done and `later` steps in phases to come."""

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        """A run has reached a step."""

    def finished(self, run: RunSpec, record: Record) -> None:
        """A run has ended, one way or another."""
