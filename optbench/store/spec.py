"""What a run is, as plain settings that travel as JSON to other machines. Needs no JAX."""

from typing import Any, Literal

from pydantic import AliasChoices, ConfigDict, Field

from optbench.common.metrics import Goal
from optbench.recipe.schema import (
    MAX_SEED,
    Component,
    InitFrom,
    OptimizerSettings,
    RoleName,
    Settings,
    Train,
)


class TaskSpec(Settings):
    """A recipe's workload once its data is known, with its run length in steps."""

    model_config = ConfigDict(serialize_by_alias=True)

    id: str
    family: str = ""  # shared by workloads that differ only in run length
    data: Component
    fingerprint: str
    model: Component
    loss: Component
    roles: dict[str, RoleName] = {}
    init_from: InitFrom | None = None
    # About the data and those weights, for every output. A run's record stores them as `doubts`.
    warnings: list[str] = Field(
        default=[],
        validation_alias=AliasChoices("warnings", "doubts"),
        serialization_alias="doubts",
    )
    mup_base: dict[str, Any] = {}  # empty without μP, and for the base model itself
    metrics: dict[str, Component] = {}
    perplexity: bool = False  # whether it is measured
    selection: tuple[str, Goal] = ("val_loss", "min")
    train: Train
    steps: int
    steps_per_epoch: int = 1
    tokens_per_example: int | None = None
    # Whether an accelerator must multiply as a CPU does. It is in no id, as a device is in none.
    full_float32: bool = False
    # The planned versions of `model`, `loss`, `init_from` and each `metrics.NAME`.
    identities: dict[str, str] = {}

    @property
    def scorers(self) -> dict[str, Component]:
        """The loss and the user's metrics, by their places in the recipe."""
        return {"loss": self.loss, **{f"metrics.{name}": x for name, x in self.metrics.items()}}


class EarlyStop(Settings):
    """When a trial is to end early, with the status `stopped`. It is in no id."""

    # The size of its first updates is measured, and it goes on only if that lies between these.
    update_sizes: tuple[float, float] | None = None
    # Steps, each with the worst that its best result so far may be. Lower is better.
    limits: tuple[tuple[int, float], ...] = ()


class RunSpec(Settings):
    """The unit of work: one optimizer's settings on one task, with one seed."""

    run_id: str
    task: TaskSpec
    optimizer: OptimizerSettings
    identity: str | None = None  # the planned version of the optimizer
    seed: int
    # Its place in a study, which changes none of its numbers.
    workload: str = ""
    label: str = ""
    repeat: int = 0
    trial: int | None = None
    point: dict[str, Any] = {}  # the searched values
    cost_id: str = ""
    stop: EarlyStop | None = None

    @property
    def phase(self) -> Literal["tune", "final"]:
        if self.seed <= MAX_SEED:
            return "final"
        return "tune"
