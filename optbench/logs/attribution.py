"""The label and seed of a run that left no result. It never changes those of the others."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from optbench.common.errors import InputError
from optbench.common.grouping import grouped
from optbench.common.phrases import some
from optbench.common.warnings import warn
from optbench.logs import grouping, names
from optbench.logs.formats.interface import LoggedRun
from optbench.logs.grouping import Placed
from optbench.logs.paths import Pattern


def attributed(
    lost: Sequence[LoggedRun],
    found: Sequence[Placed],
    pattern: Pattern | None,
    rename: Mapping[str, str],
) -> list[Placed]:
    """The `lost` runs, but for false starts: a seed that has another log counts by that one."""
    if not lost:
        return []
    root = Path(os.path.commonpath([x.run.place.parent for x in found] + [x.place for x in lost]))
    taken = {(x.workload, x.label, x.seed, x.trial) for x in found}
    kept, unknown, repeated = [], [], []
    for run in lost:
        grouping.rename_settings(run, rename)
        name = grouping.short_name(run.place.relative_to(root).as_posix())
        item = _placed(run, name, found, pattern)
        if item is None:
            unknown.append(name)
        elif item.seed and (item.workload, item.label, item.seed, item.trial) in taken:
            repeated.append(name)
        else:
            taken.add((item.workload, item.label, item.seed, item.trial))
            kept.append(item)
    for group in grouped(kept, lambda x: (x.workload, x.label)):
        message = (
            f"No result can be read from {some([x.name for x in group])}, which counts against "
            f"{group[0].label}; train it again, or remove it if it is no run"
        )
        warn("unfinished", message, group[0].workload or None)
    if repeated:
        message = "no result can be read from it, and its seed has another log"
        warn("left_out", f"Left out {some(repeated)}: {message}")
    if unknown:
        message = "no result can be read from it, and nothing says to which row it belongs"
        warn("left_out", f"Left out {some(unknown)}: {message}")
    return kept


def _placed(
    run: LoggedRun, name: str, found: Sequence[Placed], pattern: Pattern | None
) -> Placed | None:
    try:
        keys = run.keys | grouping.by_pattern(pattern, run)
    except InputError:
        return None
    seed = keys.get("seed") or names.seed_in(name) or grouping.stated(run, "seed")
    peers = [x for x in found if keys.get("workload", x.workload) == x.workload]
    peers = [x for x in peers if not grouping.other_problem(run, x.run)]
    if "optimizer" in keys:
        twins = _nearest(run, [x for x in peers if x.label == keys["optimizer"]])
    else:
        twins = _twins(run, peers)
    workloads = {x.workload for x in twins or peers}
    labels = {x.label for x in twins} or {keys.get("optimizer") or _new_label(run, name, peers)}
    if len(workloads) != 1 or len(labels) != 1 or "" in labels:
        return None
    seed, trial = grouping.seed_number(seed), keys.get("trial", "")
    return Placed(run, name, workloads.pop(), labels.pop(), seed, trial, "optimizer" in keys)


def _twins(run: LoggedRun, peers: list[Placed]) -> list[Placed]:
    """The runs of which it may be another seed."""
    optimizer = grouping.stated(run, "optimizer")
    alike = [x for x in peers if not grouping.other_hyperparameters(run, x.run)]
    if optimizer:
        alike = [x for x in alike if grouping.stated(x.run, "optimizer") in (optimizer, None)]
    gist = names.gist(run.place.as_posix())
    twins = [x for x in alike if names.gist(x.run.place.as_posix()) == gist]
    if not twins and names.seed_in(run.place.name):  # the others' logs may lie deeper
        twins = [x for x in alike if names.gist(_seed_folder(x.run.place).as_posix()) == gist]
    if not twins and optimizer:
        twins = _nearest(run, [x for x in alike if grouping.stated(x.run, "optimizer")])
    if not twins and not run.settings:  # a file's name may hold more than the run's
        gist = names.gist(run.file.as_posix())
        others = [x for x in alike if x.run.file != run.file]
        twins = [x for x in others if names.gist(os.path.abspath(x.run.file)) == gist]
    return twins


def _seed_folder(place: Path) -> Path:
    return next((folder for folder in place.parents if names.seed_in(folder.name)), place)


def _nearest(run: LoggedRun, items: list[Placed]) -> list[Placed]:
    """Those whose paths have the most folders in common with its own."""
    shared = {x: len(set(run.place.parts) & set(x.run.place.parts)) for x in items}
    most = max(shared.values(), default=0)
    return [x for x in items if shared[x] == most]


def _new_label(run: LoggedRun, name: str, peers: list[Placed]) -> str:
    """For an optimizer, or a setting of one, that has no result at all. Empty if it has no name."""
    optimizer = grouping.stated(run, "optimizer")
    if optimizer is None:
        label = names.gist(name)
        if names.optimizers_in(label):
            return label
        return ""
    same = [x.run for x in peers if grouping.stated(x.run, "optimizer") == optimizer]
    differing = {key for other in same for key in grouping.other_hyperparameters(run, other)}
    return grouping.with_settings(optimizer, run, sorted(differing))
