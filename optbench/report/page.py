"""The report's files: figures, tables and one HTML page that needs none of the others."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from importlib import resources
from typing import Any

import jinja2
from PIL import Image, features

import optbench
from optbench.analysis.across.grouping import labels_of
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.headline import headline
from optbench.analysis.score import Scores
from optbench.analysis.wording import direction
from optbench.common.phrases import count
from optbench.report import columns, exports, figures, naming, summaries
from optbench.report.methods import methods
from optbench.report.presentation import PLAIN, Presentation, omission
from optbench.report.style import drawing
from optbench.report.tables import numeric_columns

_SUFFIXES = {"json": "json", "csv": "csv", "markdown": "md", "latex": "tex"}
_LARGEST_WEBP = 16383
_PIXELS_PER_INCH = 140  # at which a paper's figure is shown, so that its text is like the page's
_NOTES = {
    "verdict": "Mean ± standard deviation over finished seeds at the {step} step; {direction}. "
    "A verdict needs p < 0.05 after Holm's correction, and a gap beyond rounding and the "
    "luck of any search. Inconclusive does not mean equal.",
    "needed": " Seeds needed is an estimate of the total that would show a gap of this size four "
    "times in five.",
    "speedup": "How many times longer the baseline must train, with a finished schedule, to match "
    "each result.",
    "times": " Steps and seconds are medians over seeds, with a miss as infinite. In mean steps "
    "a miss counts as one evaluation past the end. These are not speed-ups: they are read from the "
    "middle of a schedule.",
    "costs": "Medians over finished seeds. Gradient evaluations and skipped steps are per run; a "
    "Hessian-vector product counts as two gradients. Peak memory is the compiler's figure for one "
    "training step.",
}


def comparison_files(
    comparison: Comparison, presentation: Presentation = PLAIN
) -> dict[str, bytes]:
    """Every file of the report, by name."""
    files = {
        f"comparison.{suffix}": exports.export(comparison, format, presentation).encode()
        for format, suffix in _SUFFIXES.items()
    }
    findings, shown = comparison.findings, naming.displayed(comparison, presentation)

    def saved(drawn: Iterable[figures.Drawn]) -> list[dict[str, Any]]:
        pictures = []
        for figure in drawn:
            for name, page in figure.pages():
                files.update(figures.files_of(name, page))
                facts = {"kind": figure.kind, "name": name, "caption": figure.caption}
                pictures.append(facts | _embedded(page.png, presentation))
        return pictures

    with drawing(presentation, labels_of(findings)) as look:
        together = [
            part._asdict()
            | {"tables": [_table(table, presentation) for table in part.tables]}
            | {"figures": saved(figures.of_section(part.name, comparison, look))}
            for part in shown.across.sections
        ]
        sections = [
            _section(displayed, presentation)
            | {"figures": saved(figures.of_workload(finding, findings, look))}
            for finding, displayed in zip(findings, shown.findings, strict=True)
        ]
    names = [study.name for f in findings for study in f.run_set.studies]
    names += [e.log for f in findings for e in f.run_set.optimizers.values() if e.log]
    overview = columns.varies_only_workloads(comparison)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = environment.from_string(template).render(
        title=", ".join(dict.fromkeys(names)),
        sections=sections,
        together=together,
        overview=_table(columns.across_workloads(shown), presentation) if overview else None,
        omission=omission(presentation, comparison),
        names=presentation.names,
        version=optbench.__version__,
    )
    return files | {"index.html": page.strip().encode(errors="replace")}


def score_files(scores: Scores, presentation: Presentation = PLAIN) -> dict[str, bytes]:
    files = {
        f"scores.{suffix}": exports.export_scores(scores, format, presentation).encode()
        for format, suffix in _SUFFIXES.items()
    }
    with drawing(presentation, scores.labels) as look:
        (page,) = summaries.profile(scores, look).pages()
    return files | figures.files_of("profile", page)


def _embedded(png: bytes, presentation: Presentation) -> dict[str, Any]:
    """A picture for the page, where WebP takes less than half the bytes."""
    picture, data, kind = Image.open(io.BytesIO(png)), png, "png"
    if max(picture.size) <= _LARGEST_WEBP and features.check("webp"):
        picture.convert("RGB").save(buffer := io.BytesIO(), "webp", quality=85, method=0)
        data, kind = buffer.getvalue(), "webp"
    if presentation.width:
        width = round(presentation.width * _PIXELS_PER_INCH)
    else:
        width = picture.width
    size = {"width": width, "height": round(width * picture.height / picture.width)}
    return size | {"source": f"data:image/{kind};base64,{base64.b64encode(data).decode()}"}


def _table(table: columns.Table, presentation: Presentation, note: str = "") -> dict[str, Any]:
    header, cells = naming.titled(table, presentation)
    return {"header": header, "cells": cells, "right": numeric_columns(*table), "note": note}


def _tally(finding: Finding) -> str:
    """What a folded workload says of itself."""
    verdicts = Counter(row.verdict for row in finding.rows)
    counts = [f"{verdicts[x]} {x}" for x in ("better", "worse", "inconclusive") if verdicts[x]]
    parts = []
    if counts:
        parts = [f"Against {finding.question.baseline}: {', '.join(counts)}."]
    whole = [row for row in finding.rows if row.mean is not None and not row.diverged]
    if finding.withheld:
        parts.append(f"{count(len(finding.withheld), 'verdict')} withheld.")
    elif len(finding.rows) > 1 and whole and finding.gate.has_order:
        best = min(whole, key=lambda row: finding.question.sign * (row.mean or 0))
        parts.append(f"Best mean: {best.optimizer}.")
    parts += [f"{count(len(finding.warnings), 'warning')}."] if finding.warnings else []
    return " ".join(parts)


def _section(finding: Finding, presentation: Presentation) -> dict[str, Any]:
    verdicts = columns.verdicts(finding, "seeds", "seeds needed")
    note = _NOTES["verdict"].format(
        step="best" if finding.run_set.selects_best else "last",
        direction=direction(finding.question),
    )
    note += _NOTES["needed"] * ("seeds needed" in verdicts[0])
    details = {
        "Speed-up": (columns.speedups(finding), _NOTES["speedup"]),
        "Time to target": (columns.times(finding), columns.target_text(finding) + _NOTES["times"]),
        "Costs": (columns.costs(finding), _NOTES["costs"] if finding.run_set.design else ""),
        "Hyperparameters": (columns.hyperparameters(finding), ""),
    }
    return {
        "name": presentation.title(finding.run_set.name),
        "headline": headline(finding),
        "tally": _tally(finding),
        "table": _table(verdicts, presentation, " ".join([note, *columns.remarks(finding)])),
        "warnings": finding.warnings,
        "details": {
            name: _table(table, presentation, text)
            for name, (table, text) in details.items()
            if len(table[0]) > 1
        },
        "methods": methods(finding),
    }
