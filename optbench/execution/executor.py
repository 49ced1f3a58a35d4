"""What every executor does."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optbench.recipe.schema import Train
from optbench.store.records import Record
from optbench.store.study_folder import StudyFolder
from optbench.training.compiler import Compiler
from optbench.training.control import Control
from optbench.training.spec import RunSpec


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
    def train(self, specs: Sequence[RunSpec], runs: int) -> Iterator[tuple[RunSpec, Record]]:
        """Run or resume each run, and yield it with its record as it ends."""

    @abc.abstractmethod
    def time(self, specs: Sequence[RunSpec], runs: int) -> tuple[list[float], str]:
        """Seconds per step for runs of one workload, and the hardware that gave them."""
