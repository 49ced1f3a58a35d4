"""Warnings about where a search's winner lies, against the bounds and ranges that were stated."""

import math
from collections.abc import Iterator

from optbench.analysis.finding import Finding
from optbench.common.warnings import ResultWarning
from optbench.recipe.spaces import is_number


def on_bound(finding: Finding) -> Iterator[ResultWarning]:
    """Winners that the search could not follow any further."""
    for label, key, value in _chosen_values(finding):
        bounds = finding.run_set.optimizers[label].bounds.get(key)
        if bounds is None:
            continue
        for side, bound in zip(("lower", "upper"), bounds, strict=True):
            if _is_on(value, bound, bounds[1] - bounds[0]):
                yield ResultWarning(
                    "on_bound",
                    label,
                    f"{label}'s best {key}, {value:g}, is on its {side} bound. If values beyond "
                    "that make sense, widen its `within`.",
                )


def _is_on(value: float, bound: float, width: float) -> bool:
    """Trials have three digits, and on a logarithmic scale they only come close to zero."""
    is_close = math.isclose(value, bound, rel_tol=0.01, abs_tol=1e-6 * width)
    return is_close and abs(value - bound) <= 0.01 * width


def outside_range(finding: Finding) -> Iterator[ResultWarning]:
    """Winners beyond the range that a plug-in declares, whose author may have meant a limit."""
    for label, key, value in _chosen_values(finding):
        optimizer = finding.run_set.optimizers[label]
        if key not in optimizer.declared_ranges or key in optimizer.bounds:
            continue
        low, high = optimizer.declared_ranges[key]
        if not low <= value <= high:
            yield ResultWarning(
                "outside_range",
                label,
                f"{label}'s best {key}, {value:g}, is outside the range from {low:g} to {high:g} "
                "that it declares, which is only where the search starts. If such a value makes "
                f"no sense, declare `{key}=optbench.within({low:g}, {high:g})`.",
            )


def _chosen_values(finding: Finding) -> Iterator[tuple[str, str, float]]:
    """Each optimizer's label, with each searched key and a value that a winner has for it."""
    for row in finding.rows:
        for key in finding.run_set.optimizers[row.optimizer].space:
            values = [settings.get(key) for settings in row.hyperparameters]
            for value in sorted(
                {value for value in values if value is not None and is_number(value)}
            ):
                yield row.optimizer, key, value
