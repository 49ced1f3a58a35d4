"""The sections that tell of workloads: which tables, notes and figures each one has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from optbench.analysis.across.section import Section
from optbench.analysis.finding import Finding
from optbench.analysis.headline import headline
from optbench.analysis.wording import direction, verdict_table
from optbench.common.phrases import count
from optbench.common.warnings import ResultWarning
from optbench.report import columns, remarks
from optbench.report.methods import methods
from optbench.report.presentation import Presentation

TIME_COLUMNS = ("steps to target", "seconds to target", "ms per step")

_VERDICT_NOTE = (
    "Mean ± standard deviation over finished seeds at the {step} step; {direction}. "
    "A verdict needs p < 0.05 after Holm's correction, and a gap beyond rounding and the "
    "luck of any search. Inconclusive does not mean equal."
)
_SEEDS_NEEDED_NOTE = (
    " Seeds needed is an estimate of the total that would show a gap of this size four times in "
    "five."
)
_SPEEDUP_NOTE = (
    "How many times longer the baseline must train, with a finished schedule, to match each result."
)
_TIMES_NOTE = (
    " Steps and seconds are medians over seeds, with a miss as infinite. In mean steps "
    "a miss counts as one evaluation past the end. These are not speed-ups: they are read from the "
    "middle of a schedule."
)
_COSTS_NOTE = (
    "Medians over finished seeds. Gradient evaluations and skipped steps are per run; a "
    "Hessian-vector product counts as two gradients."
)
_MEMORY_NOTE = " Peak memory is the compiler's figure for one training step."


def workload(finding: Finding) -> Section:
    """A workload's verdicts, speed-ups and times, with every remark and warning."""
    tables = [verdict_table(finding.question, finding.rows), columns.speedups(finding)]
    return Section(
        "workload",
        finding.run_set.name,
        headline(finding),
        tables=[table for table in tables if columns.has_values(table)],
        beside=columns.table(finding, "seeds", "trials", *TIME_COLUMNS),
        remarks=[
            *remarks.target(finding),
            *remarks.on_tables(finding),
            *remarks.exceptions(finding),
        ],
        warnings=finding.warnings,
        of_workload=True,
    )


def workload_in_full(finding: Finding, number: int) -> Section:
    """A workload's verdicts and warnings, with all else that is known of it as details."""
    seeds = columns.table(finding, "seeds", "seeds needed")
    step = "last"
    if finding.run_set.selects_best:
        step = "best"
    note = _VERDICT_NOTE.format(step=step, direction=direction(finding.question))
    if "seeds needed" in seeds[0]:
        note += _SEEDS_NEEDED_NOTE
    return Section(
        f"w{number}",
        finding.run_set.name,
        headline(finding),
        subtitle=_tally(finding),
        tables=[verdict_table(finding.question, finding.rows)],
        beside=seeds,
        note=note,
        remarks=remarks.on_tables(finding),
        warnings=finding.warnings,
        details=[
            *_detailed_tables(finding),
            Section("figures", "Figures", figures=("curves", "budgets", "differences")),
            Section("tuning", "Tuning", figures=("tuning", "expected_best")),
            Section("diagnostics", "Diagnostics", figures=("diagnostics",)),
            Section("methods", "Methods", methods(finding)),
        ],
        of_workload=True,
    )


def _detailed_tables(finding: Finding) -> list[Section]:
    """A section for each further table in which anything is known."""
    costs = columns.costs(finding)
    costs_note = ""
    if finding.run_set.design:
        costs_note = _COSTS_NOTE
        if "peak memory" in costs[0]:
            costs_note += _MEMORY_NOTE
    times_note = "".join(remarks.target(finding)) + _TIMES_NOTE
    details = [
        Section("speedups", "Speed-up", tables=[columns.speedups(finding)], note=_SPEEDUP_NOTE),
        Section("times", "Time to target", tables=[columns.times(finding)], note=times_note),
        Section("costs", "Costs", tables=[costs], note=costs_note),
        Section("settings", "Hyperparameters", tables=[columns.hyperparameters(finding)]),
    ]
    return [detail for detail in details if columns.has_values(detail.tables[0])]


def _tally(finding: Finding) -> str:
    """A line that counts a workload's verdicts and warnings, and names its best mean."""
    sentences = []
    verdicts = Counter(row.verdict for row in finding.rows)
    given = [verdict for verdict in ("better", "worse", "inconclusive") if verdicts[verdict]]
    if given:
        counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in given)
        sentences.append(f"Against {finding.question.baseline}: {counts}.")
    whole = [row for row in finding.rows if row.mean is not None and not row.diverged]
    if finding.withheld:
        sentences.append(f"{count(len(finding.withheld), 'verdict')} withheld.")
    elif len(finding.rows) > 1 and whole and finding.gate.has_order:
        best = min(whole, key=lambda row: finding.question.sign * (row.mean or 0))
        sentences.append(f"Best mean: {best.optimizer}.")
    if finding.warnings:
        sentences.append(f"{count(len(finding.warnings), 'warning')}.")
    return " ".join(sentences)


def varies_only_workloads(findings: Sequence[Finding]) -> bool:
    return len(findings) > 1 and all(len(finding.rows) == 1 for finding in findings)


def overview(findings: Sequence[Finding], presentation: Presentation) -> Section:
    """Workloads that have one optimizer each, as the rows of one table."""
    results, costs = columns.across_workloads(findings)
    sentences = []
    warnings = []
    for finding in findings:
        name = presentation.title(finding.run_set.name)
        sentences += [f"{name}: {remark}" for remark in remarks.on_single_row(finding)]
        warnings += located(finding.warnings, name)
    return Section("overview", tables=[results], beside=costs, remarks=sentences, warnings=warnings)


def located(warnings: Sequence[ResultWarning], where: str) -> list[ResultWarning]:
    """The warnings, each beginning with the workloads that it is about."""
    return [replace(warning, message=f"{where}: {warning.message}") for warning in warnings]
