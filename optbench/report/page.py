"""The report's files: figures, tables and one HTML page that needs none of the others."""

import base64
import re
from collections.abc import Callable
from importlib import resources
from typing import Any

import jinja2
from matplotlib.figure import Figure

import optbench
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.score import Scores
from optbench.report import across, canvas, columns, curves, exports, searches, summaries
from optbench.report.methods import methods
from optbench.report.tables import numeric_columns

_SUFFIXES = {"json": "json", "csv": "csv", "markdown": "md", "latex": "tex"}
_FIGURES: dict[str, tuple[Callable[[Finding, canvas.Styles], Figure | None], str]] = {
    "curves": (
        curves.metric_curves,
        "The mean of the finished seeds ({seeds}), unsmoothed, with a band from the lowest to the "
        "highest. The axis is cropped to where the curves separate.{hardware}",
    ),
    "differences": (
        summaries.differences,
        "The final difference from {baseline}, with its unadjusted 95% interval, if any.",
    ),
    "tuning": (
        searches.trials,
        "Each tuning trial's final result against each tuned hyperparameter. Where several were "
        "tuned, the others vary too. An adaptive search also has its path: each setting against "
        "the trial's number, darker where the result was better.",
    ),
    "expected_best": (
        searches.expected_best,
        "The expected best of n tuning trials. A curve that has not flattened would gain from "
        "more. A diverged trial counts as its optimizer's worst finite one.",
    ),
    "diagnostics": (
        curves.diagnostics,
        "Diagnostics of the final runs: the mean over seeds, and their range.",
    ),
}
_NOTES = {
    "verdict": "Mean ± standard deviation over finished seeds at the last step; {better} is "
    "better. A verdict needs p < 0.05 after Holm's correction, and a gap beyond rounding and the "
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


def comparison_files(comparison: Comparison) -> dict[str, bytes]:
    """Every file of the report, by name."""
    files = {
        f"comparison.{suffix}": exports.export(comparison, format).encode()
        for format, suffix in _SUFFIXES.items()
    }
    findings, styles = comparison.findings, curves.styles_of(comparison)
    sections, together = [], []

    def saved(name: str, figure: Figure, caption: str) -> dict[str, str]:
        files.update({f"{name}.{kind}": canvas.encode(figure, kind) for kind in ("png", "pdf")})
        encoded = base64.b64encode(files[f"{name}.png"]).decode()
        return {"name": name, "caption": caption, "base64": encoded}

    with canvas.drawing():
        for part in comparison.across.sections:
            draw, caption = across.FIGURES.get(part.name, (None, ""))
            figure = draw and draw(comparison.across.entries[part.name], findings, styles)
            figures = [saved(part.name, figure, caption)] if figure else []
            tables = list(map(_table, part.tables))
            together.append(part._asdict() | {"tables": tables, "figures": figures})
        for number, finding in enumerate(findings, 1):
            slug = re.sub(r"[^A-Za-z0-9]+", "_", finding.run_set.name)[:40].strip("_")
            prefix = f"{number}_{slug}_" if len(findings) > 1 else ""
            figures = [saved(prefix + x[0], *x[1:]) for x in _figures(finding, findings, styles)]
            sections.append(_section(finding) | {"figures": figures})
    names = [study.name for f in findings for study in f.run_set.studies]
    names += [e.log for f in findings for e in f.run_set.optimizers.values() if e.log]
    overview = columns.varies_only_workloads(comparison)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = environment.from_string(template).render(
        title=", ".join(dict.fromkeys(names)),
        sections=sections,
        together=together,
        overview=_table(columns.across_workloads(comparison)) if overview else None,
        version=optbench.__version__,
    )
    return files | {"index.html": page.strip().encode(errors="replace")}


def score_files(scores: Scores) -> dict[str, bytes]:
    files = {
        f"scores.{suffix}": exports.export_scores(scores, format).encode()
        for format, suffix in _SUFFIXES.items()
    }
    with canvas.drawing():
        figure = summaries.profile(scores)
        return files | {f"profile.{kind}": canvas.encode(figure, kind) for kind in ("png", "pdf")}


def _figures(
    finding: Finding, findings: list[Finding], styles: canvas.Styles
) -> list[tuple[str, Figure, str]]:
    seeds = sorted({row.seeds - row.diverged for row in finding.rows} - {0}) or [0]
    devices = finding.run_set.finals.get("device")
    named = [] if devices is None else sorted(map(str, devices.dropna().unique()))
    facts = {
        "seeds": seeds[0] if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}",
        "baseline": finding.question.baseline,
        "hardware": f" Seconds are on {', '.join(named)}." if named else "",
    }
    drawn = [
        (name, draw(finding, styles), text.format(**facts))
        for name, (draw, text) in _FIGURES.items()
    ]
    family = [other for other in findings if finding.law and other.law is finding.law]
    if family and family[0] is finding:
        caption = (
            "Final results at each budget (mean ± standard deviation), each a finished schedule."
        )
        drawn.insert(1, ("budgets", summaries.budgets(family, styles), caption))
    return [(name, figure, caption) for name, figure, caption in drawn if figure is not None]


def _table(table: columns.Table, note: str = "") -> dict[str, Any]:
    return {"header": table[0], "cells": table[1], "right": numeric_columns(*table), "note": note}


def _section(finding: Finding) -> dict[str, Any]:
    verdicts = columns.verdicts(finding, "seeds", "seeds needed")
    note = _NOTES["verdict"].format(better="lower" if finding.question.goal == "min" else "higher")
    note += _NOTES["needed"] * ("seeds needed" in verdicts[0])
    details = {
        "Speed-up": _table(columns.speedups(finding), _NOTES["speedup"]),
        "Time to target": _table(
            columns.times(finding), columns.target_text(finding) + _NOTES["times"]
        ),
        "Costs": _table(columns.costs(finding), _NOTES["costs"] if finding.run_set.design else ""),
        "Hyperparameters": _table(columns.hyperparameters(finding)),
    }
    return {
        "name": finding.run_set.name,
        "headline": finding.headline,
        "table": _table(verdicts, " ".join([note, *columns.remarks(finding)])),
        "caveats": finding.caveats,
        "details": {name: table for name, table in details.items() if len(table["header"]) > 1},
        "methods": methods(finding),
    }
