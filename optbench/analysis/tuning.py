"""What a search tried, and what its trials say about the search itself."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.run_set import RunSet
from optbench.analysis.statistics import expected_best
from optbench.common.metrics import sign_of
from optbench.store.records import ENDED


@dataclass(frozen=True, eq=False)
class Search:
    """An optimizer's ended trials. `values` are the selection metric, NaN where one diverged."""

    optimizer: str
    space: dict[str, dict[str, Any]]
    settings: pd.DataFrame
    values: pd.Series
    sign: int
    averaging_factors: Sequence[str] = ()  # the settings that must stay below 1
    adaptive: bool = False
    # Each trial's `repeat` and `trial` number, and whether it was `selected` for the final runs.
    order: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def losses(self) -> pd.Series:
        """The values as something to minimise, with diverged trials worst."""
        return (self.sign * self.values).fillna(np.inf)

    @property
    def unvaried(self) -> list[str]:
        """The searched settings that had one value in every trial, as under a small cap."""
        return [str(key) for key, tried in self.settings.items() if tried.map(str).nunique() == 1]

    @cached_property
    def expected_best(self) -> list[float]:
        """The expected best of 1, 2, ... trials. A diverged one scores as the worst finite one."""
        losses = self.losses.to_numpy()
        if self.adaptive or not np.isfinite(losses).any():  # it needs independent trials
            return []
        ordered = np.sort(np.minimum(losses, losses[np.isfinite(losses)].max()))[::-1]
        return [self.sign * expected_best(ordered, n) for n in range(1, len(ordered) + 1)]


def searches_of(run_set: RunSet) -> dict[str, Search]:
    """The search of every optimizer whose space is known."""
    runs, (metric, goal) = run_set.runs, run_set.selection
    trials = runs[(runs.phase == "tune") & runs.status.isin(ENDED)]
    values, sign = run_set.last(metric), sign_of(goal)
    searches = {}
    for label, entrant in run_set.optimizers.items():
        own = trials[trials.optimizer == label]
        if len(own) and entrant.space:
            settings = pd.DataFrame([json.loads(text) for text in own.hyperparameters], own.index)
            space = {key: axis for key, axis in entrant.space.items() if key in settings}
            order = own[["repeat", "trial"]].astype(float)
            finals = runs.loc[(runs.optimizer == label) & (runs.phase == "final"), list(order)]
            chosen = pd.MultiIndex.from_frame(finals.astype(float))
            order["selected"] = pd.MultiIndex.from_frame(order).isin(chosen)
            tried = settings[list(space)], values[own.index]
            searches[label] = Search(
                label, space, *tried, sign, entrant.averaging_factors, entrant.adaptive, order
            )
    return searches


def is_numeric(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
