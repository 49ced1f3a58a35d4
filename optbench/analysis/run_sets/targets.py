"""The targets file: each workload's metric, goal and target."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from optbench.common.errors import InputError, suggest
from optbench.logs.numerals import numbers
from optbench.logs.sheet import Sheet

REQUIRED = ("workload", "metric", "goal", "target")
_NONE = ("na", "n/a", "nan", "none", "null", "-")
_GOALS = {
    **dict.fromkeys(("min", "minimize", "minimise", "lower"), "min"),
    **dict.fromkeys(("max", "maximize", "maximise", "higher"), "max"),
}


@dataclass(frozen=True)
class Target:
    metric: str
    goal: str
    value: float
    variant_of: str | None = None


def parse_goal(goal: str, where: str) -> str:
    if goal.lower() not in _GOALS:
        raise InputError(f"the goal is `{goal}`", "write `min` or `max`", where)
    return _GOALS[goal.lower()]


def parse_targets(sheet: Sheet) -> dict[str, Target]:
    """Each workload's target."""
    table = pd.DataFrame({name: sheet.text(name) for name in REQUIRED[:3]})
    table["target"] = numbers(sheet, "target")
    if "variant_of" in sheet.cells:
        table["base"] = sheet.text("variant_of", blank_ok=True)
    else:
        table["base"] = ""
    is_named = table.base.isin(table.workload)
    table.loc[table.base.str.lower().isin(_NONE) & ~is_named, "base"] = ""
    bases = set(table.workload[table.base == ""])
    targets: dict[str, Target] = {}
    for line, workload, metric, goal, value, base in table.itertuples():
        where = sheet.where(line)
        if not np.isfinite(value):
            raise InputError(f"`{workload}` has no finite target", "write a number", where)
        if base and base not in bases:
            raise InputError(
                f"`variant_of` is `{base}`, which is not a base workload of this file",
                suggest(base, bases),
                where,
            )
        target = Target(metric, parse_goal(goal, where), float(value), base or None)
        if targets.setdefault(workload, target) != target:
            raise InputError(f"`{workload}` has two targets", "keep one row for it", where)
    return targets
