"""Runs that stop before the length that their own settings plan."""

import re
from collections.abc import Sequence

import numpy as np

from optbench.common.grouping import grouped
from optbench.logs.logged_run import LabelledRun, LoggedRun

_SECTION = r"((train|trainer|training|config|args|cfg)\.)?"
_EPOCHS = re.compile(rf"{_SECTION}((max|num|n|num_train)_)?epochs")
_STEPS = re.compile(rf"{_SECTION}(max|total)_(steps|iters)")


def note_early_ends(found: Sequence[LabelledRun]) -> None:
    """Mark the optimizers whose runs all break off at one step, which looks like a short budget.

    Runs that end at different steps may have had a budget of time, and are judged by each other.
    """
    for group in grouped(found, lambda item: item.row):
        runs = [item.run for item in group]
        if all(map(_stops_short, runs)) and len({run.span[1] for run in runs}) == 1:
            for run in runs:
                run.finished = False


def _stops_short(run: LoggedRun) -> bool:
    if run.in_epochs:
        setting = _EPOCHS
    else:
        setting = _STEPS
    plans = []
    for name, value in run.settings.items():
        if setting.fullmatch(name) and value.isdecimal():
            plans.append(int(value))
    if run.finished is not None or not plans:
        return False
    steps = np.unique(np.concatenate([curve.steps for curve in run.curves.values()]))
    spacing = np.diff(steps, prepend=-1).max()
    return bool(steps[-1] + spacing < min(plans))
