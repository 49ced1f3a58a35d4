"""What a study asks of a backend. A backend says what a run is, and a launcher where it goes."""

import abc
import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from optbench.backends.jobs import Job, RemainingRuns, StackSizes, Worker, single_jobs
from optbench.backends.options import Options
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.schema import OptimizerSettings
from optbench.recipe.setting_kinds import OUTER_RATE
from optbench.store.records import Record
from optbench.store.spec import RunSpec, TaskSpec


@dataclass(frozen=True)
class OptimizerArguments:
    """What an optimizer says of its own settings, from which an adaptive search starts.

    Attributes:
        named: Each argument's default, by its name.
        numbers: The defaults that a search can move. A place in a list has a key such as `betas.0`.
        lists: The default of each list whose places are searched one by one.
        sensitive: The settings that are declared worth tuning, each with its range if it has one.
        standard: The settings of the standard search.
        factors: The settings that cannot exceed 1.
        bounds: The values that a setting may not go beyond.
        useless: The shared settings that do nothing for it, or of which it has its own form.
        second_rate: Its own setting for the rate of the tensors that are not hidden matrices.
    """

    named: Mapping[str, Any] = field(default_factory=dict)
    numbers: Mapping[str, float] = field(default_factory=dict)
    lists: Mapping[str, list[Any]] = field(default_factory=dict)
    sensitive: Mapping[str, tuple[float, float] | None] = field(default_factory=dict)
    standard: Sequence[str] = ("learning_rate",)
    factors: Sequence[str] = ()
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    useless: Sequence[str] = (OUTER_RATE,)
    second_rate: str | None = None


class Judgement(NamedTuple):
    """Whether a stored run is what the recipe would give now.

    Attributes:
        record: The run's record, or a copy with facts that it lacked.
        changes: What has changed since it was trained. With any, it no longer counts.
        warnings: Why it may be out of date, although it counts.
        for_good: Whether it must never count again, because its record does not show the change.
    """

    record: Record
    changes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    for_good: bool = False


class Staleness:
    """Judges stored runs by what their ids do not say. As it stands, it accepts them all."""

    def judge(self, spec: RunSpec, record: Record) -> Judgement:
        return Judgement(record)

    def needs_curve(self, spec: RunSpec, record: Record) -> bool:
        """Whether `judge` must be given all of the record's evaluations, and not only the last."""
        return False

    def as_refused(self, spec: RunSpec, record: Record) -> Record:
        """A refused trial's record, with its own facts in place of those copied from another."""
        return record

    def warn_of_unchecked(self) -> None:
        """Name the optimizers whose runs were taken on trust since the last call."""


class Backend(abc.ABC):
    """One kind of run. Only the abstract methods are required; the others may stay as they are.

    An instance serves one command. It calls `before_import` whenever it is about to import a model,
    an optimizer or the library that trains them, so that the launcher can prepare the process.
    """

    # How a run's seconds are found, for the methods paragraph. `{device}` is filled in.
    timing_method = ""
    # What a seed makes the same for every optimizer, such as "batches".
    seed_fixes: Sequence[str] = ()
    # Whether a trial reports the size of its first updates when its `stop` asks for that.
    measures_updates = False

    def __init__(self, before_import: Callable[[], None] = lambda: None) -> None:
        self.before_import = before_import

    # What a run is.

    @classmethod
    @abc.abstractmethod
    def accepts(cls, recipe: Recipe) -> bool:
        """Whether the recipe's runs are of this kind."""

    @abc.abstractmethod
    def task(self, workload: Workload) -> TaskSpec:
        """The workload with its length and its id, which covers all that decides its numbers."""

    def former_family(self, workload: Workload, task: TaskSpec) -> str:
        """The task's `family` in the releases that hashed secret arguments."""
        return task.family

    def optimizer_identity(self, workload: Workload, label: str) -> str:
        """What stands for an optimizer's `type` in ids. It changes when the code does."""
        return str(workload.optimizers[label].settings["type"])

    def optimizer_arguments(self, entry: OptimizerEntry, identity: str) -> OptimizerArguments:
        return OptimizerArguments()

    def with_shared_settings(
        self,
        arguments: OptimizerArguments,
        settings: OptimizerSettings,
        identity: str,
        task: TaskSpec,
    ) -> OptimizerArguments:
        """The arguments with `useless` and `second_rate`, found by trying out these settings."""
        return arguments

    # Checks before any training.

    def check(self, workload: Workload, task: TaskSpec, specs: Sequence[RunSpec]) -> None:  # noqa: B027
        """Raise `InputError`, with file and line, if the task or one of its runs cannot work."""

    def check_options(self, workload: Workload, specs: Sequence[RunSpec], options: Options) -> None:  # noqa: B027
        """Raise `InputError` if one of these runs cannot be trained with the command's flags."""

    def first_accepted(self, specs: Iterable[RunSpec]) -> RunSpec:
        """The first run whose values its optimizer takes. If none, raises the first one's error."""
        return next(iter(specs))

    # Whether stored runs still count.

    def staleness(
        self, recipe: Recipe, specs: Sequence[RunSpec], labels: Collection[str]
    ) -> Staleness:
        """`specs` are the runs that are known at first, and `labels` those to be trained."""
        return Staleness()

    def versions(self) -> dict[str, str]:
        """The installed versions of the libraries that every run depends on."""
        return {}

    def matching_precision(self, task: TaskSpec, trained_on: Sequence[list[str]]) -> TaskSpec:
        """The task, made to compute as exactly as the baselines that had these devices."""
        return task

    def rounds_alike(self, spec: RunSpec, devices: Sequence[str]) -> bool:
        """Whether the run starts with nearly the same numbers on each of these devices."""
        return True

    # What a dry run shows.

    def workload_details(self, task: TaskSpec) -> dict[str, Any]:
        """Facts such as the number of `parameters` and of `train_examples`."""
        return {}

    def optimizer_details(
        self, entry: OptimizerEntry, examples: Iterable[RunSpec]
    ) -> dict[str, Any]:
        """Facts such as how it treats each of the `tensors`, given runs that can stand for it."""
        return {}

    def estimate_seconds(self, remaining: Sequence[RemainingRuns]) -> float | None:
        """How long these runs would take on this machine, if that can be told."""
        return None

    # Running.

    @abc.abstractmethod
    def worker(self, options: Options) -> contextlib.AbstractContextManager[Worker]:
        """Start the devices of this process, and yield what carries out jobs on them."""

    def jobs(
        self, specs: Sequence[RunSpec], phase_size: int, places: int, sizes_of: StackSizes
    ) -> list[Job]:
        """The jobs that these runs make where one may hold several. `places` are free for them."""
        return single_jobs(specs, phase_size)

    def prepared(self, options: Options) -> contextlib.AbstractContextManager[object]:
        """Set up the library for a worker in this process, before a plug-in can start it."""
        return contextlib.nullcontext()

    # Running in other processes, each of which makes a backend of its own.

    def leave_accelerators(self) -> dict[str, str]:
        """The variables that keep this process from taking the devices of workers beside it."""
        return {}

    def worker_environment(self, on_accelerators: bool) -> dict[str, str]:
        """The variables with which a worker's process must start."""
        return {}

    def process_settings(self) -> dict[str, Any]:
        """The settings of this process that change a run's numbers."""
        return {}

    def take_on(self, settings: Mapping[str, Any]) -> None:  # noqa: B027
        """Adopt the `process_settings` of the process that planned the runs."""
