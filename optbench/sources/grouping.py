"""Each logged run's workload, label and seed: from `--pattern`, its log, its settings, its path."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from optbench.cautions import caution
from optbench.grouping import grouped
from optbench.phrases import listing, some
from optbench.sources import names
from optbench.sources.delimited import column_name
from optbench.sources.formats.interface import LoggedRun
from optbench.sources.paths import Pattern

_SUFFIX = r"([._](name|type|class|class_path|cls|_target_))?"
_STATED = {
    "optimizer": re.compile(rf"(.*\.)?(optimi[sz]er|optim|opt){_SUFFIX}"),
    "seed": re.compile(r"(.*\.)?(seed|random_seed|manual_seed|seed_everything|rng_seed)"),
}
_PROBLEM = re.compile(
    rf"((config|args|cfg|data)\.)?(workload|model|arch|dataset|task)(_name_or_path)?{_SUFFIX}"
)
_TUNED = re.compile(
    r"(.*[._/])?(lr\d?|learning_rate|wd|weight_decay|momentum|betas?\d?|b[12]|eps|epsilon|rho"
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
    given = [run.keys | _by_pattern(pattern, run) for run in runs]
    for run in runs:
        items = run.settings.items()
        run.settings = {_setting(name, rename): x for name, x in items if not _RESUMED.search(x)}
    stated = [{key: _stated(run, key) for key in _STATED} for run in runs]
    open_ = [not ({"optimizer", "workload"} & set(keys)) for keys in given]
    paths = names.read_names(below, [own["optimizer"] for own in stated], split=all(open_))
    problems = _problems(runs)
    found = []
    for run, name, keys, own, path, problem in zip(
        runs, below, given, stated, paths, problems, strict=True
    ):
        seed = keys.get("seed") or path.seed or own["seed"]
        label = keys.get("optimizer") or own["optimizer"] or path.label
        workload = keys.get("workload") or path.workload or problem
        trial, chosen = keys.get("trial", ""), "optimizer" in keys
        found.append(
            Placed(run, _LONG_ID.sub(r"\1", name), workload, label, _number(seed), trial, chosen)
        )
    if taken := list(dict.fromkeys(path.workload for path in paths if path.workload)):
        message = (
            f"Taking {some(taken)} in the runs' names to be workloads, which are compared apart"
        )
        caution("assumed", f"{message}; if they are not, add a `--pattern`")
    _tell_variants_apart(found, dict(zip(found, (path.label for path in paths), strict=True)))
    _label_the_nameless(found, root)
    for group in grouped(found, lambda x: x.workload):
        if (
            0
            < len(epochs := {x.label for x in group if x.run.in_epochs})
            < len({x.label for x in group})
        ):
            message = f"{some(sorted(epochs))} counts epochs and the others count steps"
            caution("mixed_conditions", f"{message}; if all have both, add `--rename epoch=step`")
    _split_by_settings(found)
    return found, root


def _by_pattern(pattern: Pattern | None, run: LoggedRun) -> dict[str, str]:
    return pattern.columns(run.place.as_posix(), run.file.absolute().as_posix()) if pattern else {}


def _setting(name: str, rename: Mapping[str, str]) -> str:
    # W&B's config.yaml keeps each setting under `value`.
    theirs = column_name(name).removesuffix(".value")
    return rename.get(theirs, theirs)


def _stated(run: LoggedRun, key: str) -> str | None:
    """The outermost setting that names it."""
    fitting = [x for x in run.settings if _STATED[key].fullmatch(x)]
    for name in sorted(fitting, key=lambda x: (x != key, x.count("."))):
        value = run.settings[name].strip()
        if key == "optimizer":  # a class, as Hydra or `str` spells it
            value = re.sub(r"^(<class ')?([A-Za-z_]\w*\.)+(?=[A-Z])|'>$|\s*\(\n(?s:.*)", "", value)
        if value.lower() not in _UNSET and (key != "seed" or value.isdecimal()):
            return value
    return None


def _number(seed: str | None) -> str | None:
    return seed.lstrip("0") or "0" if seed and seed.isdecimal() else seed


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


def _problems(runs: Sequence[LoggedRun]) -> list[str]:
    """Runs of another model or data set belong to another workload."""
    differing = _differing(runs, _PROBLEM.fullmatch)
    return ["/".join(filter(None, map(run.settings.get, differing))) for run in runs]


def _tuned(item: Placed) -> Hashable:
    settings = item.run.settings
    return frozenset((name, _plain(settings[name])) for name in settings if _TUNED.fullmatch(name))


def _tell_variants_apart(found: list[Placed], by_path: dict[Placed, str]) -> None:
    """Runs with the same settings may have run other code. Then only their names say so."""
    stated = {by_path[own[0]]: {x.label for x in own} for own in grouped(found, by_path.get)}
    for group in grouped(found, lambda x: (x.workload, x.label, _tuned(x))):
        start = min(x.run.span[0] for x in group)
        fresh = [x for x in group if x.run.span[0] == start]  # the others were resumed
        labels, seeds = Counter(by_path[x] for x in fresh), {x.seed for x in fresh} - {None}
        alike = len(set(map(names.optimizers_in, labels))) == 1
        if len(labels) > 1 and not (alike and len(labels) == len(seeds) == len(fresh)):
            for item in (x for x in group if not x.chosen and by_path[x]):
                path = by_path[item]
                item.label = path if len(stated[path]) == 1 else f"{item.label} {path}"


def _label_the_nameless(found: list[Placed], root: Path) -> None:
    """Ids and dates do not say that two runs had the same optimizer. Seeds of their own do."""
    nameless = [x for x in found if not x.label]
    seeds = {x.seed for x in nameless} - {None}
    alike = len(seeds) == len(nameless) or all(x.run.repeats_its_folder for x in nameless)
    for item in nameless:
        item.label = root.name if alike else item.name


def _split_by_settings(found: list[Placed]) -> None:
    """Two learning rates are not two seeds."""
    for group in grouped(found, lambda x: (x.workload, x.label, x.trial)):
        runs, label = [x.run for x in group], group[0].label
        tuned = [] if group[0].chosen else _differing(runs, _TUNED.fullmatch)
        for item in group:
            own = (
                f"{x.rpartition('.')[2]}={_plain(item.run.settings.get(x, 'unset'))}" for x in tuned
            )
            item.label = " ".join([label, *own])
    for group in grouped(found, lambda x: (x.workload, x.label, x.trial)):
        others = _differing([x.run for x in group], lambda name: not _INCIDENTAL.search(name))
        if others and not group[0].trial:
            caution(
                "mixed_conditions",
                f"The runs of {group[0].label} count as seeds, but their settings differ in "
                f"{listing([f'`{name}`' for name in others[:5]])}; if that matters, tell them "
                "apart with `--pattern` or `--rename THEIRS=optimizer`",
                group[0].workload or None,
            )
