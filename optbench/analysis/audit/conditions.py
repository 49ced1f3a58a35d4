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
    run_set = finding.run_set
    yield from stale(run_set)
    yield from not_repeated(run_set)
    yield from _unlike_machines(run_set)
    yield from _unlike_products(run_set)
    yield from _unlike_versions(run_set)
    yield from unlike_inputs(run_set)


def stale(run_set: RunSet) -> Iterator[ResultWarning]:
    """Stored runs that the recipe may no longer give."""
    labels_by_reason = defaultdict(list)
    for label, optimizer in run_set.optimizers.items():
        for reason in optimizer.stale:
            labels_by_reason[reason].append(label)
    advice = "The recipe may give other numbers now. To see, add `--rerun` to the study's command."
    for reason, labels in labels_by_reason.items():
        if 1 < len(labels) == len(run_set.optimizers):
            yield ResultWarning("stale", None, f"A stored run of each optimizer {reason}. {advice}")
            continue
        for label in labels:
            yield ResultWarning("stale", label, f"A stored run of {label} {reason}. {advice}")


def not_repeated(run_set: RunSet) -> Iterator[ResultWarning]:
    """Shipped baselines that were not checked on this machine, or that failed the check."""
    if _shipped_labels(run_set) and not run_set.retrained:
        message = "No shipped run has been trained again, to show that the baselines hold here."
        yield ResultWarning("unchecked_baselines", None, f"{message} Repeat the study's command.")
    for label, retraining in run_set.retrained.items():
        if retraining.agrees:
            continue
        gaps = []
        if retraining.early_loss_share:
            gaps.append(f"{retraining.early_loss_share:.1%} in its early training loss")
        if retraining.final_deviations:
            gaps.append(f"{retraining.final_deviations:.1f} seed deviations in its result")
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


def _shipped_labels(run_set: RunSet) -> list[str]:
    return [label for label, optimizer in run_set.optimizers.items() if optimizer.shipped_seeds]


def trained_here(run_set: RunSet, runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that were not shipped. Those are from another machine, and have their own check."""
    shipped = _shipped_labels(run_set)
    if not shipped:
        return runs
    return runs[~runs.optimizer.isin(shipped)]


def _unlike_machines(run_set: RunSet) -> Iterator[ResultWarning]:
    finals = trained_here(run_set, run_set.final_runs)
    for column, what, effect in (
        ("device", "hardware", "Their seconds cannot be compared."),
        ("devices", "numbers of devices", "Their seconds may not be comparable."),
    ):
        if column not in finals:
            continue
        found = sorted(map(str, finals[column].dropna().unique()))
        if len(found) > 1:
            message = f"The final runs used different {what}: {'; '.join(found)}."
            yield ResultWarning("mixed_conditions", None, f"{message} {effect} {_RERUN}")


def _unlike_products(run_set: RunSet) -> Iterator[ResultWarning]:
    """Shipped runs may be from other hardware, but not from other arithmetic."""
    finals = run_set.final_runs
    if "device" not in finals or not _shipped_labels(run_set):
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
    if "versions" not in run_set.runs:
        return
    numbers = defaultdict(set)
    for line in trained_here(run_set, run_set.runs).versions.dropna().unique():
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
