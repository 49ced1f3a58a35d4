"""Where new optimizers stand among a recipe's tuned baselines."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from optbench.analysis import gradients, wording
from optbench.analysis.across import overall
from optbench.analysis.across.grouping import rows_of
from optbench.analysis.across.section import Section
from optbench.analysis.evidence import flaw
from optbench.analysis.finding import Finding
from optbench.analysis.run_sets.run_set import OptimizerInfo
from optbench.analysis.verdicts import judged
from optbench.analysis.wording import NOTHING, Table
from optbench.common.phrases import count, listing, ordinal
from optbench.store.description import Retraining

_MARKS = {"better": "+", "worse": "−", "inconclusive": "?", "baseline": " "}
_RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "mixed": "is both better and worse than",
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
    """The optimizers that came from `tuned_baselines`."""
    labels = []
    for finding in findings:
        for label, optimizer in finding.run_set.optimizers.items():
            if optimizer.shipped and label not in labels:
                labels.append(label)
    return labels


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """The workloads on which some optimizers came from `tuned_baselines`."""
    return overall.comparable([finding for finding in findings if shipped_labels([finding])])


def entries(everything: Sequence[Finding]) -> list[Entry]:
    """Each optimizer's entry, the best first. One that lacks a result somewhere has no rank."""
    findings = ranked(everything)
    if not findings:
        return []
    shipped = shipped_labels(findings)
    tallies = overall.entries(findings)
    unranked = _unranked(findings)
    ranks = _ranks(findings, without=list(unranked))
    verdicts_by_baseline = {}
    if any(tally.optimizer not in shipped for tally in tallies):
        verdicts_by_baseline = {label: _verdicts_against(findings, label) for label in shipped}

    found = []
    for tally in tallies:
        label = tally.optimizer
        against = None
        if label not in shipped:
            against = {}
            for baseline, verdicts in verdicts_by_baseline.items():
                if label in verdicts:
                    against[baseline] = verdicts[label]
        withheld = tally.withheld
        if label in unranked:
            withheld = flaw.clause([label], unranked[label], lacks="rank") + "."
        entry = Entry(
            optimizer=label,
            workloads=tally.workloads,
            rank=ranks.get(label),
            shipped=label in shipped,
            step_cost_ratio=_step_cost_ratio(findings, label),
            scaled=_is_scaled(findings, label),
            against=against,
            withheld=withheld,
        )
        found.append(entry)
    return sorted(found, key=lambda entry: entry.rank or len(found) + 1)


def _ranks(findings: Sequence[Finding], without: list[str]) -> dict[str, int]:
    """The places by mean rank, among the optimizers that have a rank on every workload."""
    table = pd.DataFrame([overall.ranks(finding) for finding in findings])
    table = table.dropna(axis="columns").drop(columns=without, errors="ignore")
    mean_ranks = table.rank(axis="columns").mean()
    return {str(label): int(place) for label, place in mean_ranks.rank(method="min").items()}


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


def _verdicts_against(findings: Sequence[Finding], baseline: str) -> dict[str, str]:
    """The overall verdicts that `compare --baseline` gives."""
    judged_again = []
    for finding in findings:
        if baseline not in finding.run_set.optimizers:
            continue
        question = replace(finding.question, baseline=baseline)
        rows = []
        for row in finding.rows:
            rows.append(replace(row, verdict="inconclusive", delta=None, withheld=None))
        judged_again.append(judged(replace(finding, question=question, rows=rows)))
    tested = [entry for entry in overall.entries(judged_again) if entry.p_adjusted is not None]
    return {entry.optimizer: entry.verdict for entry in tested}


def _step_cost_ratio(findings: Sequence[Finding], label: str) -> float | None:
    """The geometric mean over the workloads of a step's cost relative to the baseline's."""
    ratios = []
    for finding in findings:
        row = finding.row(label)
        if not row or not row.step_seconds or finding.run_set.final_runs.clock.nunique() != 1:
            continue
        baseline_seconds = finding.baseline_step_seconds(row)
        if baseline_seconds:
            ratios.append(row.step_seconds / baseline_seconds)
    if not ratios:
        return None
    return statistics.geometric_mean(ratios)


