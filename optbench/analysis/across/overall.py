"""One verdict for each optimizer, corrected for the number of workloads and of rivals."""

import math
from collections import Counter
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
    rivalled = [finding for finding in findings if finding.baseline and len(finding.rows) > 1]
    baselines = Counter(finding.question.baseline for finding in rivalled).most_common(1)
    return [finding for finding in rivalled if finding.question.baseline == baselines[0][0]]


def ranks(finding: Finding) -> pd.Series:
    """1 is the best. One that lost seeds comes after those that did not."""
    sign, gate, places = finding.question.sign, finding.gate, {}
    for row in finding.rows if gate.has_order else ():
        if row.mean is not None:
            places[row.optimizer] = bool(gate.lost_seeds(row.optimizer)), sign * row.mean
        elif row.always_diverged:
            places[row.optimizer] = True, math.inf
    order = sorted(set(places.values()))
    return pd.Series({label: order.index(x) for label, x in places.items()}, dtype=float).rank()


def _ranked(findings: Sequence[Finding]) -> pd.DataFrame:
    """A row for each workload that has every optimizer, as ranks among fewer would not compare."""
    return pd.DataFrame([ranks(x) for x in findings], columns=labels_of(findings)).dropna()


def in_order(found: list[Entry]) -> list[Entry]:
    """By mean rank. One that lacks workloads comes last, as its rank may be that of its best."""
    most = max((len(entry.workloads) for entry in found), default=0)
    return sorted(found, key=lambda x: (len(x.workloads) < most, x.mean_rank or math.inf))


def entries(everything: Sequence[Finding]) -> list[Entry]:
    findings, reasons = comparable(everything), withheld(everything)
    mean_ranks = _ranked(findings).mean().dropna()
    found, claims = {}, {}
    for label in labels_of(findings):
        pairs = [(x, row) for x in findings for row in x.rows if row.optimizer == label]
        names = [finding.run_set.name for finding, _ in pairs]
        found[label] = Entry(label, names, mean_rank=mean_ranks.to_dict().get(label))
        if label != findings[0].question.baseline:
            found[label], claims[label] = _tally(found[label], pairs)
    tested = {label: claim for label, claim in claims.items() if claim}
    adjusted = statistics.holm([p for _, p in tested.values()])
    for (label, (claim, _)), p in zip(tested.items(), adjusted, strict=True):
        verdict = "inconclusive"
        if p < ALPHA:
            verdict = claim
        found[label] = replace(found[label], p_adjusted=p, verdict=verdict)
    for label, reason in reasons.items():
        why = flaw.sentence(label, reason)
        found[label] = replace(found[label], verdict="inconclusive", withheld=why)
    return list(found.values())


def withheld(everything: Sequence[Finding]) -> dict[str, flaw.Flaw]:
    """Why the verdict to which each rival's workloads point cannot be given."""
    findings, found = comparable(everything), {}
    gates = _gates(everything, findings)
    for label in labels_of(findings):
        baseline = findings[0].question.baseline
        pairs = [(x, row) for x in findings for row in x.rows if row.optimizer == label]
        if label == baseline:
            verdict = None
        else:
            verdict = _leaning(pairs)
        reason = None
        if verdict:
            reason = flaw_across(gates, label, baseline, verdict)
        if reason:
            found[label] = reason
    return found


def _gates(everything: Sequence[Finding], compared: Sequence[Finding]) -> list[Gate]:
    """A recipe may train the baseline alone at further lengths, to fit a speed-up."""
    families = {x.run_set.design.family for x in compared if x.run_set.design}
    gates = []
    for finding in everything:
        design = finding.run_set.design
        if len(finding.rows) > 1 or not design or design.family not in families:
            gates.append(finding.gate)
    return gates


def _leaning(pairs: list[tuple[Finding, Row]]) -> str | None:
    """The side that most workloads take, if one of them gave or withheld that verdict."""
    leanings = [row.leaning(finding.question.sign) for finding, row in pairs]
    verdicts = {row.verdict for _, row in pairs}
    if {"better", "worse"} <= verdicts and _is_mixed(pairs):
        return None
    for verdict, other in (("better", "worse"), ("worse", "better")):
        rows = [row for (_, row), own in zip(pairs, leanings, strict=True) if own == verdict]
        claimed = any(row.verdict == verdict or row.withheld for row in rows)
        if claimed and len(rows) >= leanings.count(other):
            return verdict
    return None


def _chance(pairs: list[tuple[Finding, Row]], verdict: str) -> float | None:
    """The p of the claim that some workload's gap on one side is real, if any was tested."""
    chances = []
    for finding, row in pairs:
        if row.optimizer in finding.chances:
            on_that_side = row.leaning(finding.question.sign) == verdict
            chances.append(finding.chances[row.optimizer] if on_that_side else 1.0)
    if not chances:
        return None
    return statistics.simes(chances)


def _is_mixed(pairs: list[tuple[Finding, Row]]) -> bool:
    chances = [_chance(pairs, verdict) for verdict in ("better", "worse")]
    return all(chance is not None and chance < ALPHA for chance in chances)


def _tally(
    entry: Entry, pairs: list[tuple[Finding, Row]]
) -> tuple[Entry, tuple[str, float] | None]:
    """Its counts, and if it was tested, the verdict that they suggest with its p."""
    wins, losses = (sum(row.verdict == word for _, row in pairs) for word in ("better", "worse"))
    leanings = [row.leaning(x.question.sign) for x, row in pairs if x.gate.has_order]
    ahead, behind = leanings.count("better"), leanings.count("worse")
    entry = replace(entry, wins=wins, losses=losses, ahead=ahead, verdict="inconclusive")
    better, worse = _chance(pairs, "better"), _chance(pairs, "worse")
    if better is None or worse is None:
        return entry, None
    if wins and losses and _is_mixed(pairs):
        return entry, ("mixed", min(better, worse))
    if wins and ahead > behind:
        return entry, ("better", better)
    if losses and behind > ahead:
        return entry, ("worse", worse)
    return entry, ("inconclusive", min(better, worse))


