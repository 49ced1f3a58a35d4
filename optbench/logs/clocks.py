"""The seconds of outside logs, whose clocks may start again when a run is resumed."""

from collections import defaultdict

import numpy as np
import pandas as pd

from optbench.common.phrases import some
from optbench.common.warnings import warn
from optbench.logs.logged_run import Array

_RESTARTS = "starts again in the middle of a run, as after a resume, so its parts are added up"
_NO_TOTAL = "keeps falling, so it is no running total and is left out"


def with_running_clocks(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """A resumed run's clock may start again from zero, which would make it look fast."""
    if "train_seconds" not in curves:
        return curves
    timed = curves.loc[np.isfinite(curves.train_seconds), ["run", "train_seconds"]]
    falling_runs = timed.run[timed.groupby("run").train_seconds.diff() < 0]
    seconds = curves.train_seconds.copy()
    noted: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for run, logged in timed[timed.run.isin(falling_runs)].groupby("run").train_seconds:
        clock = _running_clock(logged.to_numpy())
        if clock is None:
            noted[runs.workload[run], _NO_TOTAL][runs.optimizer[run]] = None
        elif (clock != logged).any():
            seconds[logged.index] = clock
            noted[runs.workload[run], _RESTARTS][runs.optimizer[run]] = None
    for (workload, note), labels in noted.items():
        if note == _NO_TOTAL:
            seconds[curves.run.isin(runs.index[runs.workload == workload])] = np.nan
        warn("assumed", f"{workload}: the clock of {some(list(labels))} {note}", workload)
    return curves.assign(train_seconds=seconds)


def _running_clock(seconds: Array) -> Array | None:
    """Add up the parts of a clock that restarts. None if it is no running total at all."""
    rises = np.diff(seconds)
    falls = rises < 0
    if falls.sum() > max(1, len(rises) / 4):
        return None
    if (rises > 0).any():
        usual_rise = np.median(rises[rises > 0])
    else:
        usual_rise = seconds[0]
    # A clock that was restored from a checkpoint also falls, but not to near zero.
    restarts = falls & (seconds[1:] < seconds[:-1] / 2 + usual_rise)
    carried_over = np.cumsum(np.where(restarts, seconds[:-1], 0))
    return seconds + np.append(0, carried_over)
