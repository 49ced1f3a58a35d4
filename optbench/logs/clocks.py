"""The seconds of outside logs, whose clocks may start again when a run is resumed."""

import numpy as np
import pandas as pd

from optbench.common.phrases import some
from optbench.common.warnings import warn
from optbench.logs.logged_run import Array


def with_running_clocks(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """A resumed run's clock may start again from zero, which would make it look fast."""
    if "train_seconds" not in curves:
        return curves
    timed = curves.loc[np.isfinite(curves.train_seconds), ["run", "train_seconds"]]
    timed = timed[timed.run.isin(timed.run[timed.groupby("run").train_seconds.diff() < 0])]
    seconds = curves.train_seconds.copy()
    notes: dict[tuple[str, bool], dict[str, None]] = {}
    for run, own in timed.groupby("run").train_seconds:
        clock = _running_clock(own.to_numpy())
        if clock is None or (clock != own).any():
            if clock is None:
                seconds[own.index] = np.nan
            else:
                seconds[own.index] = clock
            notes.setdefault((runs.workload[run], clock is None), {})[runs.optimizer[run]] = None
    for (workload, dropped), labels in notes.items():
        what = "starts again in the middle of a run, as after a resume, so its parts are added up"
        if dropped:
            what = "keeps falling, so it is no running total and is left out"
            seconds[curves.run.isin(runs.index[runs.workload == workload])] = np.nan
        warn("assumed", f"{workload}: the clock of {some(list(labels))} {what}", workload)
    return curves.assign(train_seconds=seconds)


def _running_clock(seconds: Array) -> Array | None:
    """Add up the parts of a clock that restarts. None if it is no running total at all."""
    rises = np.diff(seconds)
    if (falls := rises < 0).sum() > max(1, len(rises) / 4):
        return None
    if (rises > 0).any():
        usual = np.median(rises[rises > 0])
    else:
        usual = seconds[0]
    # A clock that was restored from a checkpoint also falls, but not to near zero.
    restarts = falls & (seconds[1:] < seconds[:-1] / 2 + usual)
    return seconds + np.append(0, np.cumsum(np.where(restarts, seconds[:-1], 0)))
