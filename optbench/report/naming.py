"""A comparison under its display names and in the chosen order, for tables and sentences.

The labels are changed in the findings, and the sentences are then written afresh. Replacing words
in finished sentences would go wrong for a label such as `baseline` or `a`. A workload's warnings
are finished sentences, which hold options to type, so they keep the labels.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from optbench.analysis.across.section import Section
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.wording import Table
from optbench.common.warnings import ResultWarning
from optbench.report.presentation import Presentation

Value = TypeVar("Value")


def displayed(comparison: Comparison, presentation: Presentation) -> Comparison:
    """The comparison with its optimizers renamed and in order."""
    if not presentation.names and not presentation.order:
        return comparison
    findings = [_displayed(finding, presentation) for finding in comparison.findings]
    return replace(comparison, findings=findings)


def _displayed(finding: Finding, presentation: Presentation) -> Finding:
    def renamed(by_label: Mapping[str, Value]) -> dict[str, Value]:
        labels = sorted(by_label, key=presentation.place)
        return {presentation.name(label): by_label[label] for label in labels}

    run_set = finding.run_set
    runs = run_set.runs.assign(optimizer=run_set.runs.optimizer.map(presentation.name))
    rows = renamed({row.optimizer: row for row in finding.rows})
    searches = renamed(finding.searches)
    return replace(
        finding,
        original=finding,
        run_set=replace(run_set, optimizers=renamed(run_set.optimizers), runs=runs),
        question=replace(finding.question, baseline=presentation.name(finding.question.baseline)),
        rows=[replace(row, optimizer=name) for name, row in rows.items()],
        searches={name: replace(search, optimizer=name) for name, search in searches.items()},
        warnings=[_unmistakable(warning, presentation) for warning in finding.warnings],
        chances=renamed(finding.chances),
        withheld=renamed(finding.withheld),
        speedups=renamed(finding.speedups),
        tuned=finding.tuned and _displayed(finding.tuned, presentation),
    )


def _unmistakable(warning: ResultWarning, presentation: Presentation) -> ResultWarning:
    """The warning, which says whose it is if another optimizer is shown under its label."""
    label = warning.optimizer
    if label and label != presentation.name(label) and label in presentation.names.values():
        return replace(warning, message=f"Of {presentation.name(label)}: {warning.message}")
    return warning


def titled(section: Section, presentation: Presentation) -> Section:
    """The section with the display names of the metric and the workloads."""
    title = section.title
    if section.of_workload:
        title = presentation.title(title)
    return section._replace(
        title=title,
        tables=[_titled_table(table, presentation) for table in section.tables],
        beside=section.beside and _titled_table(section.beside, presentation),
        details=[titled(detail, presentation) for detail in section.details],
    )


def _titled_table(table: Table, presentation: Presentation) -> Table:
    header, cells = table
    if header[0] == "workload":
        cells = [[presentation.title(workload), *others] for workload, *others in cells]
    return [presentation.title(heading) for heading in header], cells
