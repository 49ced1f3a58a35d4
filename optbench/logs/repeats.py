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
    ordered = sorted(found, key=lambda x: natural(x.name))
    alike = grouped(ordered, lambda x: (x.workload, x.label, x.seed, x.trial))
    return [x for group in alike for x in _distinct(_resumed(_without_copies(group)), earliest)]


def _without_copies(group: list[LabelledRun]) -> list[LabelledRun]:
    """Two loggers may put one run into two folders, and a copy is no further sample."""
    kept: dict[object, LabelledRun] = {}
    for item in group:
        losses = sorted(filter(columns.is_whole_loss, item.run.curves), key=columns.rank)
        if losses:
            values = item.run.curves[losses[0]].values
        else:
            values = np.empty(0)
        # Event files keep single precision. A few rounded values could agree by chance.
        with np.errstate(over="ignore"):
            telling = len(np.unique(values)) > 2
            first = kept.setdefault(values.astype("float32").tobytes() if telling else item, item)
        poses_as_a_repeat = item.seed is None and item.run.tool == first.run.tool
        if first is not item and poses_as_a_repeat and _is_sure(np.unique(values)):
            kept[item] = item  # the verdict must hear of it, and will count it once
        elif first is not item:
            message = f"{item.name} has the same losses as {first.name}, so it counts once"
            warn("left_out", message, item.workload or None)
    return list(kept.values())


def _is_sure(distinct: np.ndarray) -> bool:
    return len(distinct) >= TELLING_VALUES or significant_digits(distinct) >= TELLING_DIGITS


def _resumed(group: list[LabelledRun]) -> list[LabelledRun]:
    """Append each run that starts late to the one before it that had got that far."""
    spans = {item: item.run.span for item in group}
    start, whole = min(first for first, _ in spans.values()), list[LabelledRun]()
    for item in group:
        first, last = spans[item]
        spacing = max(np.diff(x.steps).max(initial=1) for x in item.run.curves.values())
        reached = [x for x in whole if spans[x][0] < first <= spans[x][1] + max(spacing, start + 1)]
        # Without a seed, only a run that stopped short can be told to be the same one.
        reached = [x for x in reached if spans[x][1] < last] or (reached if item.seed else [])
        if first == start or not reached:
            whole.append(item)
            continue
        earlier = reached[-1]
        for name, curve in item.run.curves.items():
            before = earlier.run.curves.get(name)
            if before:
                earlier.run.curves[name] = before.then(curve)
            else:
                earlier.run.curves[name] = curve
        spans[earlier], earlier.run.finished = (spans[earlier][0], last), item.run.finished
        earlier.run.status = item.run.status
        earlier.run.out_of_patience = item.run.out_of_patience
        if not item.seed:
            warn("assumed", f"Taking {item.name}, which starts late, to resume {earlier.name}")
        earlier.name += f" + {item.name}"
    return whole


def _distinct(group: list[LabelledRun], earliest: bool) -> list[LabelledRun]:
    """Runs with one label and one seed are no independent samples, so only one may count."""
    if len(group) == 1 or group[0].seed is None:
        return group
    end = max(x.run.span[1] for x in group)
    longest = [x for x in group if x.run.span[1] == end]
    longest = [x for x in longest if x.run.status is None] or longest
    kept = longest[0 if earliest else -1]
    for item in group:
        if item is not kept and _diverged_unlike(item.run, kept.run):
            warn(
                "left_out",
                f"{some([x.name for x in group])} are each {item.label} with seed {item.seed}, "
                f"and {item.name} counts, because it diverged; remove it if the optimizer was not "
                "the cause",
                item.workload or None,
            )
            return [item]
    warn(
        "repeated_seed" if len(longest) > 1 else "left_out",
        f"{some([x.name for x in group])} are each {kept.label} with seed {kept.seed}, and only "
        f"{kept.name}, the {'last' if len(longest) > 1 else 'longest'}, counts",
        kept.workload or None,
    )
    return [kept]


def _diverged_unlike(run: LoggedRun, other: LoggedRun) -> bool:
    """Whether a loss of `run` ends as NaN, or blows up, where that of `other` is sound."""
    for name in filter(columns.is_whole_loss, run.curves.keys() & other.curves.keys()):
        if resumes.diverges_unlike(run.curves[name].values, other.curves[name].values):
            return True
    return False
