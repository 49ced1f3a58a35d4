"""The fairness audit: what a reviewer would object to, each with its remedy."""

from collections.abc import Sequence
from dataclasses import replace

from optbench.analysis.audit import conditions, curves, runs, searches
from optbench.analysis.finding import Finding
from optbench.common.warnings import ResultWarning

_CHECKS = (
    runs.diverged,
    runs.unfinished,
    runs.no_baseline,
    runs.mixed_units,
    runs.unlike_lengths,
    runs.unequal_time,
    runs.extra_gradients,
    conditions.check,
    searches.unequal_tuning,
    searches.unequal_sweeps,
    searches.narrower_search,
    searches.untuned_momentum,
    searches.idle_search,
    searches.edge_optimum,
    searches.not_converged,
    runs.few_seeds,
    searches.tuning_noise,
    curves.ranking_flip,
    curves.untrained,
    curves.selected_on_split,
    curves.mostly_clipped,
    curves.often_skipped,
)
_OF_SEARCHES = ("edge_optimum", "not_converged", "idle_search")
_GRAVITY = {
    "assumed_goal": 0,
    "stale": 0,
    "baselines_differ": 0,
    "diverged": 1,
    "copied_seeds": 2,
    "unfinished": 2,
    "failed": 2,
    "no_baseline": 3,
    "mixed_conditions": 4,
}


def audit(finding: Finding) -> list[ResultWarning]:
    """Every warning that applies, the gravest first."""
    found = [
        *(warning for check in _CHECKS for warning in check(finding)),
        *finding.run_set.warnings,
    ]
    return _by_gravity(found)


def _by_gravity(warnings: list[ResultWarning]) -> list[ResultWarning]:
    return sorted(warnings, key=lambda warning: _GRAVITY.get(warning.code, len(_GRAVITY)))


def with_tuning_doubts(finding: Finding, findings: Sequence[Finding]) -> Finding:
    """Under `tune.workload`, what is wrong with a search is wrong wherever its winner is used."""
    run_set = finding.run_set
    name = None
    if run_set.design:
        name = (run_set.studies[0].recipe.get("tune") or {}).get("workload")
    for tuned in (x for x in findings if name in (x.run_set.name, *x.run_set.aliases)):
        if tuned is not finding and any(x is run_set.studies[0] for x in tuned.run_set.studies):
            carried = [
                replace(x, message=f"On {name}, where the search ran: {x.message}")
                for x in tuned.warnings
                if x.code in _OF_SEARCHES or x.optimizer not in (None, *run_set.optimizers)
            ]
            return replace(finding, warnings=_by_gravity(finding.warnings + carried), tuned=tuned)
    return finding
