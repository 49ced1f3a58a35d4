"""Each logged run's workload, label and seed: from `--pattern`, its log, its settings, its path."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from optbench.common.grouping import grouped
from optbench.common.phrases import listing, some
from optbench.common.warnings import warn
from optbench.logs import names, problems
from optbench.logs.delimited import column_name
from optbench.logs.formats.interface import LoggedRun
from optbench.logs.paths import Pattern

_SUFFIX = r"([._](name|type|class|class_path|cls|_target_))?"
_STATED = {
    "optimizer": re.compile(rf"(.*\.)?(optimi[sz]er|optim|opt){_SUFFIX}"),
    "seed": re.compile(r"(.*\.)?(seed|random_seed|manual_seed|seed_everything|rng_seed)"),
}
_TUNED = re.compile(
    r"(.*[._/])?((b?lr[\df]?|learning_?rate)(_(base|max|peak|init|initial|start|min|end|final|scale"
    r"|mult|decay))?|eta|step_?size|wd|weight_?decay|momentum|betas?\d?|b[12]|eps|epsilon|rho"
    r"|nesterov|batch_size|warmup\w*|sched|schedule|scheduler|clip\w*|dropout)"
)
# These differ between the seeds of one experiment as a matter of course.
_INCIDENTAL = re.compile(
    r"seed|resum|ckpt|checkpoint|wandb|start_epoch|(local|global|node)_rank|(dir|path|file|name)$"
    r"|(?<![a-z])(folder|out|output|log|logs|logging|logger|save|id|devices?|gpus?|port|url|host"
    r"|workers?|date|time|timestamp|experiment|project|version|notes?|tags?)(?![a-z])"
)
# A resumed run may have its own checkpoint as its `model`.
_RESUMED = re.compile(r"(last\.\w+|checkpoint-\d+/?)$")
_LONG_ID = re.compile(r"\b([0-9a-f]{8})[0-9a-f-]{24,28}\b")
_UNSET = ("", "none", "null", "~", "auto")


@dataclass(eq=False)
class Placed:
    run: LoggedRun
    name: str  # its path below the folder that holds them all
    workload: str
    label: str
    seed: str | None  # None if nothing names it, so that it has no pair
    trial: str
    chosen: bool  # whether its label was stated outright, and so is left alone


def placed(
    runs: Sequence[LoggedRun], pattern: Pattern | None, rename: Mapping[str, str]
) -> tuple[list[Placed], Path]:
    """The runs with their labels, and the folder that holds them all."""
    places = {run.place for run in runs}
    root = Path(os.path.commonpath([x if len(places) > 1 else x.parent for x in places]))
    below = [run.place.relative_to(root).as_posix() for run in runs]
    below = [root.name if name == "." else name for name in below]
    given = [run.keys | by_pattern(pattern, run) for run in runs]
    for run in runs:
        rename_settings(run, rename)
    optimizers = [stated(run, "optimizer") for run in runs]
    open_ = [not ({"optimizer", "workload"} & set(keys)) for keys in given]
    paths = names.read_names(below, optimizers, split=all(open_))
    found, unassigned = [], []
    for run, name, keys, optimizer, path in zip(runs, below, given, optimizers, paths, strict=True):
        seed = seed_number(keys.get("seed") or path.seed or stated(run, "seed"))
        label = keys.get("optimizer") or optimizer or path.label
        workload = keys.get("workload") or path.workload or ""
        trial, chosen = keys.get("trial", ""), "optimizer" in keys
        found.append(Placed(run, short_name(name), workload, label, seed, trial, chosen))
        if "workload" not in keys:
            unassigned.append(found[-1])
    for group in grouped(unassigned, lambda x: x.workload):
        _split_by_problem(group)
    taken = list(dict.fromkeys(path.workload for path in paths if path.workload))
    if taken:
        message = (
            f"Taking {some(taken)} in the runs' names to be workloads, which are compared apart"
        )
        warn("assumed", f"{message}; if they are not, add a `--pattern`")
    _tell_variants_apart(found, dict(zip(found, (path.label for path in paths), strict=True)))
    _label_the_nameless(found, root)
    for group in grouped(found, lambda x: x.workload):
        if (
            0
            < len(epochs := {x.label for x in group if x.run.in_epochs})
            < len({x.label for x in group})
        ):
            message = f"{some(sorted(epochs))} counts epochs and the others count steps"
            warn("mixed_conditions", f"{message}; if all have both, add `--rename epoch=step`")
    _split_by_settings(found)
    return found, root


def by_pattern(pattern: Pattern | None, run: LoggedRun) -> dict[str, str]:
    if pattern:
        return pattern.columns(run.place.as_posix(), run.file.absolute().as_posix())
    return {}


def short_name(name: str) -> str:
    return _LONG_ID.sub(r"\1", name)


def rename_settings(run: LoggedRun, rename: Mapping[str, str]) -> None:
    items = run.settings.items()
    run.settings = {_setting(name, rename): x for name, x in items if not _RESUMED.search(x)}


def _setting(name: str, rename: Mapping[str, str]) -> str:
    # W&B's config.yaml keeps each setting under `value`.
    theirs = column_name(name).removesuffix(".value")
    return rename.get(theirs, theirs)


def stated(run: LoggedRun, key: str) -> str | None:
    """The outermost setting that names it."""
    fitting = [x for x in run.settings if _STATED[key].fullmatch(x)]
    for name in sorted(fitting, key=lambda x: (x != key, x.count("."))):
        value = run.settings[name].strip()
        if key == "optimizer":  # a class, as Hydra or `str` spells it
            value = re.sub(r"^(<class ')?([A-Za-z_]\w*\.)+(?=[A-Z])|'>$|\s*\(\n(?s:.*)", "", value)
        if value.lower() not in _UNSET and (key != "seed" or value.isdecimal()):
            return value
    return None


def seed_number(seed: str | None) -> str | None:
    if seed and seed.isdecimal():
        return seed.lstrip("0") or "0"
    return seed


def _differing(runs: Sequence[LoggedRun], wanted: Callable[[str], object]) -> list[str]:
    """Among the settings that are wanted, those for which the runs have several values."""
    values = defaultdict(set)
    for run in runs:
        for name, value in run.settings.items():
            values[name].add(_plain(value))
    return [name for name, own in values.items() if len(own) > 1 and wanted(name)]


def _plain(value: str) -> str:
    """One spelling of a number, so that 1e-3 and 0.001 are one setting."""
    try:
        return f"{float(value):.12g}"
    except ValueError:
        return value


def other_hyperparameters(run: LoggedRun, other: LoggedRun) -> list[str]:
    return _differing([run, other], _TUNED.fullmatch)


def other_problem(run: LoggedRun, other: LoggedRun) -> bool:
    """Whether their settings name two models or two data sets."""
    for name in _differing([run, other], problems.names_problem):
        if len({problems.name_of(_place_of_data(x, name)) for x in (run, other)}) > 1:
            return True
    return False


def _place_of_data(run: LoggedRun, setting: str) -> str:
    return problems.tidy(run.settings.get(setting, ""))


def _split_by_problem(group: list[Placed]) -> None:
    """Runs of another model or data set belong to another workload."""
    runs = [x.run for x in group]
    parts = {x: [x.workload] for x in group}
    for name in _differing(runs, problems.names_problem):
        values = {x: x.run.settings.get(name, "") for x in group}
        if problems.names_data(name):
            values = _data_sets(group, name)
        for item, value in values.items():
            parts[item].append(value)
    for item in group:
        item.workload = "/".join(dict.fromkeys(filter(None, parts[item])))


def _data_sets(group: list[Placed], setting: str) -> dict[Placed, str]:
    """A name for each run's data, or nothing if all have the same."""
    places = {x: _place_of_data(x.run, setting) for x in group}
    distinct = list(dict.fromkeys(places.values()))
    if len(distinct) == 1:
        return {}
    if _are_copies(places):
        message = f"Taking {some(distinct)}, the runs' `{setting}`, to hold the same data"
        option = shlex.quote(f"{setting}=workload")
        warn("assumed", f"{message}; if not, add `--rename {option}`")
        return {}
    problems.point_out(setting, [(item.label, place) for item, place in places.items()])
    short = problems.short_names(distinct)
    return {item: short[place] for item, place in places.items()}