def section(found: list[Entry], everything: Sequence[Finding]) -> Section | None:
    findings = comparable(everything)
    reasons, gates = withheld(everything), _gates(everything, findings)
    several = any(len(entry.workloads) > 1 for entry in found if entry.verdict != "baseline")
    if not several and not any(reason.code == "missing" for reason in reasons.values()):
        return None
    header = ["optimizer", "wins", "losses", "ahead on", "mean rank", "p (corrected)", "verdict"]
    cells = [
        [
            entry.optimizer,
            *(NOTHING if n is None else str(n) for n in (entry.wins, entry.losses)),
            NOTHING if entry.ahead is None else f"{entry.ahead} of {len(entry.workloads)}",
            f"{entry.mean_rank:.2f}" if entry.mean_rank else NOTHING,
            wording.p_value(entry.p_adjusted),
            entry.verdict,
        ]
        for entry in in_order(found)
    ]
    ranked = len(_ranked(findings))
    note = (
        "Wins and losses are the workloads' own verdicts. The overall one is corrected for the "
        "number of workloads and of rivals."
    )
    if 0 < ranked < len(findings):
        note += f" Ranks are over the {count(ranked, 'workload')} with every optimizer."
    table = wording.without_empty_columns(header, cells)
    unsure = (x for x in found if x.verdict == "inconclusive" and not x.withheld)
    split = [x.optimizer for x in unsure if x.p_adjusted is not None and x.p_adjusted < ALPHA]
    if split:
        note += (
            f" A small p is not enough for {listing(split)}, since a verdict also needs a win or a "
            "loss, and most workloads to point the same way."
        )
    warnings = _warnings(findings, everything)
    number = len(findings)
    if any(reason.code == "missing" for reason in reasons.values()):
        number = max(len(concerning(gates, x, findings[0].question.baseline)) for x in reasons)
    headline = _headline(found, findings, reasons, number)
    return Section("overall", "Overall", headline, [table], note, warnings)


def extra_gradients(findings: Sequence[Finding]) -> dict[str, float]:
    """Each rival's most gradients per step on any workload, relative to the baseline's."""
    most: dict[str, float] = {}
    for finding in findings:
        for label, ratio in finding.extra_gradients.items():
            most[label] = max(ratio, most.get(label, 0))
    return most


def _headline(
    found: list[Entry], findings: list[Finding], reasons: dict[str, flaw.Flaw], number: int
) -> str:
    outcomes: dict[str, list[str]] = {x: [] for x in ("better", "worse", "mixed", "inconclusive")}
    for entry in (entry for entry in found if entry.verdict != "baseline"):
        if entry.withheld:
            continue
        if entry.p_adjusted is None:
            outcome = "untested"
        else:
            outcome = entry.verdict
        outcomes.setdefault(outcome, []).append(entry.optimizer)
    baseline = findings[0].question.baseline
    extra = gradients.clauses(extra_gradients(findings), baseline)
    verdicts = wording.joined(wording.clauses(outcomes), *flaw.clauses(reasons), *extra)
    text = f"Over {count(number, 'workload')}, against {baseline}: {verdicts}."

    def where(label: str, verdict: str) -> str:
        rows = ((x.run_set.name, row) for x in findings for row in x.rows)
        names = [name for name, row in rows if (row.optimizer, row.verdict) == (label, verdict)]
        if len(names) <= _MOST_NAMED:
            return listing(names)
        return count(len(names), "workload")

    flips = [
        f"{label} is better on {where(label, 'better')} and worse on {where(label, 'worse')}"
        for label in (entry.optimizer for entry in found if entry.wins and entry.losses)
    ]
    if flips:
        depends = "depends" if outcomes["mixed"] else "may depend"
        return f"{text} The order {depends} on the workload: {'; '.join(flips)}."
    leaders = Counter(str(own.idxmin()) for x in findings if len(own := ranks(x)))
    shares = listing([f"{label} on {number}" for label, number in leaders.most_common()])
    return text + f" The best mean varies with the workload: {shares}." * (len(leaders) > 1)


def _warnings(findings: list[Finding], everything: Sequence[Finding]) -> list[ResultWarning]:
    warnings = []
    baseline = findings[0].question.baseline
    apart = [x.run_set for x in everything if len(x.rows) > 1 and x not in findings]
    if apart:
        remedy = "Name one for all with `compare`'s `--baseline`."
        if any(baseline not in run_set.optimizers for run_set in apart):
            remedy = f"Train {baseline} there too."
        message = (
            f"The overall verdict leaves out {listing([x.name for x in apart])}, where the "
            f"baseline is not {baseline}. {remedy}"
        )
        warnings.append(ResultWarning("left_out", None, message))
    for label in labels_of(findings):
        entrants = (finding.run_set.optimizers.get(label) for finding in findings)
        if len(types := sorted({x.type.rpartition("/")[2] for x in entrants if x and x.type})) > 1:
            message = (
                f"{label} stands for {listing(types)} on different workloads, and the overall "
                "verdict takes them as one. If they are not, give each its own label."
            )
            warnings.append(ResultWarning("mixed_conditions", label, message))
    return warnings
