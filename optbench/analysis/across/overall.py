"""One verdict for each optimizer, corrected for the number of workloads and of rivals."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from optbench.analysis import gradients, statistics, wording
from optbench.analysis.across.grouping import labels_of
from optbench.analysis.across.section import Section
from optbench.analysis.evidence import flaw
from optbench.analysis.evidence.gate import Gate, concerning, flaw_across
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.statistics import ALPHA
from optbench.analysis.wording import NOTHING
from optbench.common.phrases import count, listing
from optbench.common.warnings import ResultWarning

_MOST_NAMED = 3
# One optimizer's row on each workload that has it.
_Rows = dict[Finding, Row]


@dataclass(frozen=True)
class Entry:
    """The fields are those of the JSON output, and docs/reference/scaling.md defines them."""

    optimizer: str
    workloads: list[str]
    wins: int | None = None
    losses: int | None = None
    ahead: int | None = None
    mean_rank: float | None = None
    p_adjusted: float | None = None
    verdict: str = "baseline"
    withheld: str | None = None


def comparable(findings: Sequence[Finding]) -> list[Finding]:
    """The workloads that have a rival, and the baseline that most of those have."""
    with_rivals = [finding for finding in findings if finding.baseline and len(finding.rows) > 1]
    if not with_rivals:
        return []
    baselines = Counter(finding.question.baseline for finding in with_rivals)
    commonest, _ = baselines.most_common(1)[0]
    return [finding for finding in with_rivals if finding.question.baseline == commonest]


def ranks(finding: Finding) -> pd.Series:
    """The optimizers' ranks on one workload. 1 is the best, and ties share their mean rank.

    An optimizer that lost seeds comes after those that did not.
    """
    if not finding.gate.has_order:
        return pd.Series(dtype=float)
    sort_keys = {}
    for row in finding.rows:
        if row.mean is not None:
            lost_seeds = bool(finding.gate.lost_seeds(row.optimizer))
            sort_keys[row.optimizer] = lost_seeds, finding.question.sign * row.mean
        elif row.always_diverged:
            sort_keys[row.optimizer] = True, math.inf
    order = sorted(sort_keys.values())
    places = {}
    for label, key in sort_keys.items():
        places[label] = order.index(key) + (order.count(key) + 1) / 2
    return pd.Series(places, dtype=float)


def _rank_table(findings: Sequence[Finding]) -> pd.DataFrame:
    """A row for each workload that has every optimizer, as ranks among fewer would not compare."""
    rows = [ranks(finding).to_dict() for finding in findings]
    return pd.DataFrame(rows, columns=labels_of(findings), dtype=float).dropna()


def in_order(found: list[Entry]) -> list[Entry]:
    """By mean rank. One that lacks workloads comes last, as its rank may be that of its best."""
    most = max((len(entry.workloads) for entry in found), default=0)

    def place(entry: Entry) -> tuple[bool, float]:
        return len(entry.workloads) < most, entry.mean_rank or math.inf

    return sorted(found, key=place)


def entries(everything: Sequence[Finding]) -> list[Entry]:
    """Each optimizer's counts, mean rank and verdict over the workloads that can be compared."""
    findings = comparable(everything)
    if not findings:
        return []
    baseline = findings[0].question.baseline
    mean_ranks = _rank_table(findings).mean().dropna().to_dict()
    found = {}
    claims = {}
    for label in labels_of(findings):
        rows = _rows_of(findings, label)
        names = [finding.run_set.name for finding in rows]
        found[label] = Entry(label, names, mean_rank=mean_ranks.get(label))
        if label == baseline:
            continue
        found[label], claim = _tally(found[label], rows)
        if claim:
            claims[label] = claim

    adjusted = statistics.holm([p for _, p in claims.values()])
    for label, p_adjusted in zip(claims, adjusted, strict=True):
        verdict = "inconclusive"
        if p_adjusted < ALPHA:
            verdict, _ = claims[label]
        found[label] = replace(found[label], p_adjusted=p_adjusted, verdict=verdict)

    for label, reason in withheld(everything).items():
        why = flaw.sentence(label, reason)
        found[label] = replace(found[label], verdict="inconclusive", withheld=why)
    return list(found.values())


def _rows_of(findings: Sequence[Finding], label: str) -> _Rows:
    rows = {}
    for finding in findings:
        row = finding.row(label)
        if row:
            rows[finding] = row
    return rows