def _are_copies(places: dict[Placed, str]) -> bool:
    """Whether folders of one name change from seed to seed, as a cluster's scratch folders do.

    A folder that goes with the optimizer could explain its result, so it is not taken for a copy.
    """
    if len({problems.name_of(place) for place in places.values()}) > 1:
        return False
    for own in grouped(places, lambda x: (x.label, _tuned(x))):
        seeds = {x.seed for x in own}
        if len({places[x] for x in own}) == 1 or len(seeds) < len(
            {(x.seed, places[x]) for x in own}
        ):
            return False
    return True


def _tuned(item: Placed) -> Hashable:
    settings = item.run.settings
    return frozenset((name, _plain(settings[name])) for name in settings if _TUNED.fullmatch(name))


def _tell_variants_apart(found: list[Placed], by_path: dict[Placed, str]) -> None:
    """Runs with the same settings may have run other code. Then only their names say so."""
    labelled = {by_path[own[0]]: {x.label for x in own} for own in grouped(found, by_path.get)}
    for group in grouped(found, lambda x: (x.workload, x.label, _tuned(x))):
        start = min(x.run.span[0] for x in group)
        fresh = [x for x in group if x.run.span[0] == start]  # the others were resumed
        labels, seeds = Counter(by_path[x] for x in fresh), {x.seed for x in fresh} - {None}
        varied = _swept_settings(fresh)
        if varied and len(labels) != len(grouped(fresh, partial(_values, settings=varied))):
            for item in (x for x in group if not x.chosen):
                item.label = with_settings(item.label, item.run, varied)
            continue
        alike = len(set(map(names.optimizers_in, labels))) == 1
        if len(labels) > 1 and not (alike and len(labels) == len(seeds) == len(fresh)):
            for item in (x for x in group if not x.chosen and by_path[x]):
                path = by_path[item]
                if len(labelled[path]) == 1:
                    item.label = path
                else:
                    item.label = f"{item.label} {path}"


