"""Where new optimizers stand among a recipe's tuned baselines."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from optbench.analysis import wording
from optbench.analysis.across import overall
from optbench.analysis.across.section import Section
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.verdicts import judged
from optbench.analysis.wording import NOTHING, Table
from optbench.phrases import count, listing, ordinal

_MARKS = {"better": "+", "worse": "-", "inconclusive": "?", "baseline": " "}
_RELATIONS = {
    "better": "better than",
    "worse": "worse than",
    "mixed": "both better and worse than",
    "inconclusive": "cannot be told from",
}
_MOST_COLUMNS = 6


@dataclass(frozen=True)
class Entry:
    """The fields are those of the JSON output, and docs/reference/suite.md defines them."""

    optimizer: str
    workloads: list[str]
    rank: int | None
    shipped: bool
    step_cost: float | None
    against: dict[str, str] | None


def shipped_labels(findings: Sequence[Finding]) -> list[str]:
    entrants = (pair for x in findings for pair in x.run_set.optimizers.items())
    return list(dict.fromkeys(label for label, entrant in entrants if entrant.shipped))


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """The workloads on which some optimizers came from `baselines`."""
    return overall.comparable([finding for finding in findings if shipped_labels([finding])])


def entries(everything: Sequence[Finding]) -> list[Entry]:
    """The best first. One that lacks a result on some workload has no rank."""
    if not (findings := ranked(everything)):
        return []
    shipped, tallies = shipped_labels(findings), overall.entries(findings)
    whole = pd.DataFrame([overall.ranks(finding) for finding in findings]).dropna(axis="columns")
    ranks = whole.rank(axis="columns").mean().rank(method="min")
    is_new = any(x.optimizer not in shipped for x in tallies)
    verdicts = {label: _against(findings, label) for label in shipped if is_new}
    found = [
        Entry(
            label := tally.optimizer,
            tally.workloads,
            int(ranks[label]) if label in ranks else None,
            label in shipped,
            _step_cost(findings, label),
            None
            if label in shipped
            else {x: own[label] for x, own in verdicts.items() if label in own},
        )
        for tally in tallies
    ]
    return sorted(found, key=lambda entry: entry.rank or len(found) + 1)


def _against(findings: Sequence[Finding], baseline: str) -> dict[str, str]:
    """The overall verdicts that `compare --baseline` gives."""
    asked = []
    for finding in (x for x in findings if baseline in x.run_set.optimizers):
        question = replace(finding.question, baseline=baseline)
        rows = [replace(row, verdict="inconclusive", delta=None) for row in finding.rows]
        rows, chances = judged(rows, finding.run_set, question)
        asked.append(replace(finding, question=question, rows=rows, chances=chances))
    return {x.optimizer: x.verdict for x in overall.entries(asked) if x.p_adjusted is not None}


def _step_cost(findings: Sequence[Finding], label: str) -> float | None:
    """The geometric mean over the workloads. A PyTorch class is held against PyTorch's AdamW."""
    ratios = []
    for finding in findings:
        row, clocks = _row(finding, label), finding.run_set.finals.clock.nunique()
        if row and row.step_seconds and finding.baseline and clocks == 1:
            unit = row.bridge_step_seconds or finding.baseline.step_seconds
            ratios += [row.step_seconds / unit] if unit else []
    return statistics.geometric_mean(ratios) if ratios else None


def _row(finding: Finding, label: str) -> Row | None:
    return next((row for row in finding.rows if row.optimizer == label), None)


def section(found: list[Entry], everything: Sequence[Finding]) -> Section:
    findings = ranked(everything)
    headline, note = _headline(found, findings), _note(found, findings)
    return Section("ranking", "Ranking", headline, [_table(found, findings)], note)


