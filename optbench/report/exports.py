"""A comparison or its scores as JSON, CSV, Markdown or LaTeX, each with all its warnings."""

import json
from collections.abc import Iterable
from typing import Any

from optbench.analysis.across.section import Section
from optbench.analysis.comparison import Comparison, flat_records
from optbench.analysis.finding import Finding
from optbench.analysis.headline import headline
from optbench.analysis.score import Scores
from optbench.report import columns, naming, tables
from optbench.report.fitted_tables import fitted
from optbench.report.presentation import PLAIN, Presentation


def export(comparison: Comparison, format: str, presentation: Presentation = PLAIN) -> str:
    """The comparison as `json` or `csv` with every digit, or as `markdown` or `latex` to read."""
    if format == "json":
        return json.dumps(comparison.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        records = flat_records(comparison)
        cells = [[_csv_cell(value) for value in record.values()] for record in records]
        return tables.render(list(records[0]), cells, format)
    shown = naming.displayed(comparison, presentation)
    parts = [_across(section, format, presentation) for section in shown.across.sections]
    # Only a ranking comes before the workloads.
    parts.insert(bool(shown.across.entries["ranking"]), _workloads(shown, format, presentation))
    return _between(format).join(parts)


def _across(section: Section, format: str, presentation: Presentation) -> str:
    title = f"### {section.title}\n" if format == "markdown" else f"% {section.title}\n"
    opening = title + _notes([section.headline], format)
    opening += "\n" if format == "markdown" else "\\smallskip\n"
    notes = [section.note, *_warnings(section.warnings)]
    raised = section.name == "ranking" and format == "latex"
    if raised:
        parts = list(map(_with_raised_marks, section.tables))
    else:
        parts = section.tables
    return opening + _tables(parts, format, presentation) + _notes(notes, format)


def _with_raised_marks(ranking: columns.Table) -> columns.Table:
    """In print, `1.86?` looks like a typing error."""
    header, cells = ranking
    return header, [
        [*row[:2], *(x[:-1] + x[-1:].translate(tables.RAISED) for x in row[2:])] for row in cells
    ]


def _workloads(comparison: Comparison, format: str, presentation: Presentation) -> str:
    findings = comparison.findings
    if columns.varies_only_workloads(comparison):
        parts = columns.in_two(columns.across_workloads(comparison))
        named = [(f"{presentation.title(finding.run_set.name)}: ", finding) for finding in findings]
        remarks = [name + text for name, finding in named for text in columns.asides(finding)]
        warnings = [text for name, finding in named for text in _warnings(finding.warnings, name)]
        return _tables(parts, format, presentation) + _notes([" ".join(remarks), *warnings], format)
    sections = (_section(x, format, len(findings) > 1, presentation) for x in findings)
    return _between(format).join(sections)


def _section(
    finding: Finding, format: str, one_of_several: bool, presentation: Presentation
) -> str:
    name = presentation.title(finding.run_set.name)
    if format == "markdown":
        title = f"### {tables.markdown(name)}\n\n{tables.prose(headline(finding), format)}\n\n"
        more = ["seeds", "trials", "steps to target", "seconds to target", "ms per step"]
        parts = [columns.verdicts(finding, *more), columns.speedups(finding)]
    else:
        # Three narrow tables, because one wide one would not fit a page.
        title = f"% {tables.printable(name)}: {tables.printable(headline(finding))}\n"
        if finding.reservations:  # a comment would never reach the reader
            title += _notes([headline(finding)], format) + "\\smallskip\n"
        more = ["seeds", "trials", "steps to target", "ms per step"]
        parts = [
            columns.verdicts(finding),
            columns.table(finding, *more),
            columns.speedups(finding),
        ]
        if one_of_several:
            parts = [([finding.run_set.name, *header[1:]], cells) for header, cells in parts]
    remarks = [
        *(finding.terms if format == "latex" else ()),  # whose headline is only a comment
        columns.target_text(finding),
        *columns.remarks(finding),
        *columns.exceptions(finding),
    ]
    notes = [" ".join(filter(None, remarks)), *_warnings(finding.warnings)]
    return title + _tables(parts, format, presentation) + _notes(notes, format)


def _between(format: str) -> str:
    if format == "latex":
        return "\n\\medskip\n"
    return "\n"


def _tables(parts: list[columns.Table], format: str, presentation: Presentation) -> str:
    parts = [naming.titled(part, presentation) for part in parts if len(part[0]) > 1]
    if format == "latex" and (width := presentation.width):
        texts = [text for part in parts for text in fitted(part, width, presentation.points)]
    else:
        texts = [tables.render(*part, format) for part in parts]
    if format == "latex":
        # At full size a verdict table is wider than an article's text.
        opening = r"{\noindent\small\setlength{\tabcolsep}{3.5pt}%"
        texts = [f"{opening}\n{text}\\par}}\n" for text in texts]
    return _between(format).join(texts)


def _warnings(warnings: Iterable[Any], prefix: str = "") -> list[str]:
    return [f"Warning (`{warning.code}`): {prefix}{warning.message}" for warning in warnings]


def _notes(paragraphs: list[str], format: str) -> str:
    """Paragraphs that show below the tables, since a comment would never reach a reader."""
    texts = [tables.prose(text, format) for text in paragraphs if text]
    if format == "markdown":
        return "".join(f"\n{text}\n" for text in texts)
    opening = "\\smallskip\n{\\noindent\\footnotesize\\raggedright "
    return "".join(f"{opening}{text}\\par}}\n" for text in texts)


def _csv_cell(value: Any) -> str:
    if value is None or value == []:
        return ""
    return columns.plain(value)


def export_scores(scores: Scores, format: str, presentation: Presentation = PLAIN) -> str:
    if format == "json":
        return json.dumps(scores.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        warnings = " ".join(f"[{x.code}] {x.message}" for x in scores.warnings)
        cells = [[str(label), repr(float(x)), warnings] for label, x in scores.scores.items()]
        return tables.render(["optimizer", "score", "warning_messages"], cells, format)
    header, cells = columns.scores_table(scores)
    cells = [[presentation.name(label), *rest] for label, *rest in cells]
    if format == "latex" and presentation.width:
        table = _tables([(header, cells)], format, presentation)
    else:
        table = tables.render(header, cells, format)
    notes = _notes(_warnings(scores.warnings), format)
    return table + "\\par\n" * bool(notes and format == "latex") + notes
