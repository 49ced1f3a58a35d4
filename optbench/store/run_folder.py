"""One run's own files: its record, its checkpoint and its final weights."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from optbench.store.arrays import load_arrays, save_arrays
from optbench.store.atomic import DamagedFileError, read_sealed, remove, write_sealed

logger = logging.getLogger("optbench")

Record = dict[str, Any]
Arrays = dict[str, np.ndarray]


def is_settled(record: Record | None) -> bool:
    """Whether a run needs no more work. Divergence is a result; a crash is retried."""
    return record is not None and record["status"] in ("finished", "diverged")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "params.npz"

    @property
    def _record(self) -> Path:
        return self.path / "record.json"

    @property
    def _checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    def record(self, quiet: bool = False) -> Record | None:
        """The run's status, costs and evaluations, or None if it has stored none."""
        try:
            return read_sealed(self._record)
        except DamagedFileError:
            if not quiet:
                logger.warning("%s is damaged; `optbench run` repeats that run", self._record)
            return None

    def checkpoint(self) -> tuple[Arrays, Record] | None:
        """The training state, and the record as it stood at that step."""
        if not self._checkpoint.exists():
            return None
        try:
            return load_arrays(self._checkpoint)
        except DamagedFileError:
            logger.warning("%s is damaged; that run starts again", self._checkpoint)
            return None

    def save_checkpoint(self, state: Arrays, record: Record) -> None:
        save_arrays(self._checkpoint, state, record)
        self.save_record(record)

    def save_record(self, record: Record) -> None:
        write_sealed(self._record, record)

    def finish(self, record: Record, weights: Arrays | None) -> None:
        """Commit a result. The status is written last, so a settled run has all its files."""
        if weights is not None:
            save_arrays(self.weights, weights)
        self.save_record(record)
        remove(self._checkpoint)

    def clear(self) -> None:
        """Forget the run, status first."""
        for path in (self._record, self._checkpoint, self.weights):
            remove(path)
