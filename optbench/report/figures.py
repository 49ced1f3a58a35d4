"""Which figures a report has, with their captions and their files."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.report import across, curves, ranks, searches, summaries
from optbench.report.canvas import Canvas, Page
from optbench.report.style import Look
from optbench.store.report_folder import FIGURE_DATA

_OF_A_WORKLOAD: dict[str, tuple[Callable[[Finding, Look], Canvas | None], str]] = {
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
_ACROSS: dict[str, tuple[Callable[[Any, list[Finding], Look], Canvas | None], str]] = {
    "overall": (
        ranks.ranks,
        "Each optimizer's rank on each workload, with its verdict against the baseline.",
    ),
    "sizes": (
        across.speedups,
        "The speed-up against the model's size. A triangle marks a result that the baseline's law "
        "never reaches.",
    ),
    "transfer": (
        across.rates,
        "Each tuning trial's result against its rate, cropped to the valley. Where other settings "
        "were searched too, they vary between the points, which are then not joined.",
    ),
    "critical_batch": (across.batches, "Steps to the target against the batch size, with the fit."),
}
_BUDGETS = "Final results at each budget (mean ± standard deviation), each a finished schedule."


class Drawn(NamedTuple):
    kind: str
    name: str  # of its files
    caption: str
    canvas: Canvas

    def pages(self) -> Iterator[tuple[str, Page]]:
        """A figure that is too tall for a paper goes on in `NAME_2`, `NAME_3` and so on."""
        for number, page in enumerate(self.canvas.pages(), 1):
            yield self.name + f"_{number}" * (number > 1), page


def files_of(name: str, page: Page) -> dict[str, bytes]:
    return {f"{name}.png": page.png, f"{name}.pdf": page.pdf, name + FIGURE_DATA: page.csv}


def of_section(name: str, comparison: Comparison, look: Look) -> Iterator[Drawn]:
    """The figure of an answer across workloads, if it has one."""
    if name in _ACROSS:
        (draw, caption), entries = _ACROSS[name], comparison.across.entries[name]
        chosen, look = look.presentation, look.among(entry.optimizer for entry in entries)
        entries = [entry for entry in entries if entry.optimizer not in chosen.hidden]
        entries.sort(key=lambda entry: chosen.place(entry.optimizer))
        if entries and (canvas := draw(entries, comparison.findings, look)):
            yield Drawn(name, name, caption, canvas)


def of_workload(finding: Finding, findings: list[Finding], look: Look) -> Iterator[Drawn]:
    """One at a time, since a grid of panels takes much memory."""
    slug = re.sub(r"[^A-Za-z0-9]+", "_", finding.run_set.name)[:40].strip("_")
    prefix = ""
    if len(findings) > 1:
        prefix = f"{findings.index(finding) + 1}_{slug}_"
    seeds = sorted({row.seeds - row.diverged for row in finding.rows} - {0}) or [0]
    devices = finding.run_set.finals.get("device")
    if devices is None:
        named = []
    else:
        named = sorted(map(str, devices.dropna().unique()))
    facts = {
        "seeds": seeds[0] if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}",
        "baseline": look.presentation.name(finding.question.baseline),
        "hardware": f" Seconds are on {', '.join(named)}." if named else "",
    }
    look = look.among(finding.run_set.optimizers)
    family = [other for other in findings if finding.law and other.law is finding.law]
    for kind, (draw, caption) in _OF_A_WORKLOAD.items():
        canvas = draw(finding, look)
        if canvas:
            yield Drawn(kind, prefix + kind, caption.format(**facts), canvas)
        if kind == "curves" and family and family[0] is finding:
            yield Drawn("budgets", f"{prefix}budgets", _BUDGETS, summaries.budgets(family, look))
