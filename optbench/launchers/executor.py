"""What every executor does."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optbench.backends.control import Control
from optbench.backends.jax.stacking import Job, stacked_jobs
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.timing import Timing
from optbench.common.errors import OptbenchError, TooLargeError, logger
from optbench.recipe.schema import Train
from optbench.store.records import Record
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder


@dataclass
class Executor(abc.ABC):
    """`runs` is always the size of the whole phase, which decides the placement."""

    compiler: Compiler
    _folder: StudyFolder
    _control: Control

    def follow(self) -> bool:
        """If another process leads the study, take part in its runs, and then return True."""
        return False

    @abc.abstractmethod
    def check(self, train: Train, runs: int) -> None:
        """Raise `InputError` if this workload's batches do not fit the devices."""

    @abc.abstractmethod
    def _survey(self, specs: Sequence[RunSpec], runs: int) -> list[int | OptbenchError]:
        """For each run, how many like it may be stacked, or why it cannot be trained."""

    @property
    @abc.abstractmethod
    def on_accelerators(self) -> bool:
        """If not, a run's memory is checked only as it begins, while others are training."""

    def check_memory(self, specs: Sequence[RunSpec], runs: int) -> None:
        """Raise `TooLargeError` if one of these runs would not fit its devices."""
        for spec, found in zip(specs, self._survey(specs, runs), strict=True):
            if isinstance(found, TooLargeError):
                raise TooLargeError(f"{spec.label} does not fit: {found.message}", found.hint)
            if isinstance(found, OptbenchError):
                raise found

    def _jobs(
        self, specs: Sequence[RunSpec], runs: int, asked: int | None, devices: int
    ) -> list[Job]:
        def sizes_of(kinds: list[RunSpec]) -> list[int]:
            sizes = [x if isinstance(x, int) else 1 for x in self._survey(kinds, runs)]
            for spec, size in zip(kinds, sizes, strict=True):
                if asked and size < asked:
                    logger.warning("only %d of %s's runs fit in a stack", size, spec.label)
            return sizes

        if asked == 1:
            return [Job([spec]) for spec in specs]
        return stacked_jobs(specs, self.compiler, devices, sizes_of)

    @abc.abstractmethod
    def train(self, specs: Sequence[RunSpec], runs: int) -> Iterator[tuple[RunSpec, Record]]:
        """Run or resume each run, and yield it with its record as it ends."""

    @abc.abstractmethod
    def time(self, specs: Sequence[RunSpec], runs: int) -> Timing:
        """Seconds per step for runs of one workload."""
