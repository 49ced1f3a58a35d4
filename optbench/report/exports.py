"""A comparison or its scores as JSON, CSV, Markdown or LaTeX, each with all its warnings."""

import json
from collections.abc import Iterable
from typing import Any

from optbench.analysis.across.section import Section
from optbench.analysis.comparison import Comparison, flat_records
from optbench.analysis.finding import Finding
from optbench.analysis.score import Scores
from optbench.report import columns, tables


def export(comparison: Comparison, format: str) -> str:
    """The comparison as `json` or `csv` with every digit, or as `markdown` or `latex` to read."""
    if format == "json":
        return json.dumps(comparison.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        records = flat_records(comparison)
        cells = [[_csv_cell(value) for value in record.values()] for record in records]
        return tables.render(list(records[0]), cells, format)
    together = [_across(section, format) for section in comparison.across.sections]
    together.insert(bool(comparison.across.entries["ranking"]), _workloads(comparison, format))
    return _between(format).join(together)


def _across(section: Section, format: str) -> str:
    title = f"### {section.title}\n" if format == "markdown" else f"% {section.title}\n"
    opening = title + _notes([section.headline], format) + "\n" * (format == "markdown")
    notes = [section.note, *_warnings(section.caveats)]
    return opening + _tables(section.tables, format) + _notes(notes, format)


def _workloads(comparison: Comparison, format: str) -> str:
    findings = comparison.findings
    if columns.varies_only_workloads(comparison):
        parts = columns.in_two(columns.across_workloads(comparison))
        named = [(f"{finding.run_set.name}: ", finding) for finding in findings]
        remarks = [name + text for name, finding in named for text in columns.asides(finding)]
        warnings = [text for name, finding in named for text in _warnings(finding.caveats, name)]
        return _tables(parts, format) + _notes([" ".join(remarks), *warnings], format)
    return _between(format).join(_section(x, format, len(findings) > 1) for x in findings)


def _section(finding: Finding, format: str, one_of_several: bool) -> str:
    name = finding.run_set.name
    if format == "markdown":
        title = f"### {tables.markdown(name)}\n\n{tables.prose(finding.headline, format)}\n\n"
        more = ["seeds", "trials", "steps to target", "seconds to target", "ms per step"]
        parts = [columns.verdicts(finding, *more), columns.speedups(finding)]
    else:
        # Three narrow tables, because one wide one would not fit a page.
        title = f"% {tables.printable(name)}: {tables.printable(finding.headline)}\n"
        more = ["seeds", "trials", "steps to target", "ms per step"]
        parts = [
            columns.verdicts(finding),
            columns.table(finding, *more),
            columns.speedups(finding),
        ]
        if one_of_several:
            parts = [([name, *header[1:]], cells) for header, cells in parts]
    remarks = [
        *(finding.terms if format == "latex" else ()),  # whose headline is only a comment
        columns.target_text(finding),
        *columns.remarks(finding),
        *columns.exceptions(finding),
    ]
    notes = [" ".join(filter(None, remarks)), *_warnings(finding.caveats)]
    return title + _tables(parts, format) + _notes(notes, format)


def _between(format: str) -> str:
    return "\n\\medskip\n" if format == "latex" else "\n"


def _tables(parts: list[columns.Table], format: str) -> str:
    texts = [tables.render(*part, format) for part in parts if len(part[0]) > 1]
    if format == "latex":
        # At full size a verdict table is wider than an article's text.
        opening = r"{\noindent\small\setlength{\tabcolsep}{3.5pt}%"
        texts = [f"{opening}\n{text}\\par}}\n" for text in texts]
    return _between(format).join(texts)


def _warnings(caveats: Iterable[Any], prefix: str = "") -> list[str]:
    return [f"Warning (`{caveat.code}`): {prefix}{caveat.message}" for caveat in caveats]


def _notes(paragraphs: list[str], format: str) -> str:
    """Paragraphs that show below the tables, since a comment would never reach a reader."""
    texts = [tables.prose(text, format) for text in paragraphs if text]
    if format == "markdown":
        return "".join(f"\n{text}\n" for text in texts)
    opening = "\\smallskip\n{\\noindent\\footnotesize\\raggedright "
    return "".join(f"{opening}{text}\\par}}\n" for text in texts)


def _csv_cell(value: Any) -> str:
    return "" if value is None or value == [] else columns.plain(value)


def export_scores(scores: Scores, format: str) -> str:
    if format == "json":
        return json.dumps(scores.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        warnings = " ".join(f"[{x.code}] {x.message}" for x in scores.cautions)
        cells = [[str(label), repr(float(x)), warnings] for label, x in scores.scores.items()]
        return tables.render(["optimizer", "score", "warning_messages"], cells, format)
    table = tables.render(*columns.scores_table(scores), format)
    notes = _notes(_warnings(scores.cautions), format)
    return table + "\\par\n" * bool(notes and format == "latex") + notes
