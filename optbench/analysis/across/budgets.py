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
    groups = grouped((x for x in findings if x.law), lambda finding: id(finding.law))
    return [sorted(group, key=lambda finding: finding.budget() or 0) for group in groups]


def entries(findings: Sequence[Finding]) -> list[Entry]:
    return [
        Entry([x.run_set.name for x in own], own[0].run_set.parameters, own[0].run_set.batch_size)
        for own in families(findings)
    ]


def section(found: list[Entry], findings: Sequence[Finding]) -> Section | None:
    """A study knows its budgets. Those of logs are an inference, which the reader must see."""
    logs = {finding.run_set.name for finding in findings if not finding.run_set.design}
    found = [entry for entry in found if entry.workloads[0] in logs]
    if not found:
        return None
    cells = [
        [
            ", ".join(x.workloads),
            *(f"{n:,}" if n else NOTHING for n in (x.parameters, x.batch_size)),
        ]
        for x in found
    ]
    return Section(
        "budgets",
        "Budgets",
        f"The speed-ups take the logs' workloads to be budgets of {count(len(found), 'problem')}.",
        [without_empty_columns(["workloads", "parameters", "batch size"], cells)],
        "Workloads with the same parameters and batch size are taken to differ only in length, and "
        "each to be a finished schedule.",
    )
