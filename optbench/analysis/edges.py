"""Ranges and grids toward one end of which results still improve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.tuning import Search, is_numeric
from optbench.store.description import is_factor


@dataclass(frozen=True)
class Edge:
    """A range or a grid whose results still improve toward one end."""

    key: str
    side: str
    best: float
    longer_grid: str | None  # for a grid, the one with a value more, as YAML


def edges(search: Search, noise: float) -> list[Edge]:
    """The ends toward which results improve by more than `noise`, the spread between seeds."""
    if not np.isfinite(search.losses).any():
        return []
    found = []
    for key, axis in search.space.items():
        is_grid = "grid" in axis
        if search.adaptive and not is_grid:  # it walks out of a range
            continue
        values = search.settings[key]
        if not is_numeric(values) or values.isna().any():
            continue
        for side in ("lower", "upper"):
            longer_grid = None
            if is_grid:
                if _grid_improves(search, key, side, noise):
                    below_one = is_factor(key, search.averaging_factors)
                    longer_grid = _longer_grid(key, axis["grid"], side, below_one)
                is_improving = longer_grid is not None
            else:
                is_improving = _range_improves(search, key, side, noise)
            if is_improving:
                best = float(values.iloc[search.losses.argmin()])
                found.append(Edge(key, side, best, longer_grid))
    return found


def _grid_improves(search: Search, key: str, side: str, noise: float) -> bool:
    """Whether the value at that end of a grid is the best, and by more than the noise."""
    best_losses = search.losses.groupby(search.settings[key]).min().to_numpy()
    if side == "lower":
        best_losses = best_losses[::-1]
    # One of two values is always at an edge. Except for the rate, two values are a choice.
    fewest_values = 3
    if key.endswith("learning_rate"):
        fewest_values = 2
    if len(best_losses) < fewest_values:
        return False
    at_end = best_losses[-1]
    return bool(at_end < best_losses[:-1].min() and best_losses[-3:].max() - at_end > noise)


def _range_improves(search: Search, key: str, side: str, noise: float) -> bool:
    """Whether the best trial is near that end of a range, and the losses fall toward it."""
    axis = search.space[key]
    low, high = axis.get("log_uniform") or axis["uniform"]
    position = _position(search.settings[key], axis)
    end = high
    if side == "lower":
        position = 1 - position
        end = low
    losses = search.losses
    trials = len(losses)
    if _is_limit(key, end) or trials < 3 or position.nunique() < 2:
        return False

    best = losses.index[int(losses.argmin())]
    best_position = position[best]
    further_in = losses[position < best_position]
    further_out = int((position > best_position).sum())
    if further_in.empty or best_position < 2 / 3 or losses.nunique() < 2:
        return False
    trend = -position.rank().corr(losses.rank())
    # Rates that are far too low gain less than seeds vary, but gain without exception.
    if key == "learning_rate" and losses.nunique() > 4 and trend > 0.95:
        noise = 0
    if float(np.median(further_in)) - losses[best] <= noise:
        return False

    if len(search.space) == 1:
        # With one axis the trials are the curve itself: it must fall over the last three. A long
        # search lands so densely that noise picks among the outermost few.
        last = losses.groupby(position).min().to_numpy()[-3:]
        is_falling = further_out == 0 and last[0] >= last[1] and last[0] - last[-1] > noise
        return bool(is_falling or best_position >= 0.95)
    # Other axes add scatter, so ask for a trend that chance gives one time in twenty.
    is_near = best_position >= 0.75 and further_out <= trials // 8
    return bool(is_near and trend >= max(0.3, 1.645 / math.sqrt(trials - 1)))


def _position(values: pd.Series, axis: dict[str, Any]) -> pd.Series:
    """Where values lie in their range, from 0 to 1."""
    values = values.astype(float)
    if "log_uniform" in axis:
        low, high = np.log(np.array(axis["log_uniform"], float))
        values = np.log(values)
    else:
        low, high = np.array(axis["uniform"], float)
    return (values - low) / ((high - low) or 1)


def _is_limit(key: str, end: float) -> bool:
    """Whether a setting cannot go beyond this end."""
    return end == 0 or (end == 1 and key == "schedule.end")


def _longer_grid(key: str, grid: list[float], side: str, below_one: bool) -> str | None:
    """The grid with a value beyond that end, as YAML, or None if the end is a natural limit."""
    outermost_first = sorted(grid, reverse=side == "upper")
    edge, inner = outermost_first[:2]
    if _is_limit(key, edge):
        return None

    if side == "upper" and below_one and edge <= 1:
        beyond = 1 - (1 - edge) / 3
    elif inner > 0 and edge > 0:
        beyond = edge * edge / inner
    elif edge > 0:
        beyond = max(2 * edge - inner, 0)
    else:
        beyond = 2 * edge - inner

    if all(isinstance(point, int) for point in grid):
        beyond = max(round(beyond), min(edge, 1))
    else:
        beyond = float(f"{beyond:.4g}")
    if beyond == edge:
        return None
    points = ", ".join(f"{point:.12g}" for point in sorted([*grid, beyond]))
    return f"{{grid: [{points}]}}"
