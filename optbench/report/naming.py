"""A comparison under its display names and in the chosen order, for tables and sentences.

The labels are changed in the findings, and the sentences are then written afresh. Replacing words
in finished sentences would go wrong for a label such as `baseline` or `a`. A workload's warnings
are finished sentences, which hold options to type, so they keep the labels.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TypeVar

from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.wording import Table
from optbench.report.presentation import Presentation

Value = TypeVar("Value")


def displayed(comparison: Comparison, presentation: Presentation) -> Comparison:
    if not presentation.names and not presentation.order:
        return comparison
    return replace(comparison, findings=[_finding(x, presentation) for x in comparison.findings])


def _finding(finding: Finding, presentation: Presentation) -> Finding:
    name, run_set = presentation.name, finding.run_set

    def keyed(by_label: Mapping[str, Value]) -> dict[str, Value]:
        return {name(label): by_label[label] for label in sorted(by_label, key=presentation.place)}

    runs = run_set.runs.assign(optimizer=run_set.runs.optimizer.map(name))
    rows = keyed({row.optimizer: row for row in finding.rows})
    same = {field.name: getattr(finding, field.name) for field in fields(Finding)}
    # A label in a warning would be read as the other optimizer that is shown under it.
    mistaken = {x for x in run_set.optimizers if x != name(x) and x in presentation.names.values()}
    same["warnings"] = [
        replace(x, message=f"Of {name(x.optimizer)}: {x.message}") if x.optimizer in mistaken else x
        for x in finding.warnings
    ]
    return replace(
        Finding(**same),
        original=finding,
        run_set=replace(run_set, optimizers=keyed(run_set.optimizers), runs=runs),
        question=replace(finding.question, baseline=name(finding.question.baseline)),
        rows=[replace(row, optimizer=text) for text, row in rows.items()],
        searches={text: replace(x, optimizer=text) for text, x in keyed(finding.searches).items()},
        chances=keyed(finding.chances),
        withheld=keyed(finding.withheld),
        speedups=keyed(finding.speedups),
        tuned=finding.tuned and _finding(finding.tuned, presentation),
    )


def titled(table: Table, presentation: Presentation) -> Table:
    """With the display names of the metric and the workloads, where they head a column or a row."""
    header, cells = table
    if header[0] == "workload":
        cells = [[presentation.title(first), *rest] for first, *rest in cells]
    return list(map(presentation.title, header)), cells
