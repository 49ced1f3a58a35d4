"""A study's folder as its one writer sees it: the lock, the plan and the measured costs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from optbench.errors import logger
from optbench.store import atomic
from optbench.store.records import StepCost
from optbench.store.run_folder import RunFolder


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def index(self) -> Path:
        return self.path / "runs" / "index.json"

    @property
    def _costs(self) -> Path:
        return self.path / "runs" / "costs.json"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / "runs" / run_id)

    def costs(self) -> dict[str, StepCost]:
        """The time per step of each compiled program, by cost id."""
        try:
            costs = atomic.read_sealed(self._costs) or {}
            return {key: StepCost.parse(cost, self._costs) for key, cost in costs.items()}
        except atomic.DamagedFileError:
            logger.warning("%s is damaged; `optbench run` measures step costs again", self._costs)
            return {}

    def save_costs(self, costs: dict[str, StepCost]) -> None:
        atomic.write_sealed(self._costs, {key: cost.dump() for key, cost in costs.items()})

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The operating system frees the lock if the process dies."""
        import filelock

        lock = filelock.FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                logger.info("Waiting for another command that is working on %s", self.path)
                lock.acquire(poll_interval=0.2)
        except OSError as error:
            raise atomic.write_failure(self.path, error) from error
        try:
            for leftover in self.path.rglob(f".*{atomic.TEMPORARY_SUFFIX}"):
                # `compare` writes reports without the lock.
                if "report" not in leftover.relative_to(self.path).parts:
                    atomic.remove(leftover)
            yield
        finally:
            lock.release()
