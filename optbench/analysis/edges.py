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
    losses, found = search.losses, []
    if not np.isfinite(losses).any():
        return []
    for key, axis in search.space.items():
        values = search.settings[key]
        if not is_numeric(values) or values.isna().any():
            continue
        for side in ("lower", "upper"):
            if side == "upper":
                outward = values
            else:
                outward = -values
            longer = None
            if "grid" in axis:
                below_one = is_factor(key, search.averaging_factors)
                improving = _grid_improves(key, outward, losses, noise)
                improving = improving and bool(
                    longer := _longer(key, axis["grid"], side, below_one)
                )
            elif search.adaptive:  # it walks out of a range
                continue
            else:
                position = _position(values, axis)
                position = position if side == "upper" else 1 - position
                end = (axis.get("log_uniform") or axis["uniform"])[side == "upper"]
                # Rates that are far too low gain less than seeds vary, but gain without exception.
                trend = 0
                if losses.nunique() > 4:
                    trend = -position.rank().corr(losses.rank())
                if key == "learning_rate" and trend > 0.95:
                    least = 0
                else:
                    least = noise
                improving = not _is_limit(key, end) and _sample_improves(
                    position, losses, least, len(search.space)
                )
            if improving:
                found.append(Edge(key, side, float(values.iloc[losses.argmin()]), longer))
    return found


def _position(values: pd.Series, axis: dict[str, Any]) -> pd.Series:
    """Where values lie in their range, from 0 to 1."""
    if "log_uniform" in axis:
        scale = np.log
    else:
        scale = np.positive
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


def _is_limit(key: str, end: float) -> bool:
    return end == 0 or (end == 1 and key == "schedule.end")


def _longer(key: str, grid: list[float], side: str, below_one: bool) -> str | None:
    """The grid with a value beyond that end, as YAML, or None if the end is a natural limit."""
    points = sorted(grid)
    if side == "upper":
        edge, inner = (points[-1], points[-2])
    else:
        edge, inner = (points[0], points[1])
    if _is_limit(key, edge):
        return None
    if inner <= 0 or edge < 0:
        if edge > 0:
            beyond = max(2 * edge - inner, 0)
        else:
            beyond = 2 * edge - inner
    else:
        beyond = edge * edge / inner
    if side == "upper" and below_one and edge <= 1:
        beyond = 1 - (1 - edge) / 3
    whole = all(isinstance(point, int) for point in points)
    if whole:
        beyond = max(round(beyond), min(edge, 1))
    else:
        beyond = float(f"{beyond:.4g}")
    if beyond == edge:
        return None
    return f"{{grid: [{', '.join(f'{point:.12g}' for point in sorted([*points, beyond]))}]}}"
