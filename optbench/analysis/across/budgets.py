"""Which workloads were taken to be budgets of one problem, for the speed-up."""

from collections.abc import Sequence
from dataclasses import dataclass

from optbench.analysis.across.section import Section
from optbench.analysis.finding import Finding
from optbench.analysis.wording import NOTHING, without_empty_columns
from optbench.common.grouping import grouped
from optbench.common.phrases import count


@dataclass(frozen=True)
class Entry:
    workloads: list[str]
    parameters: int | None
    batch_size: int | None


def families(findings: Sequence[Finding]) -> list[list[Finding]]:
    """The workloads that share a fitted law, each from its shortest to its longest."""
    fitted = [finding for finding in findings if finding.law]
    groups = grouped(fitted, lambda finding: id(finding.law))
    return [sorted(group, key=lambda finding: finding.budget() or 0) for group in groups]


def entries(findings: Sequence[Finding]) -> list[Entry]:
    """An entry for each problem that has a fitted law."""
    found = []
    for family in families(findings):
        names = [finding.run_set.name for finding in family]
        shortest = family[0].run_set
        found.append(Entry(names, shortest.parameters, shortest.batch_size))
    return found


def section(found: list[Entry], findings: Sequence[Finding]) -> Section | None:
    """The budgets of logs, which are an inference that the reader must see. A study's are known."""
    logs = {finding.run_set.name for finding in findings if not finding.run_set.design}
    found = [entry for entry in found if entry.workloads[0] in logs]
    if not found:
        return None
    cells = []
    for entry in found:
        row = [", ".join(entry.workloads)]
        for number in (entry.parameters, entry.batch_size):
            row.append(f"{number:,}" if number else NOTHING)
        cells.append(row)
    return Section(
        "budgets",
        "Budgets",
        f"The speed-ups take the logs' workloads to be budgets of {count(len(found), 'problem')}.",
        [without_empty_columns(["workloads", "parameters", "batch size"], cells)],
        "Workloads with the same parameters and batch size are taken to differ only in length, and "
        "each to be a finished schedule.",
    )
