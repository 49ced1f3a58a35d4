"""Each logged run's workload, label and seed: from `--pattern`, its log, its settings, its path."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from optbench.common.grouping import grouped
from optbench.common.phrases import listing, some
from optbench.common.warnings import warn
from optbench.logs import names, run_settings, workloads
from optbench.logs.log_file import ReadOptions
from optbench.logs.logged_run import LabelledRun, LoggedRun
from optbench.logs.pattern import Pattern

_LONG_ID = re.compile(r"\b([0-9a-f]{8})[0-9a-f-]{24,28}\b")


def as_stated(run: LoggedRun) -> LabelledRun:
    """A run whose log states all of its keys, so that nothing is left to guess."""
    keys = run.keys
    return LabelledRun(
        run,
        name=keys["optimizer"],
        workload=keys["workload"],
        label=keys["optimizer"],
        seed=keys["seed"],
        trial=keys["trial"],
        label_is_fixed=True,
        phase=keys["phase"],
        default_workload=run.place.name,
        more_seeds="Log at least 5, with a `seed` column.",
    )


def label_runs(runs: Sequence[LoggedRun], options: ReadOptions) -> tuple[list[LabelledRun], Path]:
    """The runs with their labels, and the folder that holds them all."""
    root = _common_folder(runs)
    paths = [_path_below(root, run) for run in runs]
    given = [given_keys(run, options.pattern) for run in runs]
    for run in runs:
        run_settings.rename_settings(run, options.rename)
    optimizers = [run_settings.optimizer_of(run) for run in runs]
    any_given = any("optimizer" in keys or "workload" in keys for keys in given)
    readings = names.read_names(paths, optimizers, find_workloads=not any_given)

    labelled = []
    without_workload = []
    path_labels = {}
    for number, run in enumerate(runs):
        keys = given[number]
        reading = readings[number]
        item = LabelledRun(
            run,
            name=short_name(paths[number]),
            workload=keys.get("workload") or reading.workload or "",
            label=keys.get("optimizer") or optimizers[number] or reading.label,
            seed=plain_seed(keys.get("seed") or reading.seed or run_settings.seed_of(run)),
            trial=keys.get("trial", ""),
            label_is_fixed="optimizer" in keys,
        )
        labelled.append(item)
        path_labels[item] = reading.label
        if "workload" not in keys:
            without_workload.append(item)

    for group in grouped(without_workload, lambda item: item.workload):
        _split_by_problem(group)
    _warn_of_workloads_in_names(readings)
    _tell_variants_apart(labelled, path_labels)
    _label_the_nameless(labelled, root)
    _warn_of_epochs_beside_steps(labelled)
    _split_by_hyperparameters(labelled)
    _warn_of_unlike_seeds(labelled)
    return labelled, root


def _common_folder(runs: Sequence[LoggedRun]) -> Path:
    places = {run.place for run in runs}
    if len(places) == 1:
        return places.pop().parent
    return Path(os.path.commonpath(list(places)))


def _path_below(root: Path, run: LoggedRun) -> str:
    if run.place == root:
        return root.name
    return run.place.relative_to(root).as_posix()


def given_keys(run: LoggedRun, pattern: Pattern | None) -> dict[str, str]:
    """The keys that the run's log states, and those that `--pattern` takes from its path."""
    if pattern is None:
        return run.keys
    return run.keys | pattern.columns(run.place.as_posix(), run.file.absolute().as_posix())


def short_name(name: str) -> str:
    """The name with each long id cut to eight characters."""
    return _LONG_ID.sub(r"\1", name)


def plain_seed(seed: str | None) -> str | None:
    """The seed without leading zeros."""
    if seed and seed.isdecimal():
        return seed.lstrip("0") or "0"
    return seed


def _split_by_problem(group: list[LabelledRun]) -> None:
    """Runs of another model or data set belong to another workload."""
    name_parts = {item: [item.workload] for item in group}
    for setting in run_settings.differing([item.run for item in group], workloads.names_problem):
        if workloads.names_data(setting):
            values = _data_sets(group, setting)
        else:
            values = {item: item.run.settings.get(setting, "") for item in group}
        for item, value in values.items():
            name_parts[item].append(value)
    for item, parts in name_parts.items():
        distinct = dict.fromkeys(part for part in parts if part)
        item.workload = "/".join(distinct)


def _data_sets(group: list[LabelledRun], setting: str) -> dict[LabelledRun, str]:
    """A name for each run's data, or nothing if all have the same."""
    places = {item: workloads.tidy(item.run.settings.get(setting, "")) for item in group}
    distinct = list(dict.fromkeys(places.values()))
    if len(distinct) == 1:
        return {}
    if _are_copies(places):
        message = f"Taking {some(distinct)}, the runs' `{setting}`, to hold the same data"
        option = shlex.quote(f"{setting}=workload")
        warn("assumed", f"{message}; if not, add `--rename {option}`")
        return {}
    workloads.warn_of_unlike_data(setting, [(item.label, place) for item, place in places.items()])
    short_names = workloads.short_names(distinct)
    return {item: short_names[place] for item, place in places.items()}


