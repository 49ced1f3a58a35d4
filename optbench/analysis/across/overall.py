"""One verdict for each optimizer, corrected for the number of workloads and of rivals."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from optbench.analysis import statistics, wording
from optbench.analysis.across.grouping import labels_of
from optbench.analysis.across.section import Section
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.statistics import ALPHA
from optbench.analysis.wording import NOTHING
from optbench.phrases import count, listing
from optbench.sources.run_set import Caveat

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


def comparable(findings: Sequence[Finding]) -> list[Finding]:
    """The workloads that have a rival, and the baseline that most of those have."""
    rivalled = [finding for finding in findings if finding.baseline and len(finding.rows) > 1]
    baselines = Counter(finding.question.baseline for finding in rivalled).most_common(1)
    return [finding for finding in rivalled if finding.question.baseline == baselines[0][0]]


def ranks(finding: Finding) -> pd.Series:
    """1 is the best. One that diverged on any seed comes after those that did not."""
    sign, rows = finding.question.sign, finding.rows
    places = {
        row.optimizer: (bool(row.diverged), math.inf if row.mean is None else sign * row.mean)
        for row in rows
        if row.mean is not None
    } | {row.optimizer: (True, math.inf) for row in rows if row.always_diverged}
    order = sorted(set(places.values()))
    return pd.Series({label: order.index(x) for label, x in places.items()}, dtype=float).rank()


def _ranked(findings: Sequence[Finding]) -> pd.DataFrame:
    """A row for each workload that has every optimizer, as ranks among fewer would not compare."""
    return pd.DataFrame([ranks(x) for x in findings], columns=labels_of(findings)).dropna()


def entries(findings: Sequence[Finding]) -> list[Entry]:
    findings = comparable(findings)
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
        verdict = claim if p < ALPHA else "inconclusive"
        found[label] = replace(found[label], p_adjusted=p, verdict=verdict)
    return list(found.values())


def _tally(
    entry: Entry, pairs: list[tuple[Finding, Row]]
) -> tuple[Entry, tuple[str, float] | None]:
    """Its counts, and if it was tested, the verdict that they suggest with its p."""
    wins, losses = (sum(row.verdict == word for _, row in pairs) for word in ("better", "worse"))
    leads = [
        np.sign(-x.question.sign * (row.delta or 0)) - (row.verdict == "worse" and not row.delta)
        for x, row in pairs
    ]
    ahead, behind = leads.count(1), leads.count(-1)
    entry = replace(entry, wins=wins, losses=losses, ahead=ahead, verdict="inconclusive")
    tests = [
        (lead, finding.chances[entry.optimizer])
        for lead, (finding, _) in zip(leads, pairs, strict=True)
        if entry.optimizer in finding.chances
    ]
    if not tests:
        return entry, None
    better, worse = (
        statistics.simes([p if lead == side else 1.0 for lead, p in tests]) for side in (1, -1)
    )
    if wins and losses and max(better, worse) < ALPHA:
        return entry, ("mixed", min(better, worse))
    if wins and ahead > behind and not any(row.diverged for _, row in pairs):
        return entry, ("better", better)
    if losses and behind > ahead:
        return entry, ("worse", worse)
    return entry, ("inconclusive", min(better, worse))


def section(found: list[Entry], everything: Sequence[Finding]) -> Section | None:
    findings = comparable(everything)
    if all(len(entry.workloads) < 2 for entry in found if entry.verdict != "baseline"):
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
        for entry in sorted(found, key=lambda entry: entry.mean_rank or 0)
    ]
    ranked = len(_ranked(findings))
    note = (
        "Wins and losses are the workloads' own verdicts. The overall one is corrected for the "
        "number of workloads and of rivals."
    )
    if 0 < ranked < len(findings):
        note += f" Ranks are over the {count(ranked, 'workload')} with every optimizer."
    table = wording.without_empty_columns(header, cells)
    fallen = {row.optimizer for finding in findings for row in finding.rows if row.diverged}
    if held := [x.optimizer for x in found if x.wins and x.optimizer in fallen]:
        note += f" A diverged seed keeps {listing(held)} from being called better."
    unsure = (x for x in found if x.verdict == "inconclusive" and x.optimizer not in held)
    if split := [x.optimizer for x in unsure if x.p_adjusted is not None and x.p_adjusted < ALPHA]:
        note += (
            f" A small p is not enough for {listing(split)}, since a verdict also needs a win or a "
            "loss, and most workloads to point the same way."
        )
    caveats = _caveats(findings, everything)
    return Section("overall", "Overall", _headline(found, findings), [table], note, caveats)


def _headline(found: list[Entry], findings: list[Finding]) -> str:
    outcomes: dict[str, list[str]] = {x: [] for x in ("better", "worse", "mixed", "inconclusive")}
    for entry in (entry for entry in found if entry.verdict != "baseline"):
        outcome = "untested" if entry.p_adjusted is None else entry.verdict
        outcomes.setdefault(outcome, []).append(entry.optimizer)
    text = (
        f"Over {count(len(findings), 'workload')}, against {findings[0].question.baseline}: "
        f"{wording.clauses(outcomes)}."
    )

    def where(label: str, verdict: str) -> str:
        rows = ((x.run_set.name, row) for x in findings for row in x.rows)
        names = [name for name, row in rows if (row.optimizer, row.verdict) == (label, verdict)]
        return listing(names) if len(names) <= _MOST_NAMED else count(len(names), "workload")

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


def _caveats(findings: list[Finding], everything: Sequence[Finding]) -> list[Caveat]:
    caveats = []
    if apart := [x.run_set.name for x in everything if len(x.rows) > 1 and x not in findings]:
        message = (
            f"The overall verdict leaves out {listing(apart)}, where the baseline is not "
            f"{findings[0].question.baseline}. Name one for all with `--baseline`."
        )
        caveats.append(Caveat("left_out", None, message))
    for label in labels_of(findings):
        entrants = (finding.run_set.optimizers.get(label) for finding in findings)
        if len(types := sorted({x.type.rpartition("/")[2] for x in entrants if x and x.type})) > 1:
            message = (
                f"{label} stands for {listing(types)} on different workloads, and the overall "
                "verdict takes them as one. If they are not, give each its own label."
            )
            caveats.append(Caveat("mixed_conditions", label, message))
    return caveats
