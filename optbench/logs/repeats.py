"""Logs of one optimizer that are no samples of their own: copies, resumed parts and reruns."""

import numpy as np

from optbench.common.grouping import grouped
from optbench.common.phrases import natural, some
from optbench.common.warnings import warn
from optbench.logs import columns, resumes
from optbench.logs.likeness import TELLING_DIGITS, TELLING_VALUES, significant_digits
from optbench.logs.logged_run import LabelledRun, LoggedRun


def independent(found: list[LabelledRun], earliest: bool) -> list[LabelledRun]:
    """`earliest` takes the first of two whole runs with one label and seed, and not the last."""
    ordered = sorted(found, key=lambda item: natural(item.name))
    kept = []
    for group in grouped(ordered, lambda item: item.identity):
        whole_runs = _with_resumes_joined(_without_copies(group))
        kept += _one_per_seed(whole_runs, earliest)
    return kept


def _without_copies(group: list[LabelledRun]) -> list[LabelledRun]:
    """Two loggers may put one run into two folders, and a copy is no further sample."""
    kept = []
    first_with: dict[bytes, LabelledRun] = {}
    for item in group:
        losses = _main_losses(item.run)
        distinct = np.unique(losses)
        first = item
        if len(distinct) > 2:  # a few rounded values could agree by chance
            with np.errstate(over="ignore"):  # event files keep single precision
                first = first_with.setdefault(losses.astype("float32").tobytes(), item)
        poses_as_a_repeat = item.seed is None and item.run.tool == first.run.tool
        # The verdict must hear of a copy that poses as a repeat, and will count it once.
        if first is item or (poses_as_a_repeat and _is_sure(distinct)):
            kept.append(item)
        else:
            message = f"{item.name} has the same losses as {first.name}, so it counts once"
            warn("left_out", message, item.workload or None)
    return kept


def _main_losses(run: LoggedRun) -> np.ndarray:
    """The values of its validation loss, or else of another loss."""
    names = list(filter(columns.is_whole_loss, run.curves))
    if not names:
        return np.empty(0)
    return run.curves[min(names, key=columns.rank)].values


def _is_sure(distinct: np.ndarray) -> bool:
    return len(distinct) >= TELLING_VALUES or significant_digits(distinct) >= TELLING_DIGITS


def _with_resumes_joined(group: list[LabelledRun]) -> list[LabelledRun]:
    """Append each run that starts late to the one before it that had got that far."""
    starts = {}
    ends = {}
    for item in group:
        starts[item], ends[item] = item.run.span
    usual_start = min(starts.values())
    whole: list[LabelledRun] = []
    for item in group:
        spacing = max(np.diff(curve.steps).max(initial=1) for curve in item.run.curves.values())
        gap = max(spacing, usual_start + 1)
        reached = [other for other in whole if starts[other] < starts[item] <= ends[other] + gap]
        candidates = [other for other in reached if ends[other] < ends[item]]
        # Without a seed, only a run that stopped short can be told to be the same one.
        if item.seed and not candidates:
            candidates = reached
        if candidates:
            _append(candidates[-1], item)
            ends[candidates[-1]] = ends[item]
        else:
            whole.append(item)
    return whole


def _append(earlier: LabelledRun, later: LabelledRun) -> None:
    for name, curve in later.run.curves.items():
        if name in earlier.run.curves:
            curve = earlier.run.curves[name].then(curve)
        earlier.run.curves[name] = curve
    earlier.run.exit_code = later.run.exit_code
    earlier.run.finished = later.run.finished
    earlier.run.status = later.run.status
    earlier.run.out_of_patience = later.run.out_of_patience
    if not later.seed:
        warn("assumed", f"Taking {later.name}, which starts late, to resume {earlier.name}")
    earlier.name += f" + {later.name}"


def _one_per_seed(group: list[LabelledRun], earliest: bool) -> list[LabelledRun]:
    """Runs with one label and one seed are no independent samples, so only one may count."""
    if len(group) == 1 or group[0].seed is None:
        return group
    end = max(item.run.span[1] for item in group)
    longest = [item for item in group if item.run.span[1] == end]
    longest = [item for item in longest if item.run.status is None] or longest
    kept = longest[0] if earliest else longest[-1]
    workload = kept.workload or None
    alike = f"{some([item.name for item in group])} are each {kept.label} with seed {kept.seed}"
    for item in group:
        if item is not kept and _diverged_unlike(item.run, kept.run):
            message = (
                f"{alike}, and {item.name} counts, because it diverged; remove it if the "
                "optimizer was not the cause"
            )
            warn("left_out", message, workload)
            return [item]
    if len(longest) > 1:
        warn("repeated_seed", f"{alike}, and only {kept.name}, the last, counts", workload)
    else:
        warn("left_out", f"{alike}, and only {kept.name}, the longest, counts", workload)
    return [kept]


def _diverged_unlike(run: LoggedRun, other: LoggedRun) -> bool:
    """Whether a loss of `run` ends as NaN, or blows up, where that of `other` is sound."""
    for name in filter(columns.is_whole_loss, run.curves.keys() & other.curves.keys()):
        if resumes.diverges_unlike(run.curves[name].values, other.curves[name].values):
            return True
    return False
