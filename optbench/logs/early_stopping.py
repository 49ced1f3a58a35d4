"""Early stopping in other tools' logs. A run that it ended is whole, however short."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from optbench.common.metrics import guess_goal, sign_of
from optbench.logs import columns
from optbench.logs.columns import column_name
from optbench.logs.logged_run import Array, LoggedRun

_PATIENCE = re.compile(
    r"(.*\.)?((es|stop|stopping)_)?patience|.*early_?stop.*(patience|rounds|epochs)"
    r"|(.*\.)?early_?stop(ping)?"
)
# A schedule that lowers the rate on a plateau has a patience too.
_SCHEDULE = re.compile(r"sched|plateau|reduce|(?<![a-z])lr(?![a-z])")


def note_early_stopping(run: LoggedRun) -> None:
    """Say whether the run's settings give it a patience, and whether its curves used that up."""
    if "stopped_epoch" in run.curves:  # as MLflow logs the callbacks of Keras and Lightning
        run.has_patience = True
        run.out_of_patience = bool(run.curves["stopped_epoch"].values[-1] > 0)
    for name, value in run.settings.items():
        if not _PATIENCE.fullmatch(name) or _SCHEDULE.search(name):
            continue
        if value.isdecimal() and int(value) > 0:
            run.has_patience = True
            if run.finished is None and _used_up(run, name, int(value)):
                run.out_of_patience = True
    if run.out_of_patience and run.finished is None:
        run.finished = True


def _used_up(run: LoggedRun, setting: str, patience: int) -> bool:
    prefix = setting.removesuffix("patience")
    monitor = column_name(run.settings.get(f"{prefix}monitor", ""))
    if monitor in run.curves:
        watched = [monitor]
    else:
        watched = _watched(run.curves)
    try:
        least = abs(float(run.settings.get(f"{prefix}min_delta", 0)))
    except ValueError:
        least = 0.0
    for name in watched:
        losses = sign_of(guess_goal(name) or "min") * run.curves[name].values
        # Some tools stop when the patience is reached, and others when it is exceeded.
        if _waits(losses, least)[-1] in (patience, patience + 1):
            return True
    return False


def _watched(names: Iterable[str]) -> list[str]:
    return [name for name in names if guess_goal(name) and not columns.is_training(name)]


def _waits(losses: Array, least: float = 0.0) -> list[int]:
    """At each evaluation, how many have passed since one improved on the best by over `least`."""
    best = np.inf
    wait = 0
    waits = []
    for loss in losses:
        if loss < best - least:
            best = loss
            wait = 0
        else:
            wait += 1
        waits.append(wait)
    return waits


def patience_shown_by_curves(curves: pd.DataFrame, short: pd.Index) -> int | None:
    """The patience that explains all of the `short` runs, in logs that record no settings.

    Each of them must end equally long after its best evaluation, and no run may have waited that
    long and gone on. Crashes are not so regular.
    """
    if len(short) < 2:
        return None
    for name in filter(columns.is_held_out, _watched(curves.columns)):
        losses = sign_of(guess_goal(name) or "min") * curves[name].dropna()
        waits = {run: _waits(own.to_numpy()) for run, own in losses.groupby(curves.run)}
        last = {waits.get(run, [0])[-1] for run in short}
        if len(last) > 1 or min(last) < 2:
            continue
        patience = last.pop()
        if not any(patience in own[:-1] for own in waits.values()):
            return patience
    return None
