"""Warnings about what the runs were made with: hardware, libraries, files and settings."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from optbench.analysis.finding import Finding
from optbench.phrases import listing
from optbench.sources.run_set import Caveat, RunSet
from optbench.store.description import RunGroup
from optbench.store.records import ENDED

_RERUN = "Train them together with `optbench run --rerun`."


def check(finding: Finding) -> Iterator[Caveat]:
    for find in (stale, _not_repeated, _unlike_machines, _unlike_versions, unlike_inputs):
        yield from find(finding.run_set)


def stale(run_set: RunSet) -> Iterator[Caveat]:
    labels = defaultdict(list)
    for label, entrant in run_set.optimizers.items():
        for doubt in entrant.stale:
            labels[doubt].append(label)
    for doubt, own in labels.items():
        everyone = 1 < len(own) == len(run_set.optimizers)
        for whose in [None] if everyone else own:
            yield Caveat(
                "stale",
                whose,
                f"A stored run of {whose or 'each optimizer'} {doubt}. The recipe may give other "
                "numbers now, which `optbench run --rerun` would show.",
            )


def _not_repeated(run_set: RunSet) -> Iterator[Caveat]:
    for label, entrant in run_set.optimizers.items():
        if (check := entrant.retrained) and not check.agrees:
            gaps = [
                f"its early training loss differs by {check.early_gap:.1%}"
                if check.early_gap
                else "",
                f"its result by {check.final_gap:.1f} seed deviations" if check.final_gap else "",
            ]
            how = " and ".join(gaps) if all(gaps) else gaps[0] or "it diverged"
            yield Caveat(
                "stale",
                label,
                f"A shipped run of {label} was trained again, and {how}, which is more than "
                "rounding explains. The baselines may not hold on this machine or with these "
                "libraries. Tune them here with `optbench run --rerun`.",
            )


def _trained_here(run_set: RunSet, runs: pd.DataFrame) -> pd.DataFrame:
    """Shipped runs are from another machine by design, and have a check of their own."""
    return runs[~runs.optimizer.isin([x for x, e in run_set.optimizers.items() if e.shipped])]


def _unlike_machines(run_set: RunSet) -> Iterator[Caveat]:
    finals = _trained_here(run_set, run_set.finals)
    for column, what, effect in (
        ("device", "hardware", "Their seconds cannot be compared."),
        ("devices", "numbers of devices", "Their seconds may not be comparable."),
    ):
        found = sorted(map(str, finals[column].dropna().unique())) if column in finals else []
        if len(found) > 1:
            what = f"The final runs used different {what}: {'; '.join(found)}."
            yield Caveat("mixed_conditions", None, f"{what} {effect} {_RERUN}")


def _unlike_versions(run_set: RunSet) -> Iterator[Caveat]:
    """A library that only some optimizers import is no difference between them."""
    runs, numbers = _trained_here(run_set, run_set.runs), defaultdict(set)
    for line in runs.versions.dropna().unique() if "versions" in runs else ():
        for version in line.split(", "):
            library, _, number = version.partition(" ")
            numbers[library].add(number)
    if mixed := [f"{name} {listing(sorted(own))}" for name, own in numbers.items() if len(own) > 1]:
        yield Caveat(
            "mixed_conditions",
            None,
            f"The runs used different library versions: {'; '.join(mixed)}. Numbers and seconds "
            f"may differ for that reason alone. {_RERUN}",
        )


def unlike_inputs(run_set: RunSet) -> Iterator[Caveat]:
    """Runs of several studies may share their ids, and yet have read other files or settings."""
    ended = run_set.runs[run_set.runs.status.isin(ENDED)]
    states: dict[tuple[str | None, str], set[frozenset[str | None]]] = defaultdict(set)
    groups = [[g for g in study.run_groups if g.inputs is not None] for study in run_set.studies]
    keys = dict.fromkeys(key for own in groups for g in own for key in _inputs(g))
    for own in groups:
        labels = [set(ended.optimizer[ended.run_id.isin(group.runs)]) for group in own]
        for label, key in itertools.product(set().union(*labels), keys):
            # A search may try several files, so a study's state is all that its runs had.
            had = [_inputs(g).get(key) for g, xs in zip(own, labels, strict=True) if label in xs]
            states[label if key.startswith("the optimizer's") else None, key].add(frozenset(had))
    for label in (None, *run_set.optimizers):
        if differing := [key for key in keys if len(states[label, key]) > 1]:
            whose = f"The runs of {label}" if label else "The runs"
            message = f"{whose} were made with different states of {listing(differing)}."
            yield Caveat("mixed_conditions", label, f"{message} {_RERUN}")


def _inputs(group: RunGroup) -> dict[str, str]:
    return (group.inputs or {}) | group.variables
