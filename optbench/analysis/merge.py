"""Studies as workloads, joined only where they ran the same thing."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.workload import ENDED, Caveat, Workload
from optbench.errors import InputError
from optbench.store.results import Results

_KEY = ["workload", "optimizer", "run_id"]
_NOT_MEASURES = [*_KEY, "phase", "trial", "repeat", "seed"]

logger = logging.getLogger("optbench")


def workloads_of(studies: Sequence[Results], chosen: bool) -> list[Workload]:
    """Every study's workloads, with those of the same data, model, loss and training joined.

    `chosen` says that the user named these studies, and so expects them to fit together.
    """
    groups: list[list[Workload]] = []
    for results in studies:
        # A study's own workloads stay apart even if alike: its author made them two.
        open_groups = list(groups)
        for part in _split(results):
            alike = [group for group in open_groups if group[0].entry["id"] == part.entry["id"]]
            alike.sort(key=lambda group: group[0].name != part.name)
            if alike and _fits(alike[0], part, chosen):
                alike[0].append(part)
                open_groups.remove(alike[0])
            else:
                groups.append([part])
    return [group[0] if len(group) == 1 else _join(group) for group in groups]


def with_distinct_names(workloads: list[Workload], chosen: bool) -> list[Workload]:
    """Put the origin before any name that several unlike workloads have."""
    counts = Counter(workload.name for workload in workloads)
    named: dict[str, Workload] = {}
    for workload in workloads:
        name, caveats = workload.name, workload.caveats
        if counts[name] > 1:
            message = (
                f"Another workload is also called {name}, but is not known to have the same "
                "data, model, loss and training, so the two are compared apart. To compare "
                "their optimizers, run them from one recipe."
            )
            caveats += (Caveat("mixed_conditions", None, message),) if chosen else ()
            name = f"{name} ({workload.origin})"
        while name in named:
            name += "'"
        aliases = (workload.name, *workload.aliases)
        named[name] = replace(workload, name=name, caveats=caveats, aliases=aliases)
    return list(named.values())


def _split(results: Results) -> list[Workload]:
    runs = results.runs.drop_duplicates([*_KEY, "phase", "trial", "repeat"], ignore_index=True)
    metrics = results.metrics
    # A million rows have only thousands of runs: match where the key changes, not every row.
    key = [*_KEY, "phase", "trial"]
    starts = np.zeros(len(metrics), bool)
    for column in key:
        codes = pd.factorize(metrics[column])[0]
        starts |= np.diff(codes, prepend=-2) != 0
    blocks = metrics.loc[starts, key].astype({"trial": "Int64"}).assign(block=range(starts.sum()))
    owners = runs[key].astype({"trial": "Int64"}).assign(run=runs.index).merge(blocks, on=key)
    first = np.flatnonzero(starts)
    sizes = np.diff(first, append=len(metrics))[owners.block]
    rows = np.repeat(first[owners.block] - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
    curves = metrics.drop(columns=_NOT_MEASURES, errors="ignore").select_dtypes("number")
    curves = curves.astype(float).take(rows).assign(run=np.repeat(owners.run.to_numpy(), sizes))
    order = np.lexsort((curves.step, curves.run))
    fresh = (np.diff(curves.run.to_numpy()[order], prepend=-1) != 0) | (
        np.diff(curves.step.to_numpy()[order], prepend=-1) != 0
    )
    curves = curves.take(order[fresh]).reset_index(drop=True)
    origin = str(results.path or results.study.get("name", "results"))
    parts = []
    for name, entry in results.study["workloads"].items():
        own = runs[runs.workload == name]
        mine = curves[curves.run.isin(own.index)] if len(own) < len(runs) else curves
        parts.append(
            Workload(name, entry["optimizers"], own, mine, entry, (results.study,), origin)
        )
    return parts


def _fits(group: list[Workload], part: Workload, chosen: bool) -> bool:
    for other in group:
        for label in [label for label in part.optimizers if label in other.optimizers]:
            if part.optimizers[label]["id"] == other.optimizers[label]["id"]:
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


def _join(parts: list[Workload]) -> Workload:
    offsets = np.cumsum([0, *(np.max(part.runs.index.to_numpy(), initial=0) + 1 for part in parts)])
    shifted = list(zip(parts, offsets, strict=False))
    runs = pd.concat(
        [
            part.runs.set_axis(part.runs.index + offset).assign(part=number)
            for number, (part, offset) in enumerate(shifted)
        ]
    )
    curves = pd.concat(
        [part.curves.assign(run=part.curves.run + offset) for part, offset in shifted],
        ignore_index=True,
    )
    optimizers, kept, caveats = {}, [], []
    for label in dict.fromkeys(label for part in parts for label in part.optimizers):
        optimizers[label], index, left_out = _one_search(
            label, parts, runs[runs.optimizer == label]
        )
        kept += index
        caveats += left_out
    runs = runs.loc[sorted(kept)]
    return replace(
        parts[0],
        optimizers=optimizers,
        runs=runs.drop(columns="part"),
        curves=curves[curves.run.isin(runs.index)],
        studies=tuple(part.studies[0] for part in parts),
        origin=", ".join(dict.fromkeys(part.origin for part in parts)),
        aliases=tuple(part.name for part in parts),
        caveats=tuple(caveats),
        timed_apart=runs.part[runs.phase == "final"].nunique() > 1,
    )


def _one_search(
    label: str, parts: list[Workload], runs: pd.DataFrame
) -> tuple[dict[str, Any], list[int], list[Caveat]]:
    """The label's largest search, with every final run of that search's winners, each seed once."""
    entries = {
        i: part.optimizers[label] for i, part in enumerate(parts) if label in part.optimizers
    }
    finals = runs[runs.phase == "final"]
    ended = finals.status.isin(ENDED)
    main = max(
        entries,
        key=lambda i: (i in set(finals.part[ended]), entries[i]["trials"], entries[i]["repeats"]),
    )
    winner = finals.repeat.astype(str) + finals.hyperparameters.astype(str)
    same_search = [i for i in entries if entries[i]["repeats"] == entries[main]["repeats"]]
    same = winner.isin(winner[finals.part == main]) & finals.part.isin(same_search)
    same |= finals.part == main
    order = pd.DataFrame({"open": ~ended, "other": finals.part != main})[same]
    pooled = finals.loc[order.sort_values(["open", "other"]).index].drop_duplicates("seed")
    left_out = finals[ended & ~same & ~finals.run_id.isin(pooled.run_id)]
    caveats = [
        Caveat(
            "mixed_conditions",
            label,
            f"{label} has final runs from two different searches. Those in {parts[main].origin} "
            f"are used, and those in {parts[i].origin} are left out. Repeat that `optbench run` "
            "with the same `tune` settings to use them all.",
        )
        for i in left_out.part.unique()
    ]
    tuning = runs[(runs.phase == "tune") & (runs.part == main)]
    entry = {**entries[main], "seeds": sorted(int(seed) for seed in pooled.seed)}
    return entry, [*tuning.index, *pooled.index], caveats