def _is_scaled(findings: Sequence[Finding], label: str) -> bool:
    """Whether its cost, or the baseline's that it is divided by, rests on a shipped ratio."""
    for finding in findings:
        if label == finding.question.baseline:
            continue
        for row in (finding.row(label), finding.baseline):
            if row and row.shipped_cost_ratio:
                return True
    return False


def section(found: list[Entry], everything: Sequence[Finding]) -> Section:
    """The ranking in words, with its table."""
    findings = ranked(everything)
    headline = _headline(found, findings)
    table = _table(found, findings)
    return Section("ranking", "Ranking", headline, [table], _note(found, findings))


def _headline(found: list[Entry], findings: Sequence[Finding]) -> str:
    """A sentence for each new optimizer, and whatever puts the baselines in question."""
    sentences = [_placement(entry, found, findings) for entry in found if not entry.shipped]
    if not sentences:
        workloads = count(len(findings), "workload")
        sentence = f"These are {count(len(found), 'tuned baseline')} over {workloads}"
        leaders = [entry.optimizer for entry in found if entry.rank == 1]
        if len(leaders) == 1:
            sentence += f", and {leaders[0]} ranks first"
        elif leaders:
            sentence += f", and {listing(leaders)} rank first"
        sentences.append(f"{sentence}.")

    for entry in found:
        if entry.shipped and entry.withheld:
            sentences.append(entry.withheld)

    retrainings = _retrainings(findings)
    differing = sum(not retraining.agrees for retraining in retrainings)
    if differing:
        sentences.append(
            f"But {count(differing, 'baseline run')} of {len(retrainings)} came out differently "
            "when trained again, so do not rely on this table."
        )
    return " ".join(sentences)


def _retrainings(findings: Sequence[Finding]) -> list[Retraining]:
    """The checks of the shipped baselines on this machine."""
    retrainings: list[Retraining] = []
    for finding in findings:
        retrainings += finding.run_set.retrained.values()
    return retrainings


def _placement(entry: Entry, found: list[Entry], findings: Sequence[Finding]) -> str:
    """The sentence on a new optimizer's rank, and on its verdict against each baseline."""
    label = entry.optimizer
    if entry.withheld and label in _unranked(findings):
        return entry.withheld
    reservations = _reservations(label, findings)
    if entry.rank is None:
        opening = f"{label} has no rank, since it lacks a result on some workloads"
        return f"{wording.joined(opening, *reservations)}."

    ranks = [other.rank for other in found if other.rank is not None]
    place = ordinal(entry.rank)
    if ranks.count(entry.rank) > 1:
        place = f"joint {place}"
    opening = f"{label} ranks {place} of {len(ranks)} over {count(len(findings), 'workload')}"

    against = entry.against or {}
    clauses = []
    for verdict, relation in _RELATIONS.items():
        baselines = [other.optimizer for other in found if against.get(other.optimizer) == verdict]
        if baselines:
            clauses.append(f"{relation} {listing(baselines)}")
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    if clauses:
        opening += f": it {', '.join(clauses)}"
    elif not reservations:
        opening += ", but has too few seeds for a verdict"
    return f"{wording.joined(opening, *reservations)}."


def _reservations(label: str, findings: Sequence[Finding]) -> list[str]:
    """The clauses without which an optimizer's rank must not be quoted."""
    baseline = findings[0].question.baseline
    diverged_on = []
    for finding in findings:
        row = finding.row(label)
        if row and (row.diverged or row.always_diverged):
            diverged_on.append(finding.run_set.name)

    clauses = []
    reason = overall.withheld(findings).get(label)
    if reason:
        clauses.append(f"against {baseline}, {flaw.clause([label], reason)}")
    elif diverged_on:
        clauses.append(f"it diverged on {listing(diverged_on)}, so it cannot be called better")
    ratio = overall.extra_gradients(findings).get(label)
    if ratio:
        clauses += gradients.clauses({label: ratio}, baseline)
    return clauses