def _swept_settings(group: list[Placed]) -> list[str]:
    """The settings, of any name, for each of whose values the same seeds were run again."""
    seeds = [x.seed for x in group]
    if None in seeds or len(set(seeds)) == len(seeds) or not all(x.label for x in group):
        return []
    varied = _differing([x.run for x in group], lambda name: not _INCIDENTAL.search(name))
    parts = grouped(group, partial(_values, settings=varied))
    if len(parts) > 1 and all(len({x.seed for x in part}) > 1 for part in parts):
        return varied
    return []


def _values(item: Placed, settings: Sequence[str]) -> Hashable:
    return tuple(_plain(item.run.settings.get(name, "")) for name in settings)


def with_settings(label: str, run: LoggedRun, settings: Sequence[str]) -> str:
    own = (f"{x.rpartition('.')[2]}={_plain(run.settings.get(x, 'unset'))}" for x in settings)
    return " ".join([label, *own])


def _label_the_nameless(found: list[Placed], root: Path) -> None:
    """Ids and dates do not say that two runs had the same optimizer. Seeds of their own do."""
    nameless = [x for x in found if not x.label]
    seeds = {x.seed for x in nameless} - {None}
    alike = len(seeds) == len(nameless) or all(x.run.repeats_its_folder for x in nameless)
    for item in nameless:
        if alike:
            item.label = root.name
        else:
            item.label = item.name


def _split_by_settings(found: list[Placed]) -> None:
    """Two learning rates are not two seeds."""
    for group in grouped(found, lambda x: (x.workload, x.label, x.trial)):
        runs, label = [x.run for x in group], group[0].label
        if group[0].chosen:
            tuned = []
        else:
            tuned = _differing(runs, _TUNED.fullmatch)
        for item in group:
            item.label = with_settings(label, item.run, tuned)
    for group in grouped(found, lambda x: (x.workload, x.label, x.trial)):
        others = _differing([x.run for x in group], lambda name: not _INCIDENTAL.search(name))
        if others and not group[0].trial:
            warn(
                "mixed_conditions",
                f"The runs of {group[0].label} count as seeds, but their settings differ in "
                f"{listing([f'`{name}`' for name in others[:5]])}; if that matters, tell them "
                "apart with `--pattern` or `--rename THEIRS=optimizer`",
                group[0].workload or None,
            )
