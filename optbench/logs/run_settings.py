"""What the settings of logged runs say: the optimizer, the seed, and where runs differ."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from optbench.logs.columns import column_name
from optbench.logs.logged_run import LoggedRun

_SUFFIX = r"([._](name|type|class|class_path|cls|_target_))?"
_OPTIMIZER = re.compile(rf"(.*\.)?(optimi[sz]er|optim|opt){_SUFFIX}")
_SEED = re.compile(r"(.*\.)?(seed|random_seed|manual_seed|seed_everything|rng_seed)")
_HYPERPARAMETER = re.compile(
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
_OWN_CHECKPOINT = re.compile(r"(last\.\w+|checkpoint-\d+/?)$")
# What Hydra or `str` writes around the name of a class.
_AROUND_A_CLASS = re.compile(r"^(<class ')?([A-Za-z_]\w*\.)+(?=[A-Z])|'>$|\s*\(\n(?s:.*)")
_UNSET = ("", "none", "null", "~", "auto")


def rename_settings(run: LoggedRun, rename: Mapping[str, str]) -> None:
    """Put a run's settings under our names, and drop those that name its own checkpoint."""
    settings = {}
    for name, value in run.settings.items():
        if _OWN_CHECKPOINT.search(value):
            continue
        # W&B's config.yaml keeps each setting under `value`.
        theirs = column_name(name).removesuffix(".value")
        settings[rename.get(theirs, theirs)] = value
    run.settings = settings


def optimizer_of(run: LoggedRun) -> str | None:
    for value in _outermost_first(run, _OPTIMIZER, "optimizer"):
        name = _AROUND_A_CLASS.sub("", value)
        if name.lower() not in _UNSET:
            return name
    return None


def seed_of(run: LoggedRun) -> str | None:
    for value in _outermost_first(run, _SEED, "seed"):
        if value.isdecimal():
            return value
    return None


def _outermost_first(run: LoggedRun, pattern: re.Pattern[str], best_name: str) -> list[str]:
    """The values of the settings whose names match, the least nested first."""
    names = [name for name in run.settings if pattern.fullmatch(name)]
    names.sort(key=lambda name: (name != best_name, name.count(".")))
    return [run.settings[name].strip() for name in names]


def is_hyperparameter(name: str) -> bool:
    return bool(_HYPERPARAMETER.fullmatch(name))


def may_matter(name: str) -> bool:
    """False of a setting in which the seeds of one experiment differ anyway, such as a path."""
    return not _INCIDENTAL.search(name)


def differing(runs: Sequence[LoggedRun], wanted: Callable[[str], bool]) -> list[str]:
    """Among the settings that are wanted, those for which the runs have several values."""
    values = defaultdict(set)
    for run in runs:
        for name, value in run.settings.items():
            values[name].add(_plain(value))
    return [name for name in values if len(values[name]) > 1 and wanted(name)]


def hyperparameters(run: LoggedRun) -> frozenset[tuple[str, str]]:
    """The name and value of each, for grouping runs."""
    names = filter(is_hyperparameter, run.settings)
    return frozenset((name, _plain(run.settings[name])) for name in names)


def values_of(run: LoggedRun, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(_plain(run.settings.get(name, "")) for name in names)


def label_with(label: str, run: LoggedRun, names: Sequence[str]) -> str:
    """The label followed by these settings, as in `adamw lr=0.01`."""
    for name in names:
        value = _plain(run.settings.get(name, "unset"))
        label += f" {name.rpartition('.')[2]}={value}"
    return label


def _plain(value: str) -> str:
    """One spelling of a number, so that 1e-3 and 0.001 are one setting."""
    try:
        return f"{float(value):.12g}"
    except ValueError:
        return value