def _table(found: list[Entry], findings: Sequence[Finding]) -> Table:
    """A row for each optimizer, and a column for each workload unless they are too many."""
    verdicts = {entry.optimizer: entry.verdict for entry in overall.entries(findings)}
    shown: Sequence[Finding] = []
    if len(findings) <= _MOST_COLUMNS:
        shown = findings
    names = [finding.run_set.name for finding in shown]
    cells = []
    for entry in found:
        label = entry.optimizer
        results = [_result(finding, label) for finding in shown]
        cells.append([str(entry.rank or NOTHING), label, *results, _cost(entry), verdicts[label]])
    return wording.without_empty_columns(["#", "optimizer", *names, "cost", "verdict"], cells)


def _result(finding: Finding, label: str) -> str:
    """An optimizer's mean on one workload, with the mark of its verdict.

    A column has the same digits all through, down to the first of its noise, or three.
    """
    row = finding.row(label)
    if row is None:
        return NOTHING
    if row.mean is None:
        return wording.result(row)
    deviations = [other.sd for other in finding.rows if other.sd]
    sizes = [abs(other.mean) for other in finding.rows if other.mean is not None]
    noise = min(10 * statistics.median(deviations or [0]), statistics.median(sizes) / 10)
    return wording.rounded(row.mean, noise) + _MARKS[row.verdict]


def _cost(entry: Entry) -> str:
    if entry.step_cost_ratio is None:
        return NOTHING
    mark = " "
    if entry.scaled:
        mark = "*"
    return f"{entry.step_cost_ratio:.1f}×{mark}"


def _note(found: list[Entry], findings: Sequence[Finding]) -> str:
    baseline = findings[0].question.baseline
    metrics = listing(list(dict.fromkeys(finding.question.metric for finding in findings)))
    sentences = [
        f"The order is by mean rank, and a column is a workload's mean {metrics}. Against "
        f"{baseline}, + is better, − is worse and ? is inconclusive, and the verdict is over all "
        "workloads."
    ]
    sentences += _notes_on_costs(found, findings)
    sentences += wording.timing_remark(rows_of(findings))

    retrainings = _retrainings(findings)
    if retrainings and all(retraining.agrees for retraining in retrainings):
        sentence = f"{count(len(retrainings), 'baseline run')} repeated here"
        deviations = [retraining.final_deviations for retraining in retrainings]
        known = [deviation for deviation in deviations if deviation is not None]
        if known:
            sentence += f", with results within {max(known):.1f} seed deviations"
        sentences.append(f"{sentence}.")
    return " ".join(sentences)


def _notes_on_costs(found: list[Entry], findings: Sequence[Finding]) -> list[str]:
    """Sentences on what the cost column means, and on where its timings came from."""
    timed = [entry for entry in found if entry.step_cost_ratio]
    if not timed:
        return []
    baseline = findings[0].question.baseline
    sentences = [f"The cost is that of a step, relative to {baseline}'s."]

    optimizers: list[OptimizerInfo] = []
    for finding in findings:
        optimizers += finding.run_set.optimizers.values()
    if any(entry.scaled for entry in timed):
        sentences.append("A cost with * rests on a timing that came with the baselines.")
    elif all(optimizer.shipped_seeds for optimizer in optimizers):
        sentences.append("The costs came with the baselines, and were not timed here.")

    in_pytorch = {row.optimizer for row in rows_of(findings) if row.bridge_step_seconds}
    labels = [entry.optimizer for entry in timed if entry.optimizer in in_pytorch]
    if labels and baseline not in in_pytorch:
        sentences.append(f"For {listing(labels)}, a step of PyTorch's AdamW counts as one of ours.")
    return sentences
