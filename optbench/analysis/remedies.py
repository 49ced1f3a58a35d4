"""The options that fix a study's tuning. Each keeps the trials that were run."""

from collections.abc import Sequence
from typing import Any

from optbench.analysis.edges import Edge
from optbench.analysis.run_sets.run_set import OptimizerInfo, RunSet
from optbench.recipe.keys import name_in_key, quoted, set_options
from optbench.recipe.schema import ADAPTIVE_CAP, START_TRIALS
from optbench.recipe.setting_kinds import DECAY_LENGTH
from optbench.recipe.spaces import runs_in_full
from optbench.store.description import OptimizerDescription


def adaptive_tuning(run_set: RunSet) -> str:
    """What lets every search go beyond its range."""
    return _options(_turning_adaptive(run_set))


def _turning_adaptive(run_set: RunSet) -> list[str]:
    """The overrides that switch a study to the adaptive search, and keep its trials.

    That search begins with as many of Halton's points as `start_trials` says.
    These settings hold for the whole study, so they must suit the searches of every workload.
    """
    optimizers: list[OptimizerDescription] = list(run_set.optimizers.values())
    for study in run_set.studies:
        for workload in study.workloads.values():
            optimizers += workload.optimizers.values()
    sampled = 0
    for optimizer in optimizers:
        if optimizer.space and not runs_in_full(optimizer.space.values(), 0):
            sampled = max(sampled, optimizer.trials or 0)
    more = max(sampled - START_TRIALS, 0)
    overrides = ["tune.method=adaptive", f"tune.trials={ADAPTIVE_CAP + more}"]
    if more:
        overrides.append(f"tune.start_trials={sampled}")
    return overrides


def beyond(run_set: RunSet, label: str, edge: Edge) -> str:
    """What takes a search past an end of its range or grid."""
    if not edge.longer_grid:
        return adaptive_tuning(run_set)
    change = f".{edge.key}={edge.longer_grid}"
    if not is_sampled(run_set.optimizers[label]):
        return _options(_setting(run_set, label, label, change))
    # Beside a range, a longer grid would be paired with other points of it. So a copy gets it.
    copy = f"{label}_wider"
    overrides = _setting(run_set, label, copy, f"={{like: {quoted(label)}}}")
    return _options(overrides + _setting(run_set, label, copy, change))


def standard_copy(run_set: RunSet, label: str) -> str:
    """What adds a copy of an optimizer that has the whole standard search."""
    copy = f"={{like: {quoted(label)}, learning_rate: null}}"
    return _options(_setting(run_set, label, f"{label}_standard", copy))


def tuning_for(run_set: RunSet, label: str, keys: Sequence[str]) -> str:
    """What has an optimizer search these settings too."""
    changed = []
    for key in keys:
        # Not every shape has a decay, and a list that the recipe lacks has no places to set.
        if key.startswith("betas.") or (key.startswith("schedule.") and DECAY_LENGTH in keys):
            key = key.partition(".")[0]
        changed.append(key)
    overrides = []
    for key in dict.fromkeys(changed):
        overrides += _setting(run_set, label, label, f".{key}=auto")
    # `auto` alone would clash with a stated `halton`, or take its few trials for a cap.
    if not any(optimizer.adaptive for optimizer in run_set.optimizers.values()):
        overrides += _turning_adaptive(run_set)
    return _options(overrides)


def _setting(run_set: RunSet, label: str, changed: str, change: str) -> list[str]:
    """The overrides that make a change to `label`, or to a copy of it that is called `changed`.

    They name this workload alone, unless all take their settings from one search.
    """
    recipe, own = _recipe_with(run_set, label)
    workloads = recipe.get("workloads", {})
    if not workloads:
        return [f"optimizers.{name_in_key(changed, run_set.optimizers)}{change}"]
    names = [own]
    if recipe.get("tune", {}).get("workload"):
        names = [name for name, entry in workloads.items() if label in entry["optimizers"]]
    overrides = []
    for name in names:
        workload = name_in_key(name, workloads)
        optimizer = name_in_key(changed, workloads[name]["optimizers"])
        overrides.append(f"workloads.{workload}.optimizers.{optimizer}{change}")
    return overrides


def _recipe_with(run_set: RunSet, label: str) -> tuple[dict[str, Any], str]:
    """The first recipe with several workloads that has this optimizer here, and its name there."""
    for study in run_set.studies:
        workloads = study.recipe.get("workloads", {})
        for name in (run_set.name, *run_set.aliases):
            if label in workloads.get(name, {}).get("optimizers", ()):
                return study.recipe, name
    return {}, run_set.name


def _options(overrides: list[str]) -> str:
    return f"`{set_options(overrides)}`"


def is_sampled(optimizer: OptimizerInfo) -> bool:
    """Whether its trials are drawn from its space, so that another space would be other trials."""
    return any("grid" not in axis for axis in optimizer.space.values())


def larger_cap(cap: int) -> str:
    """What lets a search go on that stopped at its cap."""
    return f"`--set tune.trials={max(2 * cap, ADAPTIVE_CAP)}`"
