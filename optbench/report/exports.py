"""A comparison or its scores as JSON, CSV, Markdown or LaTeX, each with all its warnings."""

import json
from typing import Any

from optbench.analysis.comparison import Comparison, flat_records
from optbench.analysis.score import Scores
from optbench.report import document, latex, markdown, tables
from optbench.report.cells import plain
from optbench.report.document import Document, Level
from optbench.report.presentation import PLAIN, Presentation


def export(comparison: Comparison, format: str, presentation: Presentation = PLAIN) -> str:
    """The comparison as `json` or `csv` with every digit, or as `markdown` or `latex` to read."""
    if format == "json":
        return json.dumps(comparison.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        records = flat_records(comparison)
        cells = [[_csv_cell(value) for value in record.values()] for record in records]
        return tables.render(list(records[0]), cells, format)
    content = document.of_comparison(comparison, Level.TABLES, presentation)
    return _rendered(content, format, presentation)


def export_scores(scores: Scores, format: str, presentation: Presentation = PLAIN) -> str:
    """The scores in one of the formats that `export` has."""
    if format == "json":
        return json.dumps(scores.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "csv":
        warnings = " ".join(f"[{warning.code}] {warning.message}" for warning in scores.warnings)
        cells = []
        for label, score in scores.scores.items():
            cells.append([str(label), repr(float(score)), warnings])
        return tables.render(["optimizer", "score", "warning_messages"], cells, format)
    return _rendered(document.of_scores(scores, Level.TABLES, presentation), format, presentation)


def _rendered(content: Document, format: str, presentation: Presentation) -> str:
    if format == "markdown":
        return markdown.render(content)
    return latex.render(content, presentation)


def _csv_cell(value: Any) -> str:
    if value is None or value == []:
        return ""
    return plain(value)
