"""What a search tried, and what its trials say about the search itself."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.statistics import expected_best
from optbench.sources.run_set import ENDED, RunSet


@dataclass(frozen=True, eq=False)
class Search:
    """An optimizer's ended trials. `values` are the selection metric, NaN where one diverged."""

    optimizer: str
    space: dict[str, dict[str, Any]]
    settings: pd.DataFrame
    values: pd.Series
    sign: int
    averaging_factors: Sequence[str] = ()  # the settings that must stay below 1

    @cached_property
    def losses(self) -> pd.Series:
        """The values as something to minimise, with diverged trials worst."""
        return (self.sign * self.values).fillna(np.inf)

    @cached_property
    def expected_best(self) -> list[float]:
        """The expected best of 1, 2, ... trials. A diverged one scores as the worst finite one."""
        losses = self.losses.to_numpy()
        if not np.isfinite(losses).any():
            return []
        ordered = np.sort(np.minimum(losses, losses[np.isfinite(losses)].max()))[::-1]
        return [self.sign * expected_best(ordered, n) for n in range(1, len(ordered) + 1)]

    def top_trials(self) -> pd.Index:
        """The best three trials, or two of a small search."""
        losses = self.losses[np.isfinite(self.losses)]
        return losses.nsmallest(3 if len(self.values) >= 7 else 2).index


@dataclass(frozen=True)
class Edge:
    """A range whose results still improve toward one end, and the range that would show more."""

    key: str
    side: str
    best: float
    wider: str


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
            searches[label] = Search(label, space, *tried, sign, entrant.averaging_factors)
    return searches


def is_numeric(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def edges(search: Search, noise: float) -> list[Edge]:
    """The ends toward which results improve by more than `noise`, the spread between seeds."""
    losses, found = search.losses, []
    if not np.isfinite(losses).any():
        return []
    for key, axis in search.space.items():
        values = search.settings[key]
        if not is_numeric(values) or values.isna().any():
            continue
        for side in ("lower", "upper"):
            outward = values if side == "upper" else -values
            if "grid" in axis:
                improving = _grid_improves(key, outward, losses, noise)
            else:
                position = _position(values, axis)
                position = position if side == "upper" else 1 - position
                improving = _sample_improves(position, losses, noise, len(search.space))
            below_one = key.rpartition(".")[2] in search.averaging_factors
            wider = _wider(key, axis, side, below_one) if improving else None
            if wider:
                found.append(Edge(key, side, float(values.iloc[losses.argmin()]), wider))
    return found


def _position(values: pd.Series, axis: dict[str, Any]) -> pd.Series:
    """Where values lie in their range, from 0 to 1."""
    scale = np.log if "log_uniform" in axis else np.positive
    low, high = scale(np.array(axis.get("log_uniform") or axis["uniform"], float))
    return (scale(values.astype(float)) - low) / ((high - low) or 1)


def _grid_improves(key: str, outward: pd.Series, losses: pd.Series, noise: float) -> bool:
    profile = losses.groupby(outward).min().to_numpy()
    # One of two values is always at an edge. Except for the rate, two values are a choice.
    if len(profile) < (2 if key.endswith("learning_rate") else 3):
        return False
    return bool(profile[-1] < profile[:-1].min() and profile[-3:].max() - profile[-1] > noise)


def _sample_improves(position: pd.Series, losses: pd.Series, noise: float, axes: int) -> bool:
    count, best = len(losses), losses.index[int(losses.argmin())]
    if count < 3 or position.nunique() < 2:
        return False
    further_out = int((position > position[best]).sum())
    inner = losses[position < position[best]]
    if inner.empty or float(np.median(inner)) - losses[best] <= noise:
        return False
    if axes == 1:
        # With one axis the trials are the curve itself: it must fall over the last three. A long
        # search lands so densely that noise picks among the outermost few.
        last = losses.groupby(position).min().to_numpy()[-3:]
        falling = further_out == 0 and last[0] >= last[1] and last[0] - last[-1] > noise
        return bool(position[best] >= 2 / 3 and (falling or position[best] >= 0.95))
    # Other axes add scatter, so ask for a trend that chance gives one time in twenty.
    trend = -position.rank().corr(losses.rank())
    near = position[best] >= 0.75 and further_out <= count // 8
    return bool(near and trend >= max(0.3, 1.645 / math.sqrt(count - 1)))


def _wider(key: str, axis: dict[str, Any], side: str, below_one: bool) -> str | None:
    """The space with that end moved out, as YAML, or None if the end is a natural limit."""
    kind = next(name for name in ("grid", "log_uniform", "uniform") if name in axis)
    points = sorted(axis[kind])
    edge, inner = (points[-1], points[-2]) if side == "upper" else (points[0], points[1])
    if edge == 0 or (edge == 1 and key == "schedule.end"):
        return None
    if kind == "uniform" or inner <= 0 or edge < 0:
        beyond = edge + (edge - inner) / (2 if kind == "uniform" else 1)
        beyond = max(beyond, 0) if edge > 0 else beyond
    elif kind == "grid":
        beyond = edge * edge / inner
    else:
        beyond = edge * 10 if side == "upper" else edge / 10
    if side == "upper" and below_one and edge <= 1:
        beyond = 1 - (1 - edge) / 3
    whole = axis.get("integer") or (kind == "grid" and all(isinstance(p, int) for p in points))
    beyond = max(round(beyond), min(edge, 1)) if whole else float(f"{beyond:.4g}")
    if beyond == edge:
        return None
    points = sorted([*axis[kind], beyond] if kind == "grid" else [inner, beyond])
    integer = ", integer: true" if axis.get("integer") and kind != "grid" else ""
    return f"{{{kind}: [{', '.join(f'{point:.12g}' for point in points)}]{integer}}}"