def _headline(found: list[Entry], findings: Sequence[Finding]) -> str:
    over = f"over {count(len(findings), 'workload')}"
    sentences = [_standing(entry, found, over) for entry in found if not entry.shipped]
    if not sentences:
        leaders = [entry.optimizer for entry in found if entry.rank == 1]
        first = f", and {listing(leaders)} rank{'s' * (len(leaders) == 1)} first" * bool(leaders)
        sentences = [f"These are {count(len(found), 'tuned baseline')} {over}{first}."]
    checks = [x.retrained for f in findings for x in f.run_set.optimizers.values() if x.retrained]
    if differing := sum(not check.agrees for check in checks):
        sentences.append(
            f"But {differing} of the {count(len(checks), 'baseline run')} that were trained again "
            "came out differently, so do not rely on this table."
        )
    return " ".join(sentences)


def _standing(entry: Entry, found: list[Entry], over: str) -> str:
    if entry.rank is None:
        return f"{entry.optimizer} has no rank, since it lacks a result on some workloads."
    size = sum(x.rank is not None for x in found)
    joint = "joint " * (sum(x.rank == entry.rank for x in found) > 1)
    place = f"{entry.optimizer} ranks {joint}{ordinal(entry.rank)} of {size} {over}"
    against, clauses = entry.against or {}, []
    for verdict, relation in _RELATIONS.items():
        if labels := [x.optimizer for x in found if against.get(x.optimizer) == verdict]:
            clauses.append(f"{'is ' * (verdict != 'inconclusive')}{relation} {listing(labels)}")
    if not clauses:
        return f"{place}, but has too few seeds for a verdict."
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return f"{place}: it {', '.join(clauses)}."


def _table(found: list[Entry], findings: Sequence[Finding]) -> Table:
    verdicts = {entry.optimizer: entry.verdict for entry in overall.entries(findings)}
    shown = findings if len(findings) <= _MOST_COLUMNS else []
    header = ["#", "optimizer", *(x.run_set.name for x in shown), "cost", "verdict"]
    cells = [
        [
            str(entry.rank or NOTHING),
            entry.optimizer,
            *(_result(finding, entry.optimizer) for finding in shown),
            _cost(entry, findings),
            verdicts[entry.optimizer],
        ]
        for entry in found
    ]
    return wording.without_empty_columns(header, cells)


def _result(finding: Finding, label: str) -> str:
    """A column has the same digits all through, down to the first of its noise, or three."""
    if (row := _row(finding, label)) is None:
        return NOTHING
    if row.mean is None:
        return wording.result(row)
    noise = statistics.median([x.sd for x in finding.rows if x.sd] or [0])
    size = statistics.median(abs(x.mean) for x in finding.rows if x.mean is not None)
    return f"{wording.rounded(row.mean, min(10 * noise, size / 10))}{_MARKS[row.verdict]}"


def _is_scaled(label: str, findings: Sequence[Finding]) -> bool:
    return any(row.shipped_cost_ratio for x in findings if (row := _row(x, label)))


def _cost(entry: Entry, findings: Sequence[Finding]) -> str:
    if entry.step_cost is None:
        return NOTHING
    return f"{entry.step_cost:.1f}×{'*' if _is_scaled(entry.optimizer, findings) else ' '}"


def _note(found: list[Entry], findings: Sequence[Finding]) -> str:
    baseline = findings[0].question.baseline
    metrics = listing(list(dict.fromkeys(finding.question.metric for finding in findings)))
    sentences = [
        f"The order is by mean rank, and a column is a workload's mean {metrics}. Against "
        f"{baseline}, + is better, - is worse and ? is inconclusive, and the verdict is over all "
        f"workloads. The cost is that of a step, relative to {baseline}'s."
    ]
    if any(_is_scaled(entry.optimizer, findings) for entry in found):
        sentences.append("A cost with * came with the baselines, and was not timed here.")
    rows = [row for finding in findings for row in finding.rows]
    if bridged := list(dict.fromkeys(row.optimizer for row in rows if row.bridge_step_seconds)):
        sentences.append(f"The cost of {listing(bridged)} is relative to PyTorch's AdamW.")
    checks = [x.retrained for f in findings for x in f.run_set.optimizers.values() if x.retrained]
    if checks and all(check.agrees for check in checks):
        again = count(len(checks), "baseline run")
        sentences.append(f"Training {again} again gave the same results, up to rounding.")
    return " ".join(sentences)
