"""What is stored about a run, and how every typed file is read and written."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from optbench.store.atomic import DamagedFileError, read_sealed, write_sealed
from optbench.store.ids import content_id
from optbench.store.location import Location
from optbench.store.migrations import value_in

Status = Literal["finished", "diverged", "stopped", "failed", "unfinished"]
ENDED = ("finished", "diverged", "stopped")
Evaluation = dict[str, int | float | None]  # a row of metrics.parquet
_TOLERANCE = 0.01


class Stored(BaseModel):
    """The fields' names are the stored format: never rename one, and give a new one a default."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def parse(cls, content: Any, path: Location) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise DamagedFileError(path) from error

    @classmethod
    def read(cls, path: Location) -> Self | None:
        content = read_sealed(path)
        if content is None:
            return None
        return cls.parse(content, path)

    def dump(self, **options: Any) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, by_alias=True, **options)

    def write(self, path: Location) -> None:
        write_sealed(path, self.dump())


class Version(NamedTuple):
    library: str
    number: str


def _split_versions(stored: Any) -> Any:
    if isinstance(stored, str):
        return [version.split() for version in stored.split(", ")]
    return stored


def _split_devices(stored: Any) -> Any:
    if isinstance(stored, str):
        return stored.split(" then ")
    return stored


# A resumed run may have had several of each. Each list is stored as the line that is shown.
Versions = Annotated[
    list[Version],
    BeforeValidator(_split_versions),
    PlainSerializer(lambda versions: ", ".join(map(" ".join, versions))),
]
DeviceNames = Annotated[
    list[str],
    BeforeValidator(_split_devices),
    PlainSerializer(lambda names: " then ".join(names)),
]


class Fingerprint(Stored):
    """What a plug-in computed when a run was trained. See training/fingerprints.py."""

    program: str  # a digest with all its constants; empty if it has no fixed one
    outline: str  # one without what a machine may round in its own way
    software: str
    machine: str
    numbers: dict[str, float]  # the settings at which it was tried
    results: list[float | None]  # on a made-up problem, unless it was only traced

    def has_results(self, results: Sequence[float | None], nudged: Sequence[float | None]) -> bool:
        """Whether they agree. The gap to those of a `nudged` problem is what rounding can do."""
        for then, now, near in zip(self.results, results, nudged, strict=True):
            if then is None or now is None or near is None:
                if then != now and then != near:
                    return False
            elif abs(now - then) > _TOLERANCE * abs(then) + 10 * abs(near - now):
                return False
        return True

    def contradicts(self, other: "Fingerprint") -> bool:
        """Whether the two show, without any code being run, that a plug-in differed."""
        if not (self.program and other.program) or self.program == other.program:
            return False
        if self.numbers != other.numbers:
            return self.software == other.software and self.outline != other.outline
        beyond_rounding = self.machine == other.machine or self.outline != other.outline
        if self.software == other.software and beyond_rounding:
            return True
        comparable = len(self.results) == len(other.results)
        return comparable and not self.has_results(other.results, other.results)


class RunFacts(Stored):
    """The part of a record that no table holds. Many runs have the same."""

    exceptions: list[str] = []
    averaging_factors: list[str] = []  # the optimizer's settings that cannot exceed 1
    shares: dict[str, float] = {}  # of the parameters, by the part that trained them
    # What its numbers depend on beyond its id. None if that was not recorded.
    inputs: dict[str, str] | None = None
    fingerprints: dict[str, Fingerprint] | None = None  # by plug-in; likewise
    variables: dict[str, str] = {}  # digests of the environment, which came before those


class Record(RunFacts):
    """A run's record.json. docs/reference/results.md defines the fields that are also columns."""

    status: Status
    steps: int
    selected_step: int | None = None
    update_size: float | None = None
    wall_seconds: float = 0.0
    gradient_evaluations: float | None = None
    skipped_steps: int | None = None
    parameters: int | None = None
    state_bytes: int | None = None
    peak_memory_bytes: int | None = None
    device: DeviceNames = []
    devices: int | None = None
    placement: str | None = None
    versions: Versions = []
    commit: str | None = None
    error: str | None = None
    job: dict[str, Any] | None = None  # the run's settings, with this machine's paths
    metrics: list[Evaluation]

    @property
    def result_hash(self) -> str:
        return result_hash(self.status, self.steps, self.wall_seconds)

    def result(self, column: str) -> float | None:
        """A finished run's value at the weights that count."""
        if self.status != "finished":
            return None
        return value_in(row_at(self.metrics, self.selected_step), column)

    @classmethod
    def failure(cls, error: str) -> Self:
        return cls(status="failed", steps=0, error=error, metrics=[])


def row_at(rows: list[Evaluation], step: int | None) -> Evaluation:
    """The evaluation at a selected step, or else the last."""
    if step is None:
        return rows[-1]
    return {row["step"]: row for row in rows}[step]


def result_hash(status: str, steps: int, wall_seconds: float) -> str:
    """Tells apart two trainings of one run, whose clocks never agree. A table has enough for it."""
    return content_id(status, int(steps), float(wall_seconds))[:8]


def is_settled(record: Record | None) -> bool:
    """Whether a run needs no more work. Divergence is a result; a crash is retried."""
    return record is not None and record.status in ENDED


class StepCost(Stored):
    """An entry of costs.json. A run that diverges at once has no seconds."""

    model_config = ConfigDict(populate_by_name=True)

    timed_on: str
    # Equal for the costs that were measured together.
    timing_id: str = Field(validation_alias="sitting", serialization_alias="sitting")
    step_seconds: float | None = None
    examples_per_second: float | None = None
    tokens_per_second: float | None = None
    bridge_step_seconds: float | None = None  # for a PyTorch class, those of PyTorch's AdamW
    shipped_cost_ratio: float | None = None  # if it was not timed, but scaled from the baseline's
    timing_error: float | None = None  # the relative standard error, if the machine was too busy


class PlanRow(Stored):
    """A run's place in its study: what the tables need beyond the run's own record."""

    run_id: Annotated[str, Field(pattern=r"^\w+$")]  # it becomes a folder's name
    workload: str
    optimizer: str
    phase: Literal["tune", "final"]
    trial: int | None
    seed: int
    repeat: int
    planned_steps: int
    cost_id: str
    hyperparameters: dict[str, Any]
