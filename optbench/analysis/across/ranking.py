"""Where new optimizers stand among a recipe's tuned baselines."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from optbench.analysis import gradients, wording
from optbench.analysis.across import overall
from optbench.analysis.across.section import Section
from optbench.analysis.evidence import flaw
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.verdicts import judged
from optbench.analysis.wording import NOTHING, Table
from optbench.common.phrases import count, listing, ordinal
from optbench.store.description import Retraining

_MARKS = {"better": "+", "worse": "−", "inconclusive": "?", "baseline": " "}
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
    step_cost_ratio: float | None
    scaled: bool
    against: dict[str, str] | None
    withheld: str | None


def shipped_labels(findings: Sequence[Finding]) -> list[str]:
    entrants = (pair for x in findings for pair in x.run_set.optimizers.items())
    return list(dict.fromkeys(label for label, entrant in entrants if entrant.shipped))


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """The workloads on which some optimizers came from `tuned_baselines`."""
    return overall.comparable([finding for finding in findings if shipped_labels([finding])])


def entries(everything: Sequence[Finding]) -> list[Entry]:
    """The best first. One that lacks a result on some workload has no rank."""
    findings = ranked(everything)
    if not findings:
        return []
    shipped, tallies = shipped_labels(findings), overall.entries(findings)
    whole = pd.DataFrame([overall.ranks(finding) for finding in findings]).dropna(axis="columns")
    unranked = _unranked(findings)
    whole = whole.drop(columns=list(unranked), errors="ignore")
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
            _is_scaled(label, findings),
            None
            if label in shipped
            else {x: own[label] for x, own in verdicts.items() if label in own},
            _no_rank(label, unranked[label]) if label in unranked else tally.withheld,
        )
        for tally in tallies
    ]
    return sorted(found, key=lambda entry: entry.rank or len(found) + 1)


def _unranked(findings: Sequence[Finding]) -> dict[str, flaw.Flaw]:
    """The optimizers that a flaw could have put in their place. Divergence only lowers one."""
    found = {}
    for finding in findings:
        for row in finding.rows:
            if row.mean is None or row.optimizer in found:
                continue
            reason = finding.gate.flaw_of_rank(row.optimizer)
            if reason:
                found[row.optimizer] = replace(reason, where=finding.run_set.name)
    return found


def _no_rank(label: str, reason: flaw.Flaw) -> str:
    return f"{flaw.clause([label], reason, lacks='rank')}."


def _against(findings: Sequence[Finding], baseline: str) -> dict[str, str]:
    """The overall verdicts that `compare --baseline` gives."""
    asked = []
    for finding in (x for x in findings if baseline in x.run_set.optimizers):
        question = replace(finding.question, baseline=baseline)
        rows = [replace(x, verdict="inconclusive", delta=None, withheld=None) for x in finding.rows]
        asked.append(judged(replace(finding, question=question, rows=rows)))
    return {x.optimizer: x.verdict for x in overall.entries(asked) if x.p_adjusted is not None}


def _step_cost(findings: Sequence[Finding], label: str) -> float | None:
    """The geometric mean over the workloads. A PyTorch class is held against PyTorch's AdamW."""
    ratios = []
    for finding in findings:
        row, clocks = _row(finding, label), finding.run_set.finals.clock.nunique()
        if row and row.step_seconds and finding.baseline and clocks == 1:
            unit = finding.baseline_step_seconds(row)
            ratios += [row.step_seconds / unit] if unit else []
    if not ratios:
        return None
    return statistics.geometric_mean(ratios)


def _row(finding: Finding, label: str) -> Row | None:
    return next((row for row in finding.rows if row.optimizer == label), None)


def section(found: list[Entry], everything: Sequence[Finding]) -> Section:
    findings = ranked(everything)
    headline, note = _headline(found, findings), _note(found, findings)
    return Section("ranking", "Ranking", headline, [_table(found, findings)], note)


def _headline(found: list[Entry], findings: Sequence[Finding]) -> str:
    over = _over(findings)
    sentences = [_standing(entry, found, findings) for entry in found if not entry.shipped]
    if not sentences:
        leaders = [entry.optimizer for entry in found if entry.rank == 1]
        first = f", and {listing(leaders)} rank{'s' * (len(leaders) == 1)} first" * bool(leaders)
        sentences = [f"These are {count(len(found), 'tuned baseline')} {over}{first}."]
    sentences += [x.withheld for x in found if x.shipped and x.withheld]
    checks = _checks(findings)
    differing = sum(not check.agrees for check in checks)
    if differing:
        sentences.append(
            f"But {count(differing, 'baseline run')} of {len(checks)} came out differently when "
            "trained again, so do not rely on this table."
        )
    return " ".join(sentences)


def _over(findings: Sequence[Finding]) -> str:
    return f"over {count(len(findings), 'workload')}"


def _checks(findings: Sequence[Finding]) -> list[Retraining]:
    return [check for finding in findings for check in finding.run_set.retrained.values()]


