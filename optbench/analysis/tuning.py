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
from optbench.analysis.tables import numbers, once_per_run_set
from optbench.common.metrics import sign_of
from optbench.store.records import ENDED


@dataclass(frozen=True, eq=False)
class Search:
    """An optimizer's ended trials. `values` are the selection metric, NaN unless one finished."""

    optimizer: str
    space: dict[str, dict[str, Any]]
    settings: pd.DataFrame
    values: pd.Series
    sign: int
    averaging_factors: Sequence[str] = ()  # the settings that must stay below 1
    adaptive: bool = False
    # Each trial's `repeat` and `trial` number, and whether it was `stopped` early or `selected`.
    order: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def losses(self) -> pd.Series:
        """The values as something to minimise, with diverged trials worst."""
        return (self.sign * self.values).fillna(np.inf)

    @property
    def diverged(self) -> pd.Series:
        return self.values.isna() & ~self.order.stopped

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
        worst_finite = losses[np.isfinite(losses)].max()
        ordered = np.sort(np.minimum(losses, worst_finite))[::-1]
        return [self.sign * expected_best(ordered, n) for n in range(1, len(ordered) + 1)]


@once_per_run_set
def ended_trials(run_set: RunSet) -> dict[str, pd.Index]:
    """The labels in `runs` of each optimizer's tuning trials that have ended, in any way."""
    runs = run_set.runs
    is_trial = (runs.phase == "tune") & runs.status.isin(ENDED)
    trials = runs.index[is_trial]
    labels = runs.optimizer[is_trial].to_numpy()
    return {label: trials[labels == label] for label in run_set.optimizers}


def searches_of(run_set: RunSet) -> dict[str, Search]:
    """The search of every optimizer whose space is known."""
    metric, goal = run_set.selection
    searches = {}
    for label, optimizer in run_set.optimizers.items():
        if not optimizer.space:
            continue
        trials = ended_trials(run_set)[label]
        if trials.empty:
            continue
        texts = run_set.runs.hyperparameters[trials]
        settings = pd.DataFrame([json.loads(text) for text in texts], trials)
        space = {key: axis for key, axis in optimizer.space.items() if key in settings}
        searches[label] = Search(
            optimizer=label,
            space=space,
            settings=settings[list(space)],
            values=run_set.last(metric)[trials],
            sign=sign_of(goal),
            averaging_factors=optimizer.averaging_factors,
            adaptive=optimizer.adaptive,
            order=_order(run_set.runs, label, trials),
        )
    return searches


def _order(runs: pd.DataFrame, label: str, trials: pd.Index) -> pd.DataFrame:
    """Each trial's `repeat` and `trial` number, and whether it was `stopped` or `selected`."""
    places = np.stack([numbers(runs, "repeat"), numbers(runs, "trial")], axis=-1)
    is_final = ((runs.optimizer == label) & (runs.phase == "final")).to_numpy(bool)
    tried = places[runs.index.get_indexer(trials)]
    # A final run has the numbers of the trial that gave its settings.
    matches = np.isclose(tried[:, None], places[is_final], rtol=0, equal_nan=True).all(axis=-1)
    columns = {"repeat": tried[:, 0], "trial": tried[:, 1], "selected": matches.any(axis=1)}
    return pd.DataFrame(columns, trials).assign(stopped=runs.status[trials] == "stopped")


@once_per_run_set
def idle_searches(run_set: RunSet) -> set[str]:
    """The optimizers of a study whose trials with one seed all ended at the same loss.

    Accuracies can tie by chance, while losses cannot. So a study that logs no loss has none.
    """
    if not run_set.design:
        return set()
    logged = [column for column in ("val_loss", *run_set.losses) if run_set.measures(column)]
    if not logged:
        return set()
    losses = run_set.last(logged[0])
    idle = set()
    for label, trials in ended_trials(run_set).items():
        seeds = run_set.runs.seed[trials]
        if run_set.optimizers[label].adaptive and seeds.duplicated().any():
            trials = trials[seeds.duplicated(keep=False)]
        own = losses[trials].to_numpy()
        if len(own) and (own == own[0]).all():
            idle.add(label)
    return idle


def is_numeric(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
