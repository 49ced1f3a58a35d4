"""A recipe once it has been read: nothing left to merge, every default filled in."""

import io
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML

from optbench.common.metrics import Goal
from optbench.recipe.located import Located
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.schema import (
    Component,
    Expectation,
    InitFrom,
    MetricSettings,
    RoleName,
    Train,
    Tune,
)


@dataclass(frozen=True)
class Workload:
    name: str
    data: Component
    model: Component
    loss: Component
    roles: dict[str, RoleName]
    init_from: InitFrom | None
    mup_base: dict[str, Any]  # empty without μP
    metrics: dict[str, MetricSettings]
    train: Train
    optimizers: dict[str, OptimizerEntry]
    baseline: str
    metric: str
    goal: Goal
    target: float | None
    warm_start: list[str]
    source: Located = field(repr=False, compare=False)

    @property
    def selection(self) -> tuple[str, Goal]:
        """The validation column that picks a search's winner and a best step, and its goal."""
        split, _, quantity = self.metric.partition("_")
        if split in ("val", "test"):
            return f"val_{quantity}", self.goal
        return "val_loss", "min"

    def to_dict(self) -> dict[str, Any]:
        """The workload as plain values, without the optional sections that it does not use."""
        stated: dict[str, Any] = {
            "data": self.data.model_dump(),
            "model": self.model.model_dump(),
            "loss": self.loss.model_dump(),
        }
        if self.roles:
            stated["roles"] = self.roles
        if self.init_from:
            stated["init_from"] = self.init_from.model_dump(exclude_defaults=True)
        if self.mup_base:
            stated["parametrization"] = {"type": "mup", "base": self.mup_base}
        if self.metrics:
            stated["metrics"] = {
                name: metric.model_dump(exclude_none=True) for name, metric in self.metrics.items()
            }
        stated["train"] = self.train.model_dump(exclude_none=True)
        if self.train.select == "last":
            del stated["train"]["select"]
        stated["optimizers"] = {label: entry.settings for label, entry in self.optimizers.items()}
        stated["baseline"] = self.baseline
        stated["metric"] = self.metric
        stated["goal"] = self.goal
        if self.target is not None:
            stated["target"] = self.target
        if self.warm_start:
            stated["warm_start"] = self.warm_start
        return stated


@dataclass(frozen=True)
class Recipe:
    """A study to run. `name`, `to_dict` and `to_yaml` are public."""

    name: str
    description: str
    workloads: dict[str, Workload] = field(repr=False)
    tune: Tune
    seeds: list[int]
    expect: list[Expectation] = field(repr=False)
    reuse: list[str]
    tuned_baselines: str | None
    overrides: tuple[str, ...]
    source: Located = field(repr=False, compare=False)

    @property
    def entries(self) -> list[OptimizerEntry]:
        """Every optimizer of every workload."""
        entries: list[OptimizerEntry] = []
        for workload in self.workloads.values():
            entries += workload.optimizers.values()
        return entries

    def to_dict(self) -> dict[str, Any]:
        """The recipe as plain values that load back to the same runs."""
        stated: dict[str, Any] = {"name": self.name}
        if self.description:
            stated["description"] = self.description
        workloads = {name: workload.to_dict() for name, workload in self.workloads.items()}
        if list(workloads) == [self.name]:
            stated |= workloads[self.name]
        else:
            stated["workloads"] = workloads
        stated["tune"] = self._stated_tuning()
        stated["seeds"] = self.seeds
        if self.reuse:
            stated["reuse"] = self.reuse
        if self.tuned_baselines:
            stated["tuned_baselines"] = self.tuned_baselines
        if self.expect:
            stated["expect"] = [cell.model_dump(exclude_defaults=True) for cell in self.expect]
        return stated

    def _stated_tuning(self) -> dict[str, Any]:
        """The tuning, less the defaults that depend on a method which is not yet certain."""
        tune = self.tune
        unstated = {"method", "start_trials", "workload"}
        if tune.method is None and any(entry.auto_arguments for entry in self.entries):
            unstated.add("trials")
        return tune.model_dump(exclude=unstated - tune.model_fields_set)

    def to_yaml(self) -> str:
        yaml: Any = YAML(typ="safe", pure=True)
        yaml.sort_base_mapping_type_on_output = False
        yaml.width = 100
        yaml.representer.ignore_aliases = lambda _: True
        text = io.StringIO()
        yaml.dump(self.to_dict(), text)
        return text.getvalue()
