"""The run sets of several studies, joined only where they ran the same thing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.run_set import OptimizerInfo, RunSet
from optbench.common.errors import InputError, logger
from optbench.common.warnings import ResultWarning
from optbench.store.records import ENDED


def merged(studies: Sequence[list[RunSet]], chosen: bool) -> list[RunSet]:
    """Every study's workloads, with those of the same data, model, loss and training joined.

    `chosen` says that the user named these studies, and so expects them to fit together.
    """
    groups: list[list[RunSet]] = []
    for parts in studies:
        # A study's own workloads stay apart even if alike: its author made them two.
        open_groups = list(groups)
        for part in parts:
            alike = [group for group in open_groups if _id(group[0]) == _id(part)]
            alike.sort(key=lambda group: group[0].name != part.name)
            if alike and _fits(alike[0], part, chosen):
                alike[0].append(part)
                open_groups.remove(alike[0])
            else:
                groups.append([part])
    return [_join(group) for group in groups]


def _id(run_set: RunSet) -> str | None:
    if not run_set.design:
        return None
    return run_set.design.id


def with_distinct_names(run_sets: list[RunSet], chosen: bool) -> list[RunSet]:
    """Put the origin before any name that several unlike workloads have."""
    counts = Counter(run_set.name for run_set in run_sets)
    named: dict[str, RunSet] = {}
    for run_set in run_sets:
        name = run_set.name
        warnings = run_set.warnings
        if counts[name] > 1:
            message = (
                f"Another workload is also called {name}, but is not known to have the same "
                "data, model, loss and training, so the two are compared apart. To compare "
                "their optimizers, run them from one recipe."
            )
            if chosen:
                warnings += (ResultWarning("mixed_conditions", None, message),)
            name = f"{name} ({run_set.origin})"
        while name in named:
            name += "'"
        aliases = (run_set.name, *run_set.aliases)
        named[name] = replace(run_set, name=name, warnings=warnings, aliases=aliases)
    return list(named.values())


def _fits(group: list[RunSet], part: RunSet, chosen: bool) -> bool:
    for other in group:
        for label in [label for label in part.optimizers if label in other.optimizers]:
            if part.optimizers[label].id == other.optimizers[label].id:
                continue
            clash = f"`{label}` is defined differently in {other.origin} and {part.origin}"
            if chosen:
                raise InputError(
                    clash,
                    "give one of them another label and repeat its `optbench run`: "
                    "relabelling trains nothing again",
                    f"workload {part.name}",
                )
            logger.info("%s, so they are compared apart", clash)
            return False
    return True


def _join(parts: list[RunSet]) -> RunSet:
    if len(parts) == 1:
        return parts[0]
    run_parts = []
    curve_parts = []
    offset = 0
    for number, part in enumerate(parts):
        renumbered = part.runs.set_axis(part.runs.index + offset)
        run_parts.append(renumbered.assign(part=number, clock=number))
        curve_parts.append(part.curves.assign(run=part.curves.run + offset))
        offset += np.max(part.runs.index.to_numpy(), initial=0) + 1
    runs = pd.concat(run_parts)
    curves = pd.concat(curve_parts, ignore_index=True)
    optimizers = {}
    kept = []
    warnings = []
    for label in dict.fromkeys(label for part in parts for label in part.optimizers):
        optimizers[label], index, left_out = _one_search(
            label, parts, runs[runs.optimizer == label]
        )
        kept += index
        warnings += left_out
    runs = runs.loc[sorted(kept)]
    return replace(
        parts[0],
        optimizers=optimizers,
        runs=runs.drop(columns="part"),
        curves=curves[curves.run.isin(runs.index)],
        studies=tuple(part.studies[0] for part in parts),
        origin=", ".join(dict.fromkeys(part.origin for part in parts)),
        aliases=tuple(part.name for part in parts),
        warnings=(*parts[0].warnings, *warnings),
    )


def _one_search(
    label: str, parts: list[RunSet], runs: pd.DataFrame
) -> tuple[OptimizerInfo, list[int], list[ResultWarning]]:
    """The label's largest search, with every final run of that search's winners, each seed once."""
    entries = {
        i: part.optimizers[label] for i, part in enumerate(parts) if label in part.optimizers
    }
    finals = runs[runs.phase == "final"]
    ended = finals.status.isin(ENDED)
    main = max(
        entries,
        key=lambda i: (i in set(finals.part[ended]), entries[i].trials or 0, entries[i].repeats),
    )
    winner = finals.repeat.astype(str) + finals.hyperparameters.astype(str)
    same_search = [i for i in entries if entries[i].repeats == entries[main].repeats]
    same = winner.isin(winner[finals.part == main]) & finals.part.isin(same_search)
    same |= finals.part == main
    order = pd.DataFrame({"open": ~ended, "other": finals.part != main})[same]
    pooled = finals.loc[order.sort_values(["open", "other"]).index].drop_duplicates("seed")
    left_out = finals[ended & ~same & ~finals.run_id.isin(pooled.run_id)]
    warnings = [
        ResultWarning(
            "mixed_conditions",
            label,
            f"{label} has final runs from two different searches. Those in {parts[main].origin} "
            f"are used, and those in {parts[i].origin} are left out. Repeat that `optbench run` "
            "with the same `tune` settings to use them all.",
        )
        for i in left_out.part.unique()
    ]
    tuning = runs[(runs.phase == "tune") & (runs.part == main)]
    # One machine on which a shipped run came out differently is enough for doubt.
    checks = [entry.retrained for entry in entries.values() if entry.retrained]
    checks.sort(key=lambda check: check.agrees)
    if checks:
        optimizer = entries[main].model_copy(update={"retrained": checks[0]})
    else:
        optimizer = entries[main]
    return optimizer, [*tuning.index, *pooled.index], warnings
