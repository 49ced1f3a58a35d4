"""Warnings about what the runs were made with: hardware, libraries, files and settings."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from optbench.analysis.evidence.inputs import differing_inputs
from optbench.analysis.finding import Finding
from optbench.analysis.run_sets.run_set import RunSet
from optbench.common.phrases import listing
from optbench.common.warnings import ResultWarning
from optbench.store.device_names import rounds_products

_RERUN = "To train them together, add `--rerun` to the study's command."


def check(finding: Finding) -> Iterator[ResultWarning]:
    finders = stale, not_repeated, _unlike_machines, _unlike_products, _unlike_versions
    for find in (*finders, unlike_inputs):
        yield from find(finding.run_set)


def stale(run_set: RunSet) -> Iterator[ResultWarning]:
    labels = defaultdict(list)
    for label, entrant in run_set.optimizers.items():
        for doubt in entrant.stale:
            labels[doubt].append(label)
    for doubt, own in labels.items():
        everyone = 1 < len(own) == len(run_set.optimizers)
        for whose in [None] if everyone else own:
            yield ResultWarning(
                "stale",
                whose,
                f"A stored run of {whose or 'each optimizer'} {doubt}. The recipe may give other "
                "numbers now. To see, add `--rerun` to the study's command.",
            )


def not_repeated(run_set: RunSet) -> Iterator[ResultWarning]:
    entrants = run_set.optimizers
    if any(x.shipped_seeds for x in entrants.values()) and not run_set.retrained:
        message = "No shipped run has been trained again, to show that the baselines hold here."
        yield ResultWarning("unchecked_baselines", None, f"{message} Repeat the study's command.")
    for label, check in run_set.retrained.items():
        if not check.agrees:
            early, final = check.early_loss_share, check.final_deviations
            gaps = []
            if early:
                gaps = [f"{early:.1%} in its early training loss"]
            gaps += [f"{final:.1f} seed deviations in its result"] if final else []
            how = "diverged"
            if gaps:
                how = f"differed by {listing(gaps)}"
            yield ResultWarning(
                "baselines_differ",
                label,
                f"A shipped run of {label} was trained again and {how}, which is more than "
                "rounding explains. The baselines may not hold on this machine or with these "
                "libraries. To tune them here, add `--rerun` to the study's command.",
            )


def trained_here(run_set: RunSet, runs: pd.DataFrame) -> pd.DataFrame:
    """Shipped runs are from another machine by design, and have a check of their own."""
    return runs[~runs.optimizer.isin([x for x, e in run_set.optimizers.items() if e.shipped_seeds])]


def _unlike_machines(run_set: RunSet) -> Iterator[ResultWarning]:
    finals = trained_here(run_set, run_set.finals)
    for column, what, effect in (
        ("device", "hardware", "Their seconds cannot be compared."),
        ("devices", "numbers of devices", "Their seconds may not be comparable."),
    ):
        found = []
        if column in finals:
            found = sorted(map(str, finals[column].dropna().unique()))
        if len(found) > 1:
            what = f"The final runs used different {what}: {'; '.join(found)}."
            yield ResultWarning("mixed_conditions", None, f"{what} {effect} {_RERUN}")


def _unlike_products(run_set: RunSet) -> Iterator[ResultWarning]:
    """Shipped runs may be from other hardware, but not from other arithmetic."""
    finals = run_set.finals
    if "device" not in finals or not any(x.shipped_seeds for x in run_set.optimizers.values()):
        return
    known = finals.dropna(subset="device")
    rounded = known.device.map(lambda names: rounds_products(names.split(" then "))).astype(bool)
    if rounded.any() and not rounded.all():
        labels = listing(list(known.optimizer[rounded].unique()))
        yield ResultWarning(
            "mixed_conditions",
            None,
            f"Runs of {labels} had an accelerator's rounded matrix products (TF32 or bfloat16), "
            f"and the others full float32. Results may differ for that reason alone. {_RERUN}",
        )


def _unlike_versions(run_set: RunSet) -> Iterator[ResultWarning]:
    """A library that only some optimizers import is no difference between them."""
    runs, numbers = trained_here(run_set, run_set.runs), defaultdict(set)
    for line in runs.versions.dropna().unique() if "versions" in runs else ():
        for version in line.split(", "):
            library, _, number = version.partition(" ")
            numbers[library].add(number)
    mixed = [f"{name} {listing(sorted(own))}" for name, own in numbers.items() if len(own) > 1]
    if mixed:
        yield ResultWarning(
            "mixed_conditions",
            None,
            f"The runs used different library versions: {'; '.join(mixed)}. Numbers and seconds "
            f"may differ for that reason alone. {_RERUN}",
        )


def unlike_inputs(run_set: RunSet) -> Iterator[ResultWarning]:
    for label, differing in differing_inputs(run_set).items():
        whose = "The runs"
        if label:
            whose = f"The runs of {label}"
        message = f"{whose} were made with different states of {listing(differing)}."
        yield ResultWarning("mixed_conditions", label, f"{message} {_RERUN}")
