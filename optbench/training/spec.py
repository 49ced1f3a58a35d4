"""What a run is, as plain settings that travel as JSON to other machines. Needs no JAX."""

from typing import Any, Literal

from optbench.recipe.schema import MAX_SEED, Component, OptimizerSettings, RoleName, Settings, Train


class TaskSpec(Settings):
    """A recipe's workload once its data is known, with its run length in steps."""

    id: str
    family: str = ""  # shared by workloads that differ only in run length
    data: Component
    fingerprint: str
    model: Component
    loss: Component
    roles: dict[str, RoleName] = {}
    train: Train
    steps: int
    steps_per_epoch: int = 1
    tokens_per_example: int | None = None
    identities: dict[str, str] = {}  # the planned versions of the `model` and the `loss`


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

    @property
    def phase(self) -> Literal["tune", "final"]:
        return "final" if self.seed <= MAX_SEED else "tune"
