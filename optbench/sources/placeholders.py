"""NaN or zero where a script did not evaluate, which is neither divergence nor success."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optbench.cautions import caution
from optbench.sources import columns


def without_placeholders(curves: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    for name in filter(columns.is_metric, curves):
        for mark, word in ((np.inf, "NaN"), (0.0, "0")):
            if mark == 0 and not columns.is_whole_loss(name):
                continue
            if not (marked := curves[name] == mark).any():
                continue
            logged = curves[name].notna() & curves.run.isin(curves.run[marked])
            blank = pd.Series(False, curves.index)
            for _, own in marked[logged].groupby(curves.run[logged]):
                blank.loc[own.index[_placeholders(own.to_numpy())]] = True
            curves = curves.assign(**{name: curves[name].mask(blank)})
            for workload in runs.workload[curves.run[blank].unique()].unique():
                if columns.is_held_out(name):
                    message = f"`{name}` is {word} between its values, so that means not evaluated"
                    caution("assumed", f"{workload}: {message}", workload)
    return curves


def _placeholders(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A run that diverged does not keep recovering. Marks after its last value may be either."""
    values = np.flatnonzero(~marked)
    gaps = np.diff(values, prepend=-1) - 1
    if len(values) < 2 or (gaps[1:] > 0).mean() < 0.5:
        return np.zeros_like(marked)
    overdue = np.arange(len(marked)) > values[-1] + gaps.max()
    return marked & ~overdue
