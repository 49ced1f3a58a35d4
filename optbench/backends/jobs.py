"""Jobs, and the worker that carries them out where the devices are. Needs no JAX."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from optbench.backends.control import Control
from optbench.common.errors import TooLargeError
from optbench.recipe.schema import Settings, Train
from optbench.store.records import Record
from optbench.store.spec import RunSpec, TaskSpec
from optbench.store.study_folder import StudyFolder

JobKind = Literal["train", "fit", "size", "time", "charge", "try"]


class Job(Settings):
    """A piece of work for one worker. It can travel as JSON.

    Attributes:
        kind: What to do with the runs.
            `train` runs or resumes them, and is the only kind that stores anything.
            `fit` checks that a run fits the devices, and may give later runs more of them.
            `size` finds how many runs like this one may share a job.
            `time` measures each run's step.
            `charge` does too, but leaves out what only optbench makes an optimizer pay.
            `try` takes a few steps, to see that a run works.
        specs: The runs, which share a workload.
        phase_size: The number of runs in their phase, which decides their placement. It counts
            finished runs too, so that a resumed study chooses the same.
        width: The rows of a stack, which may be more than its runs.
    """

    kind: JobKind
    specs: list[RunSpec]
    phase_size: int
    width: int = 1


class Resources(NamedTuple):
    """What the runs of one phase can use.

    Attributes:
        name: The hardware, in words.
        slots: How many jobs go at once.
        places: How many of those have devices of their own.
        on_accelerators: Whether memory must be checked before training.
        stack: The most runs in a job. None leaves that to the devices' memory.
        warnings: The flags that have no effect on these runs.
    """

    name: str
    slots: int = 1
    places: int = 1
    on_accelerators: bool = False
    stack: int | None = 1
    warnings: tuple[str, ...] = ()


class Timing(NamedTuple):
    """The cost of some runs' steps, measured together.

    Attributes:
        seconds: A step of each run. NaN if it diverges at once.
        hardware: Where they were measured.
        error: The relative standard error, if the machine was too busy for a small one.
        yardsticks: For a PyTorch class, by its place in `seconds`, a step of PyTorch's AdamW.
    """

    seconds: list[float]
    hardware: str
    error: float | None = None
    yardsticks: dict[int, float] = {}  # noqa: RUF012


class RemainingRuns(NamedTuple):
    """How many runs an optimizer still needs on a workload, and runs that can stand for them."""

    workload: str
    label: str
    task: TaskSpec
    number: int
    examples: Iterable[RunSpec]


# Given a run of each kind, it returns how many runs of that kind may share a job.
StackSizes = Callable[[list[RunSpec]], list[int]]


class Worker(abc.ABC):
    """A backend in the process that has the devices. Jobs may run in several threads at once.

    `lane` tells apart the jobs that run at once: it is the lowest number that no other has.
    """

    leads = True  # among several hosts, only the first does

    @abc.abstractmethod
    def resources(self, phase_size: int) -> Resources:
        """What this process's devices offer to a phase of so many runs."""

    @abc.abstractmethod
    def train(
        self, job: Job, lane: int, folder: StudyFolder | None, control: Control
    ) -> Iterator[tuple[RunSpec, Record]]:
        """Run or resume the runs, and yield each once its record is stored.

        A crash becomes a run's status. If `control.stopping` is set, it saves what it has and
        raises `StoppedError`. A host that only follows has no folder.
        """

    @abc.abstractmethod
    def time(self, job: Job, lane: int, control: Control) -> Timing:
        """Carry out a `time`, `charge` or `try` job."""

    def stack_size(self, job: Job) -> int | TooLargeError:
        """Carry out a `fit` or `size` job. The error says why not even one run fits."""
        return 1

    def check_batches(self, train: Train, phase_size: int) -> None:  # noqa: B027
        """Raise `InputError` if a workload's batches cannot be shared among the devices."""

    def broadcast(self, value: Any) -> Any:
        """Return the first host's JSON value, on every host."""
        return value

    def run(
        self,
        job: Job,
        lane: int,
        folder: StudyFolder | None,
        control: Control,
        on_end: Callable[[RunSpec, Record], None] = lambda spec, record: None,
    ) -> Any:
        """Carry out a job of any kind and return its answer. `on_end` hears of each trained run."""
        if job.kind in ("fit", "size"):
            return self.stack_size(job)
        if job.kind != "train":
            return self.time(job, lane, control)
        for spec, record in self.train(job, lane, folder, control):
            on_end(spec, record)
        return None


def single_jobs(specs: Sequence[RunSpec], phase_size: int) -> list[Job]:
    """A training job for each run."""
    return [Job(kind="train", specs=[spec], phase_size=phase_size) for spec in specs]