def _tally(entry: Entry, rows: _Rows) -> tuple[Entry, tuple[str, float] | None]:
    """The entry with its counts, and if it was tested, the verdict that they suggest and its p."""
    verdicts = [row.verdict for row in rows.values()]
    wins = verdicts.count("better")
    losses = verdicts.count("worse")
    leanings = []
    for finding, row in rows.items():
        if finding.gate.has_order:
            leanings.append(row.leaning(finding.question.sign))
    ahead = leanings.count("better")
    behind = leanings.count("worse")
    entry = replace(entry, wins=wins, losses=losses, ahead=ahead, verdict="inconclusive")

    p_better = _chance(rows, "better")
    p_worse = _chance(rows, "worse")
    if p_better is None or p_worse is None:
        return entry, None
    if _is_mixed(rows):
        return entry, ("mixed", min(p_better, p_worse))
    if wins and ahead > behind:
        return entry, ("better", p_better)
    if losses and behind > ahead:
        return entry, ("worse", p_worse)
    return entry, ("inconclusive", min(p_better, p_worse))


def _chance(rows: _Rows, verdict: str) -> float | None:
    """The p of the claim that some workload's gap on one side is real, if any was tested."""
    chances = []
    for finding, row in rows.items():
        if row.optimizer not in finding.chances:
            continue
        if row.leaning(finding.question.sign) == verdict:
            chances.append(finding.chances[row.optimizer])
        else:
            chances.append(1.0)
    if not chances:
        return None
    return statistics.simes(chances)


def _is_mixed(rows: _Rows) -> bool:
    """Whether it has both a win and a loss that hold after the correction for the workloads."""
    verdicts = {row.verdict for row in rows.values()}
    for verdict in ("better", "worse"):
        chance = _chance(rows, verdict)
        if verdict not in verdicts or chance is None or chance >= ALPHA:
            return False
    return True


def withheld(everything: Sequence[Finding]) -> dict[str, flaw.Flaw]:
    """Why the verdict to which each rival's workloads point cannot be given."""
    findings = comparable(everything)
    gates = _gates(everything, findings)
    reasons = {}
    for label in labels_of(findings):
        baseline = findings[0].question.baseline
        if label == baseline:
            continue
        verdict = _leaning(_rows_of(findings, label))
        if not verdict:
            continue
        reason = flaw_across(gates, label, baseline, verdict)
        if reason:
            reasons[label] = reason
    return reasons


def _gates(everything: Sequence[Finding], compared: Sequence[Finding]) -> list[Gate]:
    """The gates of the workloads that an overall verdict must answer for.

    A recipe may train the baseline alone at further lengths, to fit a speed-up. Those are left out.
    """
    families = {finding.run_set.design.family for finding in compared if finding.run_set.design}
    gates = []
    for finding in everything:
        design = finding.run_set.design
        if len(finding.rows) > 1 or not design or design.family not in families:
            gates.append(finding.gate)
    return gates


def _leaning(rows: _Rows) -> str | None:
    """The side that most workloads take, if one of them gave or withheld that verdict."""
    if _is_mixed(rows):
        return None
    by_side = defaultdict(list)
    for finding, row in rows.items():
        by_side[row.leaning(finding.question.sign)].append(row)
    for verdict, opposite in (("better", "worse"), ("worse", "better")):
        is_claimed = any(row.verdict == verdict or row.withheld for row in by_side[verdict])
        if is_claimed and len(by_side[verdict]) >= len(by_side[opposite]):
            return verdict
    return None


def extra_gradients(findings: Sequence[Finding]) -> dict[str, float]:
    """Each rival's most gradients per step on any workload, relative to the baseline's."""
    most: dict[str, float] = {}
    for finding in findings:
        for label, ratio in finding.extra_gradients.items():
            most[label] = max(ratio, most.get(label, 0))
    return most


def section(found: list[Entry], everything: Sequence[Finding]) -> Section | None:
    """The overall verdicts in words, if some rival has, or should have, several workloads."""
    findings = comparable(everything)
    reasons = withheld(everything)
    has_several = any(len(entry.workloads) > 1 for entry in found if entry.verdict != "baseline")
    lacks_workloads = any(reason.code == "missing" for reason in reasons.values())
    if not has_several and not lacks_workloads:
        return None

    workloads = len(findings)
    if lacks_workloads:
        gates = _gates(everything, findings)
        baseline = findings[0].question.baseline
        workloads = max(len(concerning(gates, label, baseline)) for label in reasons)
    headline = _verdicts(found, findings, reasons, workloads) + _changes_of_order(found, findings)

    header = ["optimizer", "wins", "losses", "ahead on", "mean rank", "p (corrected)", "verdict"]
    table = wording.without_empty_columns(header, [_cells(entry) for entry in in_order(found)])
    warnings = _warnings(findings, everything)
    return Section("overall", "Overall", headline, [table], _note(found, findings), warnings)


