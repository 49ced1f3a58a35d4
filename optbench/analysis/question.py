"""Which metric, goal, baseline and target apply to a workload.

An option outranks the targets file, which outranks the recipe.
"""

import logging
import re

from optbench.analysis.sources import Inputs
from optbench.analysis.workload import Question, Workload
from optbench.errors import InputError, suggest

_NOT_METRICS = {
    *("run", "step", "eval", "epoch", "examples", "tokens", "repeat", "batch_size"),
    *("train_seconds", "wall_seconds", "time", "time_s", "index", "unnamed:_0"),
    *("learning_rate", "lr", "grad_norm", "unclipped_share", "loss_scale", "skipped_steps"),
}
_LOWER = {
    "loss",
    "error",
    "err",
    "perplexity",
    "ppl",
    "wer",
    "cer",
    "mse",
    "rmse",
    "mae",
    "nll",
    "bpc",
}
_HIGHER = {"accuracy", "acc", "bleu", "ssim", "psnr", "precision", "recall", "f1", "auc", "reward"}

logger = logging.getLogger("optbench")


class MissingMetricError(InputError):
    """The workload did not measure what was asked for."""


def ask(
    inputs: Inputs,
    workload: Workload,
    metric: str | None = None,
    goal: str | None = None,
    baseline: str | None = None,
    target: float | None = None,
) -> Question:
    """Fill in whatever the options leave open."""
    entry = workload.entry
    listed = inputs.targets.get(inputs.target_name(workload) or "")
    listed_column = listed and _listed_column(inputs, workload, listed.metric)
    column = inputs.column(workload, metric) if metric else listed_column or _default(workload)
    if column != entry.get("metric"):
        _check_measured(workload, column)
    # A goal and a target belong to their metric, and a target to its goal.
    stated = [(listed.goal, listed.value)] if listed and listed_column == column else []
    stated += [(entry["goal"], entry["target"])] if entry.get("metric") == column else []
    goal = goal or (stated[0][0] if stated else _goal_by_name(column, workload))
    if target is None and stated and stated[0][0] == goal:
        target = stated[0][1]
    if baseline not in workload.labels:
        first = "baseline" if "baseline" in workload.optimizers else next(iter(workload.optimizers))
        own = entry.get("baseline") or first
        if baseline is not None:
            logger.warning("%s has no `%s`; its baseline is `%s`", workload.name, baseline, own)
        baseline = own
    return Question(column, goal, str(baseline), target)


def _listed_column(inputs: Inputs, workload: Workload, metric: str) -> str:
    column = inputs.column(workload, metric)
    for candidate in (column, "value", f"val_{column}"):
        if workload.measures(candidate) or candidate in workload.unreadable:
            return candidate
    return column


def _measured(workload: Workload) -> list[str]:
    return [
        name
        for name in workload.curves.columns
        if name not in _NOT_METRICS and workload.measures(name)
    ]


def _default(workload: Workload) -> str:
    if not workload.outside:
        return workload.entry["metric"]
    measured = _measured(workload)
    for name in ("val_loss", "value"):
        if name in measured or name in workload.unreadable:
            return name
    # With another loss that failed to parse, the only readable one may not be the one meant.
    broken = [name for name in workload.unreadable if _words(name) & (_LOWER | _HIGHER)]
    if broken:
        raise workload.unreadable[broken[0]]
    if len(measured) == 1:
        return measured[0]
    if measured:
        raise InputError(
            f"has no `val_loss` or `value`, and could be compared on {', '.join(measured)}",
            "choose one with `--metric NAME`",
            workload.origin,
        )
    raise next(iter(workload.unreadable.values()), None) or InputError(
        f"has no metric for {workload.name}; the columns of numbers are "
        f"{', '.join(name for name in workload.curves.columns if name != 'run')}",
        "add a column such as `val_loss`, or `--rename THEIRS=value`",
        workload.origin,
    )


def _check_measured(workload: Workload, column: str) -> None:
    if column in workload.unreadable:
        raise workload.unreadable[column]
    if column == "run" or not workload.measures(column):
        measured = _measured(workload)
        raise MissingMetricError(
            f"{workload.name} has no `{column}`; it measured {', '.join(measured) or 'nothing'}",
            suggest(column, measured) if measured else "wait for a run to end",
            workload.origin,
        )


def _words(column: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", column.lower()))


def _goal_by_name(column: str, workload: Workload) -> str:
    words = _words(column)
    if words & _HIGHER and not words & _LOWER:
        return "max"
    if not words & _LOWER:
        logger.warning(
            "%s: taking a lower `%s` to be better; add `--goal min` or `--goal max` to say which",
            workload.name,
            column,
        )
    return "min"
