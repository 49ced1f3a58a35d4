"""The one document that a comparison or its scores become, whatever the format.

What a report says is decided here and in the modules that this one calls. The renderers
(terminal.py, markdown.py, latex.py and page.py) lay a document out, and choose none of it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from optbench.analysis.across.section import Section
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.score import Scores
from optbench.report import brief, columns, naming, sections
from optbench.report.presentation import PLAIN, Presentation, omission


class Level(Enum):
    """How much a document says."""

    BRIEF = auto()  # for a terminal, with each fact once
    TABLES = auto()  # to paste elsewhere: each workload's main tables, with all its warnings
    FULL = auto()  # also the costs, hyperparameters, figures and methods


@dataclass(frozen=True)
class Document:
    sections: list[Section]
    title: str = ""
    notice: str = ""  # on what the figures leave out
    display_names: Mapping[str, str] = field(default_factory=dict)  # by the optimizer's label


def of_comparison(
    comparison: Comparison, level: Level, presentation: Presentation = PLAIN
) -> Document:
    """The document of a comparison, with the display names and the order that were chosen."""
    shown = naming.displayed(comparison, presentation)
    if level is Level.BRIEF:
        content = brief.sections_of(shown)
    elif level is Level.TABLES:
        content = _main_tables(shown, presentation)
    else:
        content = _everything(shown, presentation)
    return Document(
        [naming.titled(section, presentation) for section in content],
        title=_sources(comparison.findings),
        notice=omission(presentation, comparison),
        display_names=presentation.names,
    )


def of_scores(scores: Scores, level: Level, presentation: Presentation = PLAIN) -> Document:
    """The document of AlgoPerf's scores, which is one table."""
    header, cells = columns.scores_table(scores)
    named = [[presentation.name(label), *others] for label, *others in cells]
    warnings = list(scores.warnings)
    if level is Level.BRIEF:
        warnings = [warning for warning in warnings if not warning.shown]
    return Document([Section("scores", tables=[(header, named)], warnings=warnings)])


def _main_tables(comparison: Comparison, presentation: Presentation) -> list[Section]:
    """Any ranking, the workloads, and then the other answers across them."""
    findings = comparison.findings
    if sections.varies_only_workloads(findings):
        workloads = [sections.overview(findings, presentation)]
    else:
        workloads = [sections.workload(finding) for finding in findings]
    across = comparison.across.sections
    ranking = [section for section in across if section.name == "ranking"]
    others = [section for section in across if section.name != "ranking"]
    return [*ranking, *workloads, *others]


def _everything(comparison: Comparison, presentation: Presentation) -> list[Section]:
    """The answers across workloads, and then each workload in full."""
    findings = comparison.findings
    content = [section._replace(figures=[section.name]) for section in comparison.across.sections]
    if sections.varies_only_workloads(findings):
        results, costs = columns.across_workloads(findings)
        content.append(Section("workloads", "Workloads", tables=[results], beside=costs))
    elif content or len(findings) > 1:
        content.append(Section("workloads", "Workloads"))
    for number, finding in enumerate(findings, 1):
        content.append(sections.workload_in_full(finding, number))
    return content


def _sources(findings: list[Finding]) -> str:
    """The names of the studies and logs that were compared."""
    studies = []
    logs = []
    for finding in findings:
        studies += [study.name for study in finding.run_set.studies]
        logs += [info.log for info in finding.run_set.optimizers.values() if info.log]
    return ", ".join(dict.fromkeys(studies + logs))
