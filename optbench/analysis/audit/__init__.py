"""The fairness audit: what a reviewer would object to, each with its remedy."""

from collections.abc import Sequence
from dataclasses import replace

from optbench.analysis.audit import bounds, conditions, curves, runs, searches
from optbench.analysis.finding import Finding
from optbench.common.warnings import ResultWarning

# Each takes a finding and yields its warnings. A new warning is a new function in this list.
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
    searches.idle_search,
    searches.edge_optimum,
    bounds.on_bound,
    bounds.outside_range,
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
    warnings: list[ResultWarning] = []
    for check in _CHECKS:
        warnings += check(finding)
    warnings += finding.run_set.warnings
    return _by_gravity(warnings)


def _by_gravity(warnings: list[ResultWarning]) -> list[ResultWarning]:
    return sorted(warnings, key=lambda warning: _GRAVITY.get(warning.code, len(_GRAVITY)))


def with_search_warnings(finding: Finding, findings: Sequence[Finding]) -> Finding:
    """The finding with the warnings about its searches, if those ran on another workload.

    Under `tune.workload`, what is wrong with a search is wrong wherever its winner is used.
    """
    run_set = finding.run_set
    if not run_set.design:
        return finding
    study = run_set.studies[0]
    name = (study.recipe.get("tune") or {}).get("workload")
    for tuned in findings:
        has_that_name = name in (tuned.run_set.name, *tuned.run_set.aliases)
        is_of_study = any(other is study for other in tuned.run_set.studies)
        if tuned is finding or not has_that_name or not is_of_study:
            continue
        warnings = list(finding.warnings)
        for warning in tuned.warnings:
            is_absent_here = warning.optimizer not in (None, *run_set.optimizers)
            if warning.code in _OF_SEARCHES or is_absent_here:
                message = f"On {name}, where the search ran: {warning.message}"
                warnings.append(replace(warning, message=message))
        return replace(finding, warnings=_by_gravity(warnings), tuned=tuned)
    return finding