def _are_copies(places: dict[LabelledRun, str]) -> bool:
    """Whether folders of one name change from seed to seed, as a cluster's scratch folders do.

    A folder that goes with the optimizer could explain its result, so it is not taken for a copy.
    """
    if len({workloads.name_of(place) for place in places.values()}) > 1:
        return False
    for group in grouped(places, lambda item: (item.label, run_settings.hyperparameters(item.run))):
        has_one_folder = len({places[item] for item in group}) == 1
        seeds = {item.seed for item in group}
        seeds_with_folders = {(item.seed, places[item]) for item in group}
        if has_one_folder or len(seeds) < len(seeds_with_folders):
            return False
    return True


def _warn_of_workloads_in_names(readings: list[names.Name]) -> None:
    taken = list(dict.fromkeys(reading.workload for reading in readings if reading.workload))
    if taken:
        warn(
            "assumed",
            f"Taking {some(taken)} in the runs' names to be workloads, which are compared apart; "
            "if they are not, add a `--pattern`",
        )


def _tell_variants_apart(labelled: list[LabelledRun], path_labels: dict[LabelledRun, str]) -> None:
    """Split runs with one label and the same hyperparameters, where they are no mere seeds.

    Another setting may have been swept. Or they ran other code, and then only their paths say so.
    """
    labels_by_path = defaultdict(set)
    for item in labelled:
        labels_by_path[path_labels[item]].add(item.label)
    for group in grouped(labelled, lambda item: (item.row, run_settings.hyperparameters(item.run))):
        start = min(item.run.span[0] for item in group)
        fresh = [item for item in group if item.run.span[0] == start]  # the others were resumed
        paths = {path_labels[item] for item in fresh}
        changeable = [item for item in group if not item.label_is_fixed]
        swept = _swept_settings(fresh)
        if swept and len(paths) != len(_by_values(fresh, swept)):
            for item in changeable:
                item.label = run_settings.label_with(item.label, item.run, swept)
        elif len(paths) > 1 and not _each_path_is_a_seed(paths, fresh):
            for item in changeable:
                path = path_labels[item]
                if path and len(labels_by_path[path]) == 1:
                    item.label = path
                elif path:
                    item.label = f"{item.label} {path}"


def _each_path_is_a_seed(paths: set[str], group: list[LabelledRun]) -> bool:
    """Whether each run has a path and a seed of its own, and all paths name the same optimizers."""
    seeds = {item.seed for item in group} - {None}
    optimizers = {names.optimizers_in(path) for path in paths}
    return len(optimizers) == 1 and len(paths) == len(seeds) == len(group)


def _swept_settings(group: list[LabelledRun]) -> list[str]:
    """The settings, of any name, for each of whose values the same seeds were run again."""
    seeds = {item.seed for item in group}
    if None in seeds or len(seeds) == len(group) or not all(item.label for item in group):
        return []
    varied = run_settings.differing([item.run for item in group], run_settings.may_matter)
    parts = _by_values(group, varied)
    seeds_per_part = [len({item.seed for item in part}) for part in parts]
    if len(parts) > 1 and min(seeds_per_part) > 1:
        return varied
    return []


def _by_values(group: list[LabelledRun], settings: list[str]) -> list[list[LabelledRun]]:
    return grouped(group, lambda item: run_settings.values_of(item.run, settings))


def _label_the_nameless(labelled: list[LabelledRun], root: Path) -> None:
    """Ids and dates do not say that two runs had the same optimizer. Seeds of their own do."""
    nameless = [item for item in labelled if not item.label]
    seeds = {item.seed for item in nameless} - {None}
    known_repeats = all(item.run.repeats_its_folder for item in nameless)
    for item in nameless:
        if known_repeats or len(seeds) == len(nameless):
            item.label = root.name
        else:
            item.label = item.name


def _warn_of_epochs_beside_steps(labelled: list[LabelledRun]) -> None:
    for group in grouped(labelled, lambda item: item.workload):
        labels = {item.label for item in group}
        in_epochs = {item.label for item in group if item.run.in_epochs}
        if in_epochs and in_epochs != labels:
            message = f"{some(sorted(in_epochs))} counts epochs and the others count steps"
            warn("mixed_conditions", f"{message}; if all have both, add `--rename epoch=step`")


def _split_by_hyperparameters(labelled: list[LabelledRun]) -> None:
    """Two learning rates are not two seeds."""
    for group in grouped(labelled, lambda item: (item.row, item.trial)):
        if group[0].label_is_fixed:
            continue
        runs = [item.run for item in group]
        tuned = run_settings.differing(runs, run_settings.is_hyperparameter)
        for item in group:
            item.label = run_settings.label_with(item.label, item.run, tuned)


def _warn_of_unlike_seeds(labelled: list[LabelledRun]) -> None:
    for group in grouped(labelled, lambda item: (item.row, item.trial)):
        differing = run_settings.differing([item.run for item in group], run_settings.may_matter)
        if differing and not group[0].trial:
            settings = listing([f"`{name}`" for name in differing[:5]])
            warn(
                "mixed_conditions",
                f"The runs of {group[0].label} count as seeds, but their settings differ in "
                f"{settings}; if that matters, tell them apart with `--pattern` or "
                "`--rename THEIRS=optimizer`",
                group[0].workload or None,
            )
