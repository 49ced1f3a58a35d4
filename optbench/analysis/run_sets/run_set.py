"""The runs that may be compared with each other, and the question asked of them."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optbench.common.errors import InputError
from optbench.common.metrics import sign_of
from optbench.common.warnings import ResultWarning
from optbench.logs import columns
from optbench.store.description import (
    OptimizerDescription,
    Retraining,
    StudyDescription,
    WorkloadDescription,
)
from optbench.store.records import ENDED

_NAMED_LOSS = re.compile(r"train(ing)?[_/](ce|xent|nll|cross_?entropy|mse|ppl|perplexity)")


@dataclass(frozen=True)
class Question:
    """What is compared, and with what."""

    metric: str
    goal: str
    baseline: str
    target: float | None
    goal_assumed: bool = False  # nothing said which way is better

    @property
    def sign(self) -> int:
        """The factor that turns the metric into something to minimise."""
        return sign_of(self.goal)


class OptimizerInfo(OptimizerDescription):
    """An optimizer in a run set. Its `id` is empty if its settings are not known."""

    log: str | None = None  # the files that it was read from, for the report to name
    effort_known: bool = True  # whether its `trials` can be held against the others'
    followed: bool = True  # whether its curves can time it to a target
    more_seeds: str = "Add more: `--set seeds=5`."
    copied_seeds: tuple[int | str, ...] = ()  # left out, as they repeat another seed's run
    variant_of: str | None = None  # the optimizer of which it is one setting, in a logged sweep

    @property
    def adaptive(self) -> bool:
        return self.method == "adaptive"


@dataclass(frozen=True, eq=False)
class RunSet:
    """One workload's runs, wherever they came from.

    `runs` has columns of runs.parquet, and says of each run how it may be used. Runs with the
    same `seed` are pairs. Those with the same `clock` were timed together, and it is null for one
    that was not timed. A `sparse` run's rows hold only some of its columns each.

    The `run` column of `curves` holds labels of the index of `runs`; each run's rows are in order.
    """

    name: str
    optimizers: dict[str, OptimizerInfo]
    runs: pd.DataFrame
    curves: pd.DataFrame
    origin: str  # the folders or files that it came from
    design: WorkloadDescription | None = None  # how it was trained, if that is known
    studies: tuple[StudyDescription, ...] = ()
    aliases: tuple[str, ...] = ()  # its names in its own studies
    warnings: tuple[ResultWarning, ...] = ()
    final_only: frozenset[str] = frozenset()  # columns that not every kind of run has as a curve
    # Columns that hold more than numbers: an error only if one is asked for.
    unreadable: dict[str, InputError] = field(default_factory=dict)
    _lasts: dict[str, pd.Series] = field(default_factory=dict, init=False, repr=False)

    @property
    def steps(self) -> int | None:
        """The length that every run is meant to have, if one was stated."""
        if self.design and not self.seconds:
            return self.design.steps
        return None

    @property
    def seconds(self) -> float | None:
        """The time that every run was given, in place of a length."""
        return self.training.get("seconds")

    @property
    def retrained(self) -> dict[str, Retraining]:
        """The checks of its shipped baselines, by label."""
        checks = {}
        for label, optimizer in self.optimizers.items():
            if optimizer.retrained:
                checks[label] = optimizer.retrained
        return checks

    @property
    def step_unit(self) -> str:
        """What the curves' `step` counts. Another tool's logs may have only epochs."""
        in_epochs = "in_epochs" in self.runs and self.runs.in_epochs.eq(True).all()
        if in_epochs:
            return "epoch"
        return "step"

    def planned_steps(self, label: str) -> int | None:
        return (label in self.optimizers and self.optimizers[label].steps) or self.steps

    @cached_property
    def parameters(self) -> int | None:
        return self._the_same("parameters")

    @cached_property
    def batch_size(self) -> int | None:
        if self.design:
            return self.design.batch_size
        return self._the_same("batch_size")

    def _the_same(self, column: str) -> int | None:
        if self.design:
            own = self.runs[~self.from_logs]
        else:
            own = self.runs
        values = []
        if column in own:
            values = own[column].dropna().unique()
        if len(values) == 1:
            return round(values[0])
        return None

    @property
    def selection(self) -> tuple[str, str]:
        """The column on which a search picks its winner, and which way is better."""
        design = self.design
        if design:
            return (design.selection_metric, design.selection_goal)
        return ("val_loss", "min")

    @property
    def training(self) -> dict[str, Any]:
        """The recipe's `train` section, if it is known."""
        if self.design:
            return dict(self.design.settings.get("train", {}))
        return {}

    @property
    def selects_best(self) -> bool:
        return self.training.get("select") == "best"

    @cached_property
    def from_logs(self) -> pd.Series:
        labels = [label for label, optimizer in self.optimizers.items() if optimizer.log]
        return self.runs.optimizer.isin(labels)

    @cached_property
    def stopped_early(self) -> pd.Series:
        """Whether each run was ended by `patience`, and so is whole in spite of its length."""
        if "patience" not in self.training:
            return pd.Series(False, self.runs.index)
        short = (self.runs.steps < self.runs.planned_steps).fillna(False).astype(bool)
        return ~self.from_logs & short & (self.runs.status == "finished")

    @cached_property
    def final_runs(self) -> pd.DataFrame:
        """The final runs that have ended, by finishing or by diverging."""
        return self.runs[(self.runs.phase == "final") & self.runs.status.isin(ENDED)]

    @cached_property
    def final_curves(self) -> pd.DataFrame:
        return self.curves[self.curves.run.isin(self.final_runs.index)]

    @cached_property
    def _sparse(self) -> pd.Index:
        return self.runs.index[self.runs["sparse"]]

    def measures(self, column: str) -> bool:
        return column in self.curves and bool(self.curves[column].notna().any())

    def last(self, column: str) -> pd.Series:
        """Each finished run's value at its selected step, or else its last. The others get NaN."""
        if column not in self._lasts:
            self._lasts[column] = self._last(column)
        return self._lasts[column]

    def _last(self, column: str) -> pd.Series:
        if column not in self.curves:
            return pd.Series(np.nan, self.runs.index)
        curves = self.curves[["run", column]]
        if self.selects_best:
            selected = curves.run.map(self.runs.selected_step.astype(float))
            curves = curves[~(self.curves.step > selected)]
        curves = curves[curves[column].notna() | ~curves.run.isin(self._sparse)]
        values = curves.drop_duplicates("run", keep="last").set_index("run")[column]
        values = values.reindex(self.runs.index).astype(float)
        if self.selects_best and column == self.selection[0]:  # a log's curve has its best too
            best = curves.groupby("run")[column].agg(self.selection[1])
            values = values.mask(self.from_logs, best.reindex(self.runs.index))
        return values.where((self.runs.status == "finished") & np.isfinite(values))

    @cached_property
    def losses(self) -> list[str]:
        """The columns that hold a whole loss, of any split."""
        losses = []
        for name in self.curves:
            if columns.is_whole_loss(name) or _NAMED_LOSS.fullmatch(name):
                losses.append(name)
        return losses

    def extents(self, column: str) -> list[dict[int, float]]:
        """By final run: a column's highest value, and the first and last steps that have one."""
        if column not in self.curves:
            return [{}, {}, {}]
        curves = self.final_curves
        by_run = curves.loc[np.isfinite(curves[column]), ["run", "step", column]].groupby("run")
        highest = by_run.max()
        return [highest[column].to_dict(), by_run.step.min().to_dict(), highest.step.to_dict()]

    def has_curve(self, column: str) -> bool:
        """Whether a column is measured along the way, as test metrics are not."""
        if column not in self.curves or column in self.final_only:
            return False
        return bool(self.curves.run[self.curves[column].notna()].duplicated().any())

    def curve_metric(self, metric: str) -> str:
        """The metric, or its validation twin where it is only measured at the end."""
        twin = metric.replace("test_", "val_", 1)
        if twin != metric and not self.has_curve(metric) and self.has_curve(twin):
            return twin
        return metric
