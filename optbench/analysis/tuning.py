"""What a search tried, and what its trials say about the search itself."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.extremes import BLOW_UP, is_loss
from optbench.analysis.statistics import expected_best
from optbench.sources.run_set import ENDED, Question, RunSet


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

    @cached_property
    def losses(self) -> pd.Series:
        """The values as something to minimise, with diverged trials worst."""
        return (self.sign * self.values).fillna(np.inf)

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
    values, sign = run_set.last(metric), 1 if goal == "min" else -1
    searches = {}
    for label, entrant in run_set.optimizers.items():
        own = trials[trials.optimizer == label]
        if len(own) and entrant.space:
            settings = pd.DataFrame([json.loads(text) for text in own.hyperparameters], own.index)
            space = {key: axis for key, axis in entrant.space.items() if key in settings}
            tried = settings[list(space)], values[own.index]
            searches[label] = Search(
                label, space, *tried, sign, entrant.averaging_factors, entrant.adaptive
            )
    return searches


def trial_spread(run_set: RunSet, question: Question, label: str) -> float | None:
    """The mean distance from an optimizer's best trial to the next two, or one in a small search.

    Another search lands near those. Their whole range would overstate its luck.
    """
    runs = run_set.runs
    own = runs.index[(runs.optimizer == label) & (runs.phase == "tune") & runs.status.isin(ENDED)]
    if own.empty:
        return None
    metric = run_set.curve_metric(question.metric)
    selection, goal = (
        run_set.selection if run_set.measures(run_set.selection[0]) else (metric, question.goal)
    )
    losses = run_set.last(selection)[own].dropna() * (1 if goal == "min" else -1)
    top = run_set.last(metric)[losses.nsmallest(3 if len(own) >= 7 else 2).index].dropna()
    if len(top) and is_loss(question) and top.iloc[0] > 0:
        top = top[top < BLOW_UP * max(top.iloc[0], 1)]
    return float((top.iloc[1:] - top.iloc[0]).abs().mean()) if len(top) > 1 else 0.0


def is_numeric(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
