"""One run's own files: its record, its checkpoint and its final weights."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from optbench.common.errors import logger
from optbench.store.arrays import Arrays, load_arrays, save_arrays
from optbench.store.atomic import DamagedFileError, copy, keep_edited, plain_bytes, remove, unsealed
from optbench.store.location import Location
from optbench.store.records import Record, is_settled


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @property
    def weights(self) -> Location:
        return self.path / "params.npz"

    @property
    def _record(self) -> Location:
        return self.path / "record.json"

    @property
    def _checkpoint(self) -> Location:
        return self.path / "checkpoint.npz"

    def record(self, quiet: bool = False) -> Record | None:
        """The run's status, costs and evaluations, or None if it has stored none."""
        try:
            return Record.read(self._record)
        except DamagedFileError:
            if not quiet:
                logger.warning("%s is damaged; `optbench run` restores or repeats it", self._record)
            return None

    def has_checkpoint(self) -> bool:
        return self._checkpoint.exists()

    def checkpoint(self) -> tuple[Arrays, Record] | None:
        """The training state, and the record as it stood at that step."""
        if not self.has_checkpoint():
            return None
        try:
            state, record = load_arrays(self._checkpoint)
            return state, Record.parse(record, self._checkpoint)
        except DamagedFileError:
            logger.warning("%s is damaged; that run starts again", self._checkpoint)
            return None

    def save_checkpoint(self, state: Arrays, record: Record) -> None:
        save_arrays(self._checkpoint, state, record.dump())
        self.save_record(record)

    def save_record(self, record: Record) -> None:
        record.write(self._record)

    def finish(self, record: Record, weights: Arrays | None) -> None:
        """Commit a result. The status is written last, so a settled run has all its files."""
        if weights is not None:
            save_arrays(self.weights, weights)
        self.save_record(record)
        remove(self._checkpoint)

    def copy_to(self, other: "RunFolder") -> None:
        """The record comes last, so that a copy that has one is whole."""
        for path in (self.weights, self._checkpoint, self._record):
            copy(path, other.path / path.name)

    def clear(self) -> None:
        """A checkpoint that was left would be resumed, and a record would promise weights."""
        record = plain_bytes(self._record)
        if record and unsealed(record) is None:
            keep_edited(self._record, record)
        for path in (self._checkpoint, self._record, self.weights):
            remove(path)
        if isinstance(self.path, Path):
            with contextlib.suppress(OSError):  # the user has put something there
                self.path.rmdir()

    def can_be_renamed(self) -> bool:
        """A bucket has no rename, and a user's own files must stay where they are."""
        if not isinstance(self.path, Path) or not self.path.is_dir():
            return False
        own = {self._checkpoint.name, self._record.name, self.weights.name}
        return set(os.listdir(self.path)) <= own

    def take_over(self, record: Record, source: "RunFolder | None") -> None:
        """Commit a run that was trained elsewhere, with such files as it has there."""
        if source:
            copy(source.weights, self.weights)
            copy(source._checkpoint, self._checkpoint)
        self.save_record(record)
        if is_settled(record):
            remove(self._checkpoint)
