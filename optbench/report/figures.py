"""Which figures a report has, with their captions and their files."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.report import across, curves, ranks, searches, summaries
from optbench.report.canvas import Canvas, Page
from optbench.report.methods import distinct
from optbench.report.style import Style
from optbench.store.report_folder import FIGURE_DATA

_OF_A_WORKLOAD: dict[str, tuple[Callable[[Finding, Style], Canvas | None], str]] = {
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
_ACROSS: dict[str, tuple[Callable[[Any, list[Finding], Style], Canvas | None], str]] = {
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
            if number == 1:
                yield self.name, page
            else:
                yield f"{self.name}_{number}", page


def files_of(name: str, page: Page) -> dict[str, bytes]:
    return {f"{name}.png": page.png, f"{name}.pdf": page.pdf, name + FIGURE_DATA: page.csv}


def of_section(name: str, comparison: Comparison, style: Style) -> Iterator[Drawn]:
    """The figure of an answer across workloads, if it has one."""
    if name not in _ACROSS:
        return
    draw, caption = _ACROSS[name]
    entries = comparison.across.entries[name]
    shown = [entry for entry in entries if entry.optimizer not in style.presentation.hidden]
    if not shown:
        return
    shown.sort(key=lambda entry: style.presentation.place(entry.optimizer))
    canvas = draw(shown, comparison.findings, style.among(entry.optimizer for entry in entries))
    if canvas:
        yield Drawn(name, name, caption, canvas)


def of_workload(finding: Finding, findings: list[Finding], style: Style) -> Iterator[Drawn]:
    """A workload's figures, one at a time, since a grid of panels takes much memory."""
    prefix = ""
    if len(findings) > 1:
        slug = re.sub(r"[^A-Za-z0-9]+", "_", finding.run_set.name)[:40].strip("_")
        prefix = f"{findings.index(finding) + 1}_{slug}_"
    facts = _caption_facts(finding, style)
    style = style.among(finding.run_set.optimizers)
    # The workloads that differ only in their budget, of which the first has their figure.
    family = [other for other in findings if finding.law and other.law is finding.law]
    for kind, (draw, caption) in _OF_A_WORKLOAD.items():
        canvas = draw(finding, style)
        if canvas:
            yield Drawn(kind, prefix + kind, caption.format(**facts), canvas)
        if kind == "curves" and family and family[0] is finding:
            yield Drawn("budgets", f"{prefix}budgets", _BUDGETS, summaries.budgets(family, style))


def _caption_facts(finding: Finding, style: Style) -> dict[str, str]:
    """What the captions of a workload's figures leave open."""
    finished = sorted({row.seeds - row.diverged for row in finding.rows} - {0}) or [0]
    seeds = str(finished[0])
    if len(finished) > 1:
        seeds += f" to {finished[-1]}"
    devices = distinct(finding.run_set.final_runs, "device")
    hardware = ""
    if devices:
        hardware = f" Seconds are on {', '.join(devices)}."
    baseline = style.presentation.name(finding.question.baseline)
    return {"seeds": seeds, "baseline": baseline, "hardware": hardware}