def _standing(entry: Entry, found: list[Entry], findings: Sequence[Finding]) -> str:
    label, size = entry.optimizer, sum(x.rank is not None for x in found)
    if entry.withheld and label in _unranked(findings):
        return entry.withheld
    reservations = _reservations(label, findings)
    if entry.rank is None:
        opening = f"{label} has no rank, since it lacks a result on some workloads"
        return f"{wording.joined(opening, *reservations)}."
    joint = "joint " * (sum(x.rank == entry.rank for x in found) > 1)
    place = f"{label} ranks {joint}{ordinal(entry.rank)} of {size} {_over(findings)}"
    against, clauses = entry.against or {}, []
    for verdict, relation in _RELATIONS.items():
        labels = [x.optimizer for x in found if against.get(x.optimizer) == verdict]
        if labels:
            clauses.append(f"{'is ' * (verdict != 'inconclusive')}{relation} {listing(labels)}")
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    if clauses:
        place += f": it {', '.join(clauses)}"
    elif not reservations:
        place += ", but has too few seeds for a verdict"
    return f"{wording.joined(place, *reservations)}."


def _reservations(label: str, findings: Sequence[Finding]) -> list[str]:
    """The clauses without which an optimizer's standing must not be quoted."""
    baseline, clauses = findings[0].question.baseline, []
    rows = {x.run_set.name: row for x in findings if (row := _row(x, label))}
    fallen = [name for name, row in rows.items() if row.diverged or row.always_diverged]
    reason = overall.withheld(findings).get(label)
    if reason:
        clauses.append(f"against {baseline}, {flaw.clause([label], reason)}")
    elif fallen:
        clauses.append(f"it diverged on {listing(fallen)}, so it cannot be called better")
    ratio = overall.extra_gradients(findings).get(label)
    if ratio:
        clauses += gradients.clauses({label: ratio}, baseline)
    return clauses


def _table(found: list[Entry], findings: Sequence[Finding]) -> Table:
    verdicts = {entry.optimizer: entry.verdict for entry in overall.entries(findings)}
    shown = []
    if len(findings) <= _MOST_COLUMNS:
        shown = findings
    header = ["#", "optimizer", *(x.run_set.name for x in shown), "cost", "verdict"]
    cells = [
        [
            str(entry.rank or NOTHING),
            entry.optimizer,
            *(_result(finding, entry.optimizer) for finding in shown),
            _cost(entry),
            verdicts[entry.optimizer],
        ]
        for entry in found
    ]
    return wording.without_empty_columns(header, cells)


def _result(finding: Finding, label: str) -> str:
    """A column has the same digits all through, down to the first of its noise, or three."""
    row = _row(finding, label)
    if row is None:
        return NOTHING
    if row.mean is None:
        return wording.result(row)
    noise = statistics.median([x.sd for x in finding.rows if x.sd] or [0])
    size = statistics.median(abs(x.mean) for x in finding.rows if x.mean is not None)
    return f"{wording.rounded(row.mean, min(10 * noise, size / 10))}{_MARKS[row.verdict]}"


def _is_scaled(label: str, findings: Sequence[Finding]) -> bool:
    """Whether its cost, or the baseline's that it is divided by, rests on a shipped ratio."""
    pairs = ((_row(finding, label), finding.baseline) for finding in findings)
    return any(x and x.shipped_cost_ratio for own in pairs if own[0] is not own[1] for x in own)


def _cost(entry: Entry) -> str:
    ratio = entry.step_cost_ratio
    if ratio is None:
        return NOTHING
    return f"{ratio:.1f}×{'*' if entry.scaled else ' '}"


def _note(found: list[Entry], findings: Sequence[Finding]) -> str:
    baseline = findings[0].question.baseline
    metrics = listing(list(dict.fromkeys(finding.question.metric for finding in findings)))
    sentences = [
        f"The order is by mean rank, and a column is a workload's mean {metrics}. Against "
        f"{baseline}, + is better, − is worse and ? is inconclusive, and the verdict is over all "
        "workloads."
    ]
    timed = [entry for entry in found if entry.step_cost_ratio]
    if timed:
        sentences.append(f"The cost is that of a step, relative to {baseline}'s.")
    if any(entry.scaled for entry in timed):
        sentences.append("A cost with * rests on a timing that came with the baselines.")
    elif timed and all(x.shipped_seeds for f in findings for x in f.run_set.optimizers.values()):
        sentences.append("The costs came with the baselines, and were not timed here.")
    rows = (row for finding in findings for row in finding.rows if row.bridge_step_seconds)
    bridged = {row.optimizer for row in rows}
    labels = [x.optimizer for x in timed if x.optimizer in bridged and baseline not in bridged]
    if labels:
        sentences.append(f"For {listing(labels)}, a step of PyTorch's AdamW counts as one of ours.")
    sentences += wording.timing_remark(row for finding in findings for row in finding.rows)
    checks = _checks(findings)
    if checks and all(check.agrees for check in checks):
        gaps = [x.final_deviations for x in checks if x.final_deviations is not None]
        most = ""
        if gaps:
            most = f", with results within {max(gaps):.1f} seed deviations"
        sentences.append(f"{count(len(checks), 'baseline run')} repeated here{most}.")
    return " ".join(sentences)
