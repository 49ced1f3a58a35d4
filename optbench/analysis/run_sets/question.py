"""Which metric, goal, baseline and target apply to a workload.

An option outranks the targets file, which outranks the recipe.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.run_sets.targets import Target
from optbench.common.errors import InputError, suggest
from optbench.common.metrics import goal_of, goal_of_own, guess_goal
from optbench.common.phrases import some
from optbench.common.warnings import warn
from optbench.logs import columns
from optbench.logs.columns import column_name


class MissingMetricError(InputError):
    """The workload did not measure what was asked for."""


@dataclass(frozen=True)
class Request:
    """What the user has said: a command's options, and the content of the targets file."""

    metric: str | None = None
    goal: str | None = None
    baseline: str | None = None
    target: float | None = None
    targets: dict[str, Target] = field(default_factory=dict)
    rename: dict[str, str] = field(default_factory=dict)
    pattern: str | None = None
    earliest: bool = False  # which of two logged runs with one label and seed counts

    def target_name(self, run_set: RunSet) -> str | None:
        """The name under which the targets file lists a workload."""
        return next((n for n in (run_set.name, *run_set.aliases) if n in self.targets), None)

    def question(self, run_set: RunSet, joining: Collection[str] = ()) -> Question:
        """Fill in whatever the options leave open. `joining` are labels that it is yet to get."""
        design = run_set.design
        listed = self.targets.get(self.target_name(run_set) or "")
        listed_column = None
        if listed:
            listed_column = _listed_column(run_set, self._column(run_set, listed.metric))
        if self.metric:
            column = self._column(run_set, self.metric)
        elif listed_column:
            column = listed_column
        elif design:
            column = design.metric
        else:
            column = _default(run_set)
        is_recipes_metric = design is not None and design.metric == column
        if not is_recipes_metric:
            _check_measured(run_set, column)

        # A goal and a target belong to their metric, and a target to its goal.
        stated_goal = None
        stated_target = None
        if listed and listed_column == column:
            stated_goal = listed.goal
            stated_target = listed.value
        elif design and is_recipes_metric:
            stated_goal = design.goal
            stated_target = design.target
        goal = self.goal or stated_goal or _goal_by_name(column, run_set)
        target = self.target
        if target is None and goal == stated_goal:
            target = stated_target
        baseline = self._baseline(run_set, joining)
        return Question(column, goal or "min", baseline, target, goal_assumed=goal is None)

    def _baseline(self, run_set: RunSet, joining: Collection[str]) -> str:
        if self.baseline in (*run_set.optimizers, *joining):
            return str(self.baseline)
        if run_set.design:
            own = str(run_set.design.baseline)
        elif "baseline" in run_set.optimizers:
            own = "baseline"
        else:
            own = next(iter(run_set.optimizers))
        if self.baseline is not None:
            message = f"{run_set.name} has no `{self.baseline}`; its baseline is `{own}`"
            warn("assumed", message, run_set.name)
        return own

    def _column(self, run_set: RunSet, metric: str) -> str:
        """The column that holds a metric, as a user or a targets file names it."""
        if metric in run_set.curves or run_set.design:
            return metric
        return self.rename.get(column_name(metric), column_name(metric))


def _listed_column(run_set: RunSet, column: str) -> str:
    for candidate in (column, "value", f"val_{column}"):
        if run_set.measures(candidate) or candidate in run_set.unreadable:
            return candidate
    return column


def _never_finite(run_set: RunSet, column: str) -> bool:
    """Keras writes NaN in the `val_` columns of a run that has no validation data."""
    return run_set.measures(column) and not np.isfinite(run_set.curves[column]).any()


def _measured(run_set: RunSet) -> list[str]:
    """The metrics to choose from. Rates and empty columns count only if there is nothing else."""
    names = [name for name in run_set.curves if columns.is_metric(name) and run_set.measures(name)]
    names = [name for name in names if not columns.is_housekeeping(name)] or names
    return [name for name in names if not _never_finite(run_set, name)] or names


