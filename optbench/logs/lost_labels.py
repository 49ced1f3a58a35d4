"""The label and seed of a run that left no result. It never changes those of the others."""

import os
from collections.abc import Sequence
from pathlib import Path

from optbench.common.errors import InputError
from optbench.common.grouping import grouped
from optbench.common.phrases import some
from optbench.common.warnings import warn
from optbench.logs import grouping, names, run_settings, workloads
from optbench.logs.log_file import ReadOptions
from optbench.logs.logged_run import LabelledRun, LoggedRun
from optbench.logs.pattern import Pattern


def label_lost_runs(
    lost: Sequence[LoggedRun], labelled: Sequence[LabelledRun], options: ReadOptions
) -> list[LabelledRun]:
    """The `lost` runs, but for false starts: a seed that has another log counts by that one."""
    if not lost:
        return []
    places = [item.run.place.parent for item in labelled] + [run.place for run in lost]
    root = Path(os.path.commonpath(places))
    taken = {item.identity for item in labelled}
    kept = []
    unknown = []
    repeated = []
    for run in lost:
        run_settings.rename_settings(run, options.rename)
        name = grouping.short_name(run.place.relative_to(root).as_posix())
        item = _with_label(run, name, labelled, options.pattern)
        if item is None:
            unknown.append(name)
        elif item.seed and item.identity in taken:
            repeated.append(name)
        else:
            taken.add(item.identity)
            kept.append(item)
    for group in grouped(kept, lambda item: item.row):
        message = (
            f"No result can be read from {some([item.name for item in group])}, which counts "
            f"against {group[0].label}; train it again, or remove it if it is no run"
        )
        warn("unfinished", message, group[0].workload or None)
    if repeated:
        message = "no result can be read from it, and its seed has another log"
        warn("left_out", f"Left out {some(repeated)}: {message}")
    if unknown:
        message = "no result can be read from it, and nothing says to which row it belongs"
        warn("left_out", f"Left out {some(unknown)}: {message}")
    return kept


def _with_label(
    run: LoggedRun, name: str, labelled: Sequence[LabelledRun], pattern: Pattern | None
) -> LabelledRun | None:
    """None unless the evidence points to exactly one workload and one label."""
    try:
        keys = grouping.given_keys(run, pattern)
    except InputError:
        return None
    peers = []
    for item in labelled:
        in_its_workload = keys.get("workload", item.workload) == item.workload
        if in_its_workload and not _has_other_problem(run, item.run):
            peers.append(item)
    if "optimizer" in keys:
        twins = _nearest(run, [item for item in peers if item.label == keys["optimizer"]])
    else:
        twins = _twins(run, peers)
    labels = {item.label for item in twins}
    if not twins:
        labels = {keys.get("optimizer") or _new_label(run, name, peers)}
    its_workloads = {item.workload for item in twins or peers}
    if len(its_workloads) != 1 or len(labels) != 1 or "" in labels:
        return None
    seed = keys.get("seed") or names.seed_in(name) or run_settings.seed_of(run)
    return LabelledRun(
        run,
        name,
        workload=its_workloads.pop(),
        label=labels.pop(),
        seed=grouping.plain_seed(seed),
        trial=keys.get("trial", ""),
        label_is_fixed="optimizer" in keys,
    )


def _has_other_problem(run: LoggedRun, other: LoggedRun) -> bool:
    """Whether their settings name two models or two data sets."""
    for setting in run_settings.differing([run, other], workloads.names_problem):
        own = workloads.tidy(run.settings[setting])
        theirs = workloads.tidy(other.settings[setting])
        if workloads.name_of(own) != workloads.name_of(theirs):
            return True
    return False


def _other_hyperparameters(run: LoggedRun, other: LoggedRun) -> list[str]:
    return run_settings.differing([run, other], run_settings.is_hyperparameter)


def _twins(run: LoggedRun, peers: list[LabelledRun]) -> list[LabelledRun]:
    """The runs of which it may be another seed, by the surest sign that finds any."""
    optimizer = run_settings.optimizer_of(run)
    alike = [item for item in peers if not _other_hyperparameters(run, item.run)]
    if optimizer:
        alike = [item for item in alike if run_settings.optimizer_of(item.run) in (optimizer, None)]
    gist = _gist(run.place)
    twins = [item for item in alike if _gist(item.run.place) == gist]
    if not twins and names.seed_in(run.place.name):  # the others' logs may lie deeper
        twins = [item for item in alike if _gist(_seed_folder(item.run.place)) == gist]
    if not twins and optimizer:
        twins = _nearest(run, [item for item in alike if run_settings.optimizer_of(item.run)])
    if not twins and not run.settings:  # a file's name may hold more than the run's
        gist = _gist(run.file)
        others = [item for item in alike if item.run.file != run.file]
        twins = [item for item in others if names.gist(os.path.abspath(item.run.file)) == gist]
    return twins


def _gist(path: Path) -> str:
    return names.gist(path.as_posix())


def _seed_folder(place: Path) -> Path:
    for folder in place.parents:
        if names.seed_in(folder.name):
            return folder
    return place


def _nearest(run: LoggedRun, items: list[LabelledRun]) -> list[LabelledRun]:
    """Those whose paths have the most folders in common with its own."""
    shared = {item: len(set(run.place.parts) & set(item.run.place.parts)) for item in items}
    most = max(shared.values(), default=0)
    return [item for item in items if shared[item] == most]


def _new_label(run: LoggedRun, name: str, peers: list[LabelledRun]) -> str:
    """For an optimizer, or a setting of one, that has no result at all. Empty if it has no name."""
    optimizer = run_settings.optimizer_of(run)
    if optimizer is None:
        label = names.gist(name)
        if names.optimizers_in(label):
            return label
        return ""
    differing = set()
    for item in peers:
        if run_settings.optimizer_of(item.run) == optimizer:
            differing.update(_other_hyperparameters(run, item.run))
    return run_settings.label_with(optimizer, run, sorted(differing))
