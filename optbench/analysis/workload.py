"""The runs that may be compared with each other, and the question asked of them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optbench.errors import InputError

ENDED = ("finished", "diverged")


@dataclass(frozen=True)
class Caveat:
    """A reason to doubt a comparison. The message names the remedy."""

    code: str
    optimizer: str | None
    message: str


@dataclass(frozen=True)
class Question:
    """What is compared, and with what."""

    metric: str
    goal: str
    baseline: str
    target: float | None

    @property
    def sign(self) -> int:
        """The factor that turns the metric into something to minimise."""
        return 1 if self.goal == "min" else -1


@dataclass(frozen=True, eq=False)
class Workload:
    """One workload's runs, from studies or from outside logs.

    The `run` column of `curves` holds labels of the index of `runs`; each run's rows are in order.
    """

    name: str
    optimizers: dict[str, dict[str, Any]]
    runs: pd.DataFrame
    curves: pd.DataFrame
    entry: dict[str, Any] = field(default_factory=dict)  # its record in study.json
    studies: tuple[dict[str, Any], ...] = ()
    origin: str = ""  # the folders or files that it came from
    aliases: tuple[str, ...] = ()  # its names in its own studies
    caveats: tuple[Caveat, ...] = ()
    # Columns of outside logs that hold more than numbers: an error only if one is asked for.
    unreadable: dict[str, InputError] = field(default_factory=dict)
    guests: tuple["Workload", ...] = ()  # logs that name this workload, and are yet to be joined
    timed_apart: bool = False  # its final runs come from several studies
    joined: dict[str, str] = field(default_factory=dict)  # label: the logs that it came from

    @property
    def outside(self) -> bool:
        return not self.studies

    @property
    def labels(self) -> list[str]:
        """Every optimizer that the table will have, the guests' included."""
        return [label for part in (self, *self.guests) for label in part.optimizers]

    def from_logs(self, label: str) -> bool:
        return self.outside or label in self.joined

    @cached_property
    def _joined_rows(self) -> pd.Series:
        return self.curves.run.isin(self.runs.index[self.runs.optimizer.isin(list(self.joined))])

    @cached_property
    def finals(self) -> pd.DataFrame:
        """The final runs that have ended, by finishing or by diverging."""
        return self.runs[(self.runs.phase == "final") & self.runs.status.isin(ENDED)]

    @cached_property
    def final_curves(self) -> pd.DataFrame:
        return self.curves[self.curves.run.isin(self.finals.index)]

    def measures(self, column: str) -> bool:
        return column in self.curves and bool(self.curves[column].notna().any())

    def last(self, column: str) -> pd.Series:
        """Each finished run's value at its last evaluation; NaN for the other runs."""
        if column not in self.curves:
            return pd.Series(np.nan, self.runs.index)
        curves = self.curves[["run", column]]
        # Other tools log training and validation figures on different rows.
        if self.outside:
            curves = curves.dropna()
        elif self.joined:
            curves = curves[curves[column].notna() | ~self._joined_rows]
        values = curves.drop_duplicates("run", keep="last").set_index("run")[column]
        values = values.reindex(self.runs.index).astype(float)
        return values.where((self.runs.status == "finished") & np.isfinite(values))

    def has_curve(self, column: str) -> bool:
        """Whether a column is measured along the way, as test metrics are not."""
        if column not in self.curves:
            return False
        measured = self.curves[column].notna()
        if self.joined:
            measured &= ~self._joined_rows
        return bool(self.curves.run[measured].duplicated().any())

    def curve_metric(self, metric: str) -> str:
        """The metric, or its validation twin where it is only measured at the end."""
        twin = metric.replace("test_", "val_", 1)
        return (
            twin
            if twin != metric and not self.has_curve(metric) and self.has_curve(twin)
            else metric
        )