def _cells(entry: Entry) -> list[str]:
    counts = [NOTHING, NOTHING, NOTHING]
    if entry.ahead is not None:  # the baseline has none
        counts = [str(entry.wins), str(entry.losses), f"{entry.ahead} of {len(entry.workloads)}"]
    mean_rank = NOTHING
    if entry.mean_rank:
        mean_rank = f"{entry.mean_rank:.2f}"
    return [entry.optimizer, *counts, mean_rank, wording.p_value(entry.p_adjusted), entry.verdict]


def _note(found: list[Entry], findings: list[Finding]) -> str:
    sentences = [
        "Wins and losses are the workloads' own verdicts. The overall one is corrected for the "
        "number of workloads and of rivals."
    ]
    ranked = len(_rank_table(findings))
    if 0 < ranked < len(findings):
        sentences.append(f"Ranks are over the {count(ranked, 'workload')} with every optimizer.")
    undecided = []
    for entry in found:
        has_small_p = entry.p_adjusted is not None and entry.p_adjusted < ALPHA
        if has_small_p and entry.verdict == "inconclusive" and not entry.withheld:
            undecided.append(entry.optimizer)
    if undecided:
        sentences.append(
            f"A small p is not enough for {listing(undecided)}, since a verdict also needs a win "
            "or a loss, and most workloads to point the same way."
        )
    return " ".join(sentences)


def _verdicts(
    found: list[Entry], findings: list[Finding], reasons: dict[str, flaw.Flaw], workloads: int
) -> str:
    """The sentence that gives every rival's overall verdict, or why it has none."""
    order = ("better", "worse", "mixed", "inconclusive", "untested")
    outcomes: dict[str, list[str]] = {outcome: [] for outcome in order}
    for entry in found:
        if entry.verdict == "baseline" or entry.withheld:
            continue
        if entry.p_adjusted is None:
            outcomes["untested"].append(entry.optimizer)
        else:
            outcomes[entry.verdict].append(entry.optimizer)
    baseline = findings[0].question.baseline
    extra = gradients.clauses(extra_gradients(findings), baseline)
    verdicts = wording.joined(wording.clauses(outcomes), *flaw.clauses(reasons), *extra)
    return f"Over {count(workloads, 'workload')}, against {baseline}: {verdicts}."


def _changes_of_order(found: list[Entry], findings: list[Finding]) -> str:
    """What follows the verdicts if the workloads do not agree on the order."""
    flips = []
    for entry in found:
        if entry.wins and entry.losses:
            rows = _rows_of(findings, entry.optimizer)
            won = _where(rows, "better")
            lost = _where(rows, "worse")
            flips.append(f"{entry.optimizer} is better on {won} and worse on {lost}")
    if flips:
        depends = "may depend"
        if any(entry.verdict == "mixed" for entry in found):
            depends = "depends"
        return f" The order {depends} on the workload: {'; '.join(flips)}."

    leaders: Counter[str] = Counter()
    for finding in findings:
        places = ranks(finding)
        if len(places):
            leaders[str(places.idxmin())] += 1
    if len(leaders) < 2:
        return ""
    shares = [f"{label} on {number}" for label, number in leaders.most_common()]
    return f" The best mean varies with the workload: {listing(shares)}."


def _where(rows: _Rows, verdict: str) -> str:
    """The workloads that gave a verdict: their names, or their number if they are many."""
    names = [finding.run_set.name for finding, row in rows.items() if row.verdict == verdict]
    if len(names) <= _MOST_NAMED:
        return listing(names)
    return count(len(names), "workload")


def _warnings(findings: list[Finding], everything: Sequence[Finding]) -> list[ResultWarning]:
    warnings = []
    baseline = findings[0].question.baseline
    left_out = []
    for finding in everything:
        if len(finding.rows) > 1 and finding not in findings:
            left_out.append(finding.run_set)
    if left_out:
        remedy = "Name one for all with `compare`'s `--baseline`."
        if any(baseline not in run_set.optimizers for run_set in left_out):
            remedy = f"Train {baseline} there too."
        names = listing([run_set.name for run_set in left_out])
        message = f"The overall verdict leaves out {names}, where the baseline is not {baseline}."
        warnings.append(ResultWarning("left_out", None, f"{message} {remedy}"))

    for label in labels_of(findings):
        types = set()
        for finding in findings:
            optimizer = finding.run_set.optimizers.get(label)
            if optimizer and optimizer.type:
                types.add(optimizer.type.rpartition("/")[2])  # without a plug-in's folder
        if len(types) > 1:
            message = (
                f"{label} stands for {listing(sorted(types))} on different workloads, and the "
                "overall verdict takes them as one. If they are not, give each its own label."
            )
            warnings.append(ResultWarning("mixed_conditions", label, message))
    return warnings
