"""Which metric, goal, baseline and target apply to a workload.

An option outranks the targets file, which outranks the recipe.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from optbench.cautions import caution
from optbench.errors import InputError, suggest
from optbench.metrics import goal_of, goal_of_own, guess_goal
from optbench.sources.delimited import column_name
from optbench.sources.run_set import Question, RunSet
from optbench.sources.targets import Target

_NOT_METRICS = {
    *("run", "step", "eval", "epoch", "examples", "tokens", "repeat", "batch_size", "parameters"),
    *("train_seconds", "wall_seconds", "time", "time_s", "index", "unnamed:_0"),
    *("learning_rate", "lr", "grad_norm", "unclipped_share", "loss_scale", "skipped_steps"),
}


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

    def target_name(self, run_set: RunSet) -> str | None:
        """The name under which the targets file lists a workload."""
        return next((n for n in (run_set.name, *run_set.aliases) if n in self.targets), None)

    def question(self, run_set: RunSet, joining: Collection[str] = ()) -> Question:
        """Fill in whatever the options leave open. `joining` are labels that it is yet to get."""
        design, listed = run_set.design, self.targets.get(self.target_name(run_set) or "")
        listed_column = listed and _listed_column(run_set, self._column(run_set, listed.metric))
        column = self._column(run_set, self.metric) if self.metric else listed_column
        column = column or (design.metric if design else _default(run_set))
        # A goal and a target belong to their metric, and a target to its goal.
        stated: list[tuple[str, float | None]] = []
        if listed and listed_column == column:
            stated.append((listed.goal, listed.value))
        if design and design.metric == column:
            stated.append((design.goal, design.target))
        else:
            _check_measured(run_set, column)
        goal = self.goal or (stated[0][0] if stated else _goal_by_name(column, run_set))
        target, baseline, labels = self.target, self.baseline, run_set.optimizers
        if target is None and stated and stated[0][0] == goal:
            target = stated[0][1]
        if baseline not in (*labels, *joining):
            first = "baseline" if "baseline" in labels else next(iter(labels))
            own = design.baseline if design else first
            if baseline is not None:
                message = f"{run_set.name} has no `{baseline}`; its baseline is `{own}`"
                caution("assumed", message, run_set.name)
            baseline = own
        return Question(column, goal, str(baseline), target)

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


def _measured(run_set: RunSet) -> list[str]:
    return [
        name
        for name in run_set.curves.columns
        if name not in _NOT_METRICS and run_set.measures(name)
    ]


def _default(run_set: RunSet) -> str:
    measured = _measured(run_set)
    for name in ("val_loss", "value"):
        if name in measured or name in run_set.unreadable:
            return name
    # With another loss that failed to parse, the only readable one may not be the one meant.
    broken = [name for name in run_set.unreadable if guess_goal(name)]
    if broken:
        raise run_set.unreadable[broken[0]]
    if len(measured) == 1:
        return measured[0]
    if measured:
        raise InputError(
            f"has no `val_loss` or `value`, and could be compared on {', '.join(measured)}",
            "choose one with `--metric NAME`",
            run_set.origin,
        )
    raise next(iter(run_set.unreadable.values()), None) or InputError(
        f"has no metric for {run_set.name}; the columns of numbers are "
        f"{', '.join(name for name in run_set.curves.columns if name != 'run')}",
        "add a column such as `val_loss`, or `--rename THEIRS=value`",
        run_set.origin,
    )


def _check_measured(run_set: RunSet, column: str) -> None:
    if column in run_set.unreadable:
        raise run_set.unreadable[column]
    if column == "run" or not run_set.measures(column):
        measured = _measured(run_set)
        raise MissingMetricError(
            f"{run_set.name} has no `{column}`; it measured {', '.join(measured) or 'nothing'}",
            suggest(column, measured) if measured else "wait for a run to end",
            run_set.origin,
        )


def _goal_by_name(column: str, run_set: RunSet) -> str:
    own = run_set.design.settings.get("metrics", {}) if run_set.design else {}
    if (name := column.partition("_")[2]) in own:
        judged = run_set.design and run_set.design.metric.partition("_")[2] == name
        goal = run_set.selection[1] if judged else own[name].get("goal") or goal_of_own(name)
    else:
        goal = goal_of(column) or guess_goal(column)
    if goal is None:
        message = (
            f"{run_set.name}: taking a lower `{column}` to be better; add `--goal min` or "
            "`--goal max` to say which"
        )
        caution("assumed_goal", message, run_set.name)
    return goal or "min"
