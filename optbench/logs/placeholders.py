"""NaN or zero where a script did not evaluate, which is neither divergence nor success."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optbench.common.warnings import warn
from optbench.logs import columns


def without_placeholders(curves: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The curves with NaN, which means not logged, in place of each placeholder."""
    for name in filter(columns.is_metric, curves):
        for mark, word in ((np.inf, "NaN"), (0.0, "0")):
            marked = curves[name] == mark
            if not marked.any() or (mark == 0 and not _is_never_zero(curves[name][~marked], name)):
                continue
            blank = _habitual(marked[curves[name].notna()], curves.run, runs)
            if columns.is_held_out(name):
                for workload in runs.workload[curves.run[blank].unique()].unique():
                    message = f"`{name}` is {word} between its values, so that means not evaluated"
                    warn("assumed", f"{workload}: {message}", workload)
            curves = curves.assign(**{name: curves[name].mask(blank)})
            has_a_value = curves.drop(columns=["run", "step"]).notna().any(axis=1)
            curves = curves[~blank | has_a_value]
    return curves


def _habitual(marked: pd.Series, owners: pd.Series, runs: pd.DataFrame) -> pd.Series:
    """The placeholders. They are a script's habit, so most runs of an optimizer must have them."""
    blank = pd.Series(False, owners.index)
    marked = marked[marked.groupby(owners).transform("any")]
    for _, own in marked.groupby(owners):
        blank.loc[own.index[_placeholders(own.to_numpy())]] = True
    having = blank.groupby(owners).any()
    share = having.groupby([runs.workload, runs.optimizer]).transform("mean")
    return blank & (owners.map(share) > 0.5)


def _is_never_zero(others: pd.Series, name: str) -> bool:
    """A small loss may have been rounded to zero."""
    return columns.is_whole_loss(name) and others.min() > 0.005


def _placeholders(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A run that diverged does not keep recovering. Marks after its last value may be either."""
    values = np.flatnonzero(~marked)
    gaps = np.diff(values, prepend=-1) - 1
    if len(values) < 2 or (gaps[1:] > 0).mean() < 0.5:
        return np.zeros_like(marked)
    overdue = np.arange(len(marked)) > values[-1] + gaps.max()
    return marked & ~overdue