def _default(run_set: RunSet) -> str:
    """The metric on which logs are compared if nothing names one."""
    measured = _measured(run_set)
    name = _likeliest(run_set, measured)
    losses = filter(columns.is_whole_loss, run_set.curves)
    empty = [loss for loss in losses if _never_finite(run_set, loss)]
    best = min([name, *empty], key=columns.rank)
    if best != name:
        message = f"{run_set.name}: `{best}` never has a value, so `{name}` is compared"
        warn("assumed", message, run_set.name)
    others = [other for other in measured if other != name and guess_goal(other)]
    if others and columns.is_whole_loss(name) and not columns.is_held_out(name):
        message = f"{run_set.name}: comparing `{name}`, which is likely the training loss"
        warn("assumed", f"{message}; `--metric` can choose {some(others)}", run_set.name)
    return name


def _likeliest(run_set: RunSet, measured: list[str]) -> str:
    """The validation loss under any name, else the test loss, else what is left alone."""
    names = [*measured, *run_set.unreadable]
    for name in ("val_loss", "value", "val_value"):
        if name in names:
            return name
    held_out = [name for name in names if columns.is_held_out(name)]
    # Lightning adds `_step` and `_epoch` to a metric that it logs both ways.
    candidates = [name for name in held_out or names if not name.endswith("_step")]
    losses = list(filter(columns.is_whole_loss, candidates))
    best_rank = min(map(columns.rank, losses), default=0)
    best = [loss for loss in losses if columns.rank(loss) == best_rank]
    if len(best) == 1:
        return best[0]
    # With another loss that failed to parse, the only readable one may not be the one meant.
    broken = [name for name in run_set.unreadable if guess_goal(name)]
    if broken:
        raise run_set.unreadable[broken[0]]
    for few in (measured, [name for name in measured if name in held_out]):
        if len(few) == 1:
            return few[0]
    if measured:
        raise InputError(
            f"has no one validation loss, and could be compared on {', '.join(measured)}",
            "choose one with `--metric NAME`",
            run_set.origin,
        )
    if run_set.unreadable:
        raise next(iter(run_set.unreadable.values()))
    raise InputError(
        f"has no metric for {run_set.name}; the columns of numbers are "
        f"{', '.join(name for name in run_set.curves.columns if name != 'run')}",
        "add a column such as `val_loss`, or `--rename THEIRS=value`",
        run_set.origin,
    )


def _check_measured(run_set: RunSet, column: str) -> None:
    if column in run_set.unreadable:
        raise run_set.unreadable[column]
    measured = _measured(run_set)
    if not run_set.design and column not in measured and _never_finite(run_set, column):
        raise MissingMetricError(
            f"`{column}` never has a value in {run_set.name}",
            suggest(column, measured),
            run_set.origin,
        )
    if column == "run" or not run_set.measures(column):
        hint = "wait for a run to end"
        if measured:
            hint = suggest(column, measured)
        raise MissingMetricError(
            f"{run_set.name} has no `{column}`; it measured {', '.join(measured) or 'nothing'}",
            hint,
            run_set.origin,
        )


def _goal_by_name(column: str, run_set: RunSet) -> str | None:
    own = {}
    if run_set.design:
        own = run_set.design.settings.get("metrics", {})
    name = column.partition("_")[2]
    goal: str | None
    if name in own:
        judged = run_set.design and run_set.design.metric.partition("_")[2] == name
        if judged:
            goal = run_set.selection[1]
        else:
            goal = own[name].get("goal") or goal_of_own(name)
    else:
        goal = guess_goal(column) or goal_of(column)
    if goal is None:
        message = (
            f"{run_set.name}: nothing says whether `{column}` should be high or low; add "
            "`--goal max` or `--goal min`"
        )
        warn("assumed_goal", message, run_set.name)
    return goal
