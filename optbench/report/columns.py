"""Which columns each table of a report has. cells.py has the text of their cells."""

import math
from collections.abc import Sequence

from optbench.analysis import wording
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.score import Scores
from optbench.analysis.wording import NOTHING, Table
from optbench.common.phrases import count
from optbench.report.cells import CELLS, chosen_settings, settings_text


def table(finding: Finding, *headings: str) -> Table:
    """The optimizers with the named columns, less those in which nothing is known."""
    cells = []
    for row in finding.rows:
        values = [CELLS[heading](row) for heading in headings]
        cells.append([row.optimizer, *values])
    return wording.without_empty_columns(["optimizer", *headings], cells)


def has_values(table: Table) -> bool:
    """Whether a table has more than the names of its rows."""
    header, _ = table
    return len(header) > 1


def speedups(finding: Finding) -> Table:
    return table(finding, "speed-up in steps [95% CI]", "in seconds")


def times(finding: Finding) -> Table:
    return table(finding, "reached", "steps to target", "mean steps", "seconds to target")


def costs(finding: Finding) -> Table:
    return table(
        finding,
        "ms per step",
        "examples/s",
        "tokens/s",
        "gradient evaluations",
        "optimizer state",
        "peak memory",
        "skipped steps",
    )


def effort(finding: Finding) -> tuple[str, list[str]]:
    """The seeds and trials in words where all rows agree, and the columns in which they differ."""
    first = finding.rows[0]
    seeds = CELLS["seeds"](first)
    trials = CELLS["trials"](first)
    phrases = []
    differing = []
    if seeds.isdigit() and all(CELLS["seeds"](row) == seeds for row in finding.rows):
        phrases.append(count(first.seeds, "seed"))
    else:
        differing.append("seeds")
    if any(CELLS["trials"](row) != trials for row in finding.rows):
        differing.append("trials")
    elif trials == "0":
        phrases.append("no tuning")
    elif trials == "1":
        phrases.append("1 tuning trial")
    elif trials != NOTHING:
        phrases.append(f"{trials} tuning trials")
    return ", ".join(phrases), differing


def hyperparameters(finding: Finding) -> Table:
    """What each optimizer's search chose, and what was fixed or left alone."""
    header = [
        "optimizer",
        "trials",
        "converged",
        "chosen by tuning",
        "fixed",
        "not searched",
        "exceptions",
    ]
    cells = []
    for row in finding.rows:
        searched = finding.run_set.optimizers[row.optimizer].space
        fixed = ""
        if row.hyperparameters:
            settings = row.hyperparameters[0]
            fixed = settings_text(settings, set(settings) - set(searched))
        texts = [
            CELLS["trials"](row),
            CELLS["converged"](row),
            chosen_settings(row, searched),
            fixed,
            ", ".join(row.not_searched or ()),
            "; ".join(row.exceptions),
        ]
        cells.append([row.optimizer, *(text or NOTHING for text in texts)])
    return wording.without_empty_columns(header, cells)


def across_workloads(findings: Sequence[Finding]) -> tuple[Table, Table]:
    """The results and the costs of workloads that have one optimizer each."""
    rows = [finding.rows[0] for finding in findings]
    cost_headings = ["ms per step", "tokens/s", "examples/s", "peak memory", "skipped steps"]
    if not any(row.skipped_steps for row in rows):
        cost_headings.remove("skipped steps")
    if all(row.tokens_per_second for row in rows):
        cost_headings.remove("examples/s")
    metrics = {finding.question.metric for finding in findings}
    result_heading = "result"
    if len(metrics) == 1:
        result_heading = findings[0].question.metric

    results = []
    spent = []
    for finding, row in zip(findings, rows, strict=True):
        name = finding.run_set.name
        result = wording.result(row)
        if len(metrics) > 1:
            result += f" {finding.question.metric}"
        results.append([name, row.optimizer, result, CELLS["seeds"](row)])
        spent.append([name, *(CELLS[heading](row) for heading in cost_headings)])
    return (
        (["workload", "optimizer", result_heading, "seeds"], results),
        wording.without_empty_columns(["workload", *cost_headings], spent),
    )


def rows_of(findings: Sequence[Finding], label: str) -> list[tuple[Finding, Row]]:
    """An optimizer's row on each workload that has one."""
    found = []
    for finding in findings:
        found += [(finding, row) for row in finding.rows if row.optimizer == label]
    return found


def newcomer(findings: Sequence[Finding], label: str) -> Table:
    """One optimizer against the baseline, with a row for each workload."""
    header = ["workload", label, "difference [95% CI]", "p (Holm)", "verdict"]
    cells = []
    for finding, row in rows_of(findings, label):
        cells.append([finding.run_set.name, *wording.verdict_cells(row)])
    return wording.without_empty_columns(header, cells)


def scores_table(scores: Scores) -> Table:
    workloads = scores.ratios.shape[1]
    solved = (scores.ratios < math.inf).sum(axis=1)
    cells = []
    for label, score in scores.scores.items():
        cells.append([str(label), f"{score:.4f}", f"{solved[str(label)]} of {workloads}"])
    return ["optimizer", "score", "workloads solved"], cells
