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
            return (f"val_{quantity}", self.goal)
        return ("val_loss", "min")

    def to_dict(self) -> dict[str, Any]:
        metrics = {name: x.model_dump(exclude_none=True) for name, x in self.metrics.items()}
        start = self.init_from and self.init_from.model_dump(exclude_defaults=True)
        mup = {"type": "mup", "base": self.mup_base}
        usual = None
        if self.train.select == "last":
            usual = {"select"}
        return {
            "data": self.data.model_dump(),
            "model": self.model.model_dump(),
            "loss": self.loss.model_dump(),
            **({"roles": self.roles} if self.roles else {}),
            **({"init_from": start} if start else {}),
            **({"parametrization": mup} if self.mup_base else {}),
            **({"metrics": metrics} if metrics else {}),
            "train": self.train.model_dump(exclude_none=True, exclude=usual),
            "optimizers": {label: entry.settings for label, entry in self.optimizers.items()},
            "baseline": self.baseline,
            "metric": self.metric,
            "goal": self.goal,
            **({} if self.target is None else {"target": self.target}),
            **({"warm_start": self.warm_start} if self.warm_start else {}),
        }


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
        return [entry for w in self.workloads.values() for entry in w.optimizers.values()]

    def to_dict(self) -> dict[str, Any]:
        """The recipe as plain values that load back to the same runs."""
        workloads = {name: workload.to_dict() for name, workload in self.workloads.items()}
        expect = [cell.model_dump(exclude_defaults=True) for cell in self.expect]
        return {
            "name": self.name,
            **({"description": self.description} if self.description else {}),
            **(
                workloads[self.name] if list(workloads) == [self.name] else {"workloads": workloads}
            ),
            "tune": self._stated_tuning(),
            "seeds": self.seeds,
            **({"reuse": self.reuse} if self.reuse else {}),
            **({"tuned_baselines": self.tuned_baselines} if self.tuned_baselines else {}),
            **({"expect": expect} if expect else {}),
        }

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
