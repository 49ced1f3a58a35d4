"""A study's folder as its one writer sees it: the lock, the plan, the costs and what is kept."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from optbench.common.errors import logger
from optbench.store import atomic
from optbench.store.lease import LOCK, leased
from optbench.store.location import Location, side_by_side
from optbench.store.records import Record, StepCost
from optbench.store.run_folder import RunFolder

SHARED_FILES = ("runs.parquet", "metrics.parquet", "study.json")
_WAITING = "Waiting for another command that is working on %s"


def _read_costs(path: Location) -> dict[str, StepCost]:
    stored = atomic.read_sealed(path) or {}
    return {key: StepCost.parse(cost, path) for key, cost in stored.items()}


def _write_costs(path: Location, costs: dict[str, StepCost]) -> None:
    atomic.write_sealed(path, {key: cost.dump() for key, cost in costs.items()})


@dataclass(frozen=True)
class StudyFolder:
    path: Location

    @property
    def index(self) -> Location:
        return self.path / "runs" / "index.json"

    @property
    def activity(self) -> Location:
        return self.path / "runs" / "activity.json"

    @property
    def origin(self) -> Location:
        return self.path / "runs" / "origin.json"

    @property
    def jobs(self) -> Location:
        """The launcher's handles, while jobs that outlive the command are out."""
        return self.path / "runs" / "jobs.json"

    @property
    def notes(self) -> list[Location]:
        """The sealed files in `runs/` that are about the whole study."""
        return [self.origin, self.index, self.activity, self.jobs, self._costs, self._paces]

    @property
    def _costs(self) -> Location:
        return self.path / "runs" / "costs.json"

    @property
    def _paces(self) -> Location:
        return self.path / "runs" / "paces.json"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / "runs" / run_id)

    def records(self, run_ids: Iterable[str], quiet: bool) -> Callable[[str], Record | None]:
        """A look-up of these runs' records. Those in a bucket are fetched together."""

        def read(run_id: str) -> Record | None:
            return self.run(run_id).record(quiet)

        if isinstance(self.path, Path):
            return read
        wanted = list(dict.fromkeys(run_ids))
        return dict(zip(wanted, side_by_side(read, wanted), strict=True)).get

    def set_aside(self, run_id: str, record: Record | None) -> None:
        """Make room for another training of a run, and keep this one if it has a record."""
        run = self.run(run_id)
        kept = None
        if record:
            kept = self._earlier(run_id, record.result_hash)
        try:
            if isinstance(kept, Path) and not kept.exists() and run.can_be_renamed():
                kept.parent.mkdir(parents=True, exist_ok=True)
                os.rename(str(run.path), kept)
                return
            # Without a rename, an interruption must leave the run in both places, never in neither.
            if kept and not (kept / "record.json").exists():
                run.copy_to(RunFolder(kept))
            run.clear()
        except OSError as error:
            raise atomic.write_failure(run.path, error) from error

    def _earlier(self, run_id: str, result_hash: str) -> Location:
        return self.path / "earlier" / run_id / result_hash

    def earlier(self, run_id: str) -> list[RunFolder]:
        """The trainings of a run that were set aside."""
        found: Iterable[Location] = self._earlier(run_id, "").glob("*/")
        return [RunFolder(path) for path in sorted(found, key=str)]

    def reject(self, run_id: str, result_hash: str) -> None:
        """Keep a result that was set aside, or that lies elsewhere, from ever counting here."""
        if not self.is_rejected(run_id, result_hash):
            atomic.write_bytes(self._earlier(run_id, result_hash) / "rejected", b"")

    def is_rejected(self, run_id: str, result_hash: str) -> bool:
        return (self._earlier(run_id, result_hash) / "rejected").exists()

    def keep_shared_files(self) -> Location:
        """Copy the three files to where no later command writes."""
        digest = hashlib.sha256()
        for name in SHARED_FILES:
            with contextlib.suppress(OSError):
                digest.update((self.path / name).read_bytes())
        kept = self.path / "received" / digest.hexdigest()[:8]
        for name in SHARED_FILES:
            if atomic.is_taken(kept / name):  # the same files came before
                continue
            atomic.copy(self.path / name, kept / name)
        return kept

    def received(self) -> list[Location]:
        return sorted(path.parent for path in self.path.glob("received/*/study.json"))

    def costs(self) -> dict[str, StepCost]:
        """The time per step of each compiled program, by cost id."""
        try:
            return _read_costs(self._costs)
        except atomic.DamagedFileError:
            logger.warning("%s is damaged; `optbench run` measures step costs again", self._costs)
            return {}

    def save_costs(self, costs: dict[str, StepCost]) -> None:
        _write_costs(self._costs, costs)

    def paces(self) -> dict[str, StepCost]:
        """The costs that set the lengths under `seconds`. Unlike the others, they never change."""
        try:
            return _read_costs(self._paces)
        except atomic.DamagedFileError:
            logger.warning("%s is damaged; using the lengths in study.json", self._paces)
            return {}

    def save_paces(self, paces: dict[str, StepCost]) -> None:
        _write_costs(self._paces, paces)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Be the only writer. A bucket's path must have been `claimed`."""
        if isinstance(self.path, Path):
            return _flocked(self.path)
        assert self.path.claim
        message = f"{_WAITING}, or %g s if it has died"
        return leased(self.path.claim, lambda seconds: logger.info(message, self.path, seconds))

    @contextlib.contextmanager
    def locked_if_free(self) -> Iterator[bool]:
        """Whether this is now the only writer. Only a bucket's lease can make it wait."""
        if not isinstance(self.path, Path):
            with self.locked():
                yield True
            return
        import filelock

        with contextlib.ExitStack() as held:
            try:
                free = bool(held.enter_context(filelock.FileLock(self.path / LOCK, timeout=0)))
            except filelock.Timeout:
                free = False
            except OSError as error:
                raise atomic.write_failure(self.path, error) from error
            yield free


@contextlib.contextmanager
def _flocked(folder: Path) -> Iterator[None]:
    """The operating system frees this lock if the process dies."""
    import filelock

    lock = filelock.FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            logger.info(_WAITING, folder)
            lock.acquire(poll_interval=0.2)
    except OSError as error:
        raise atomic.write_failure(folder, error) from error
    try:
        _remove_leftovers(folder)
        yield
    finally:
        lock.release()


def _remove_leftovers(folder: Path) -> None:
    """Only in the folders that the lock covers. `compare` writes reports without it."""
    for place in ("", "runs/", "runs/*/", "earlier/*/*/", "received/*/"):
        for path in folder.glob(f"{place}.*"):
            if atomic.is_temporary(path.name) and path.is_file():
                atomic.remove(path)
