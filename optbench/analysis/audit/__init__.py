"""The fairness audit: what a reviewer would object to, each with its remedy."""

from optbench.analysis.audit import conditions, curves, runs, searches
from optbench.analysis.finding import Finding
from optbench.sources.run_set import Caveat

_CHECKS = (
    runs.diverged,
    runs.unfinished,
    runs.no_baseline,
    runs.mixed_units,
    runs.unlike_lengths,
    runs.unequal_time,
    conditions.check,
    searches.unequal_tuning,
    searches.narrower_search,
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
_GRAVITY = {
    "assumed_goal": 0,
    "stale": 0,
    "diverged": 1,
    "unfinished": 2,
    "failed": 2,
    "no_baseline": 3,
    "mixed_conditions": 4,
}


def audit(finding: Finding) -> list[Caveat]:
    """Every warning that applies, the gravest first."""
    found = [*(caveat for check in _CHECKS for caveat in check(finding)), *finding.run_set.caveats]
    return sorted(found, key=lambda caveat: _GRAVITY.get(caveat.code, len(_GRAVITY)))
