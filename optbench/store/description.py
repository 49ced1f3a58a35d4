"""study.json: all that a comparison needs beyond the two tables."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import Field

from optbench.common.metrics import Goal
from optbench.store.records import PlanRow, RunFacts, StepCost, Stored

FORMAT_VERSION = 1
# The averaging factors that are assumed for an optimizer that declares none.
USUAL_FACTORS = ["b1", "b2", "b3", "beta", "beta3", "momentum", "decay", "decay_rate"]
_UNVERIFIED = ("could not be checked", "was trained with another state", "was trained before")


def is_factor(key: str, declared: Collection[str]) -> bool:
    """Whether a searched key cannot exceed 1, given the optimizer's `averaging_factors`."""
    return key == "with.average" or key.startswith("betas.") or key.rpartition(".")[2] in declared


class Retraining(Stored):
    """How a shipped run came out when it was trained again. A gap is None if it has no value."""

    agrees: bool
    early_loss_share: float | None  # a share of the training loss up to the first evaluation
    final_deviations: float | None  # in seed deviations of the result


class Winner(Stored):
    """How one of an optimizer's searches ended. Its trials are rows of runs.parquet."""

    repeat: int
    trial: int | None  # None if no trial gave a result
    converged: bool | None  # None if its method cannot tell
    protocol: int = 1  # which of optbench's ways of searching found it


class OptimizerDescription(Stored):
    id: str  # of its fixed settings and its space, whatever its label
    type: str
    space: dict[str, dict[str, Any]] = {}  # as a recipe writes it
    trials: int | None  # in each search; of adaptive ones, the most that any has used
    repeats: int = 1
    seeds: list[int] = []
    exceptions: list[str] = []
    averaging_factors: list[str] = USUAL_FACTORS
    shares: dict[str, float] = {}
    stale: list[str] = []  # each way in which its runs may not be what the recipe gives now
    method: str = "halton"
    tuned_on: str | None = None  # the workload that had its search, if that is another
    paces: dict[str, StepCost] = {}  # under `seconds`, the one cost that set its length, by its id
    steps: int | None = None  # that length
    shipped: bool = False  # whether the recipe's `tuned_baselines` has it, with this label
    shipped_seeds: int = 0  # its final runs that came from there
    retrained: Retraining | None = None
    useless: list[str] = []  # the shared settings that it cannot use, or has its own form of
    second_rate: str | None = None  # its own setting for a rate of the outer tensors
    bounds: dict[str, tuple[float, float]] = {}  # that its searched settings were kept within
    declared_ranges: dict[str, tuple[float, float]] = {}  # by a plug-in, as a start
    winners: list[Winner] = []  # of its searches that are over
    # The rest are those of an adaptive search.
    cap: int | None = None
    start_trials: int | None = None
    warm_start: list[str] = []  # the workloads from whose winners it started
    guided_by: str | None = None  # the tuned baseline from whose winner it started
    converged: bool | None = None  # None until it is over
    not_searched: list[str] | None = None
    at_default: list[str] = []  # settings of the standard search that are not even stated

    @property
    def unverified(self) -> list[str]:
        """Those of the `stale` doubts which leave it unknown what code gave its numbers."""
        return [doubt for doubt in self.stale if doubt.startswith(_UNVERIFIED)]


class WorkloadDescription(Stored):
    id: str
    family: str  # shared by workloads that differ only in run length
    metric: str
    goal: Goal
    target: float | None
    baseline: str
    selection_metric: str
    selection_goal: Goal
    steps: int  # under `seconds`, the baseline's
    steps_per_epoch: int
    batch_size: int
    settings: dict[str, Any]
    optimizers: dict[str, OptimizerDescription]
    data_warnings: list[str] = []
    seed_fixes: list[str] = []  # what a seed makes the same for every optimizer, in words


class RunGroup(RunFacts):
    """With these, the three shared files hold the whole of each run's record."""

    runs: list[str]


class StudyDescription(Stored):
    format_version: int
    name: str
    complete: bool
    recipe: dict[str, Any] = {}
    overrides: list[str] = []
    versions: dict[str, str] = {}
    hardware: dict[str, str] = {}
    timing: str = ""
    workloads: dict[str, WorkloadDescription]
    run_groups: list[RunGroup] = []


class Index(Stored):
    """runs/index.json, from which the rest of a study can be rebuilt, given the runs' records."""

    study: StudyDescription
    plan: list[PlanRow]
    roots: list[Path] = Field(default=[], exclude=True)  # paths are made relative to these
