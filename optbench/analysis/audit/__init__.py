"""The fairness audit: what a reviewer would object to, each with its remedy."""

from optbench.analysis.audit import curves, runs, searches
from optbench.analysis.finding import Finding
from optbench.sources.run_set import Caveat

_CHECKS = (
    runs.diverged,
    runs.unfinished,
    runs.no_baseline,
    runs.mixed_units,
    runs.unlike_lengths,
    runs.mixed_conditions,
    searches.unequal_tuning,
    searches.narrower_search,
    searches.idle_search,
    searches.edge_optimum,
    searches.not_converged,
    runs.few_seeds,
    searches.tuning_noise,
    curves.ranking_flip,
    curves.mostly_clipped,
    curves.often_skipped,
)
_GRAVITY = {"diverged": 0, "unfinished": 1, "failed": 1, "no_baseline": 2, "mixed_conditions": 3}


def audit(finding: Finding) -> list[Caveat]:
    """Every warning that applies, the gravest first."""
    found = [*(caveat for check in _CHECKS for caveat in check(finding)), *finding.run_set.caveats]
    return sorted(found, key=lambda caveat: _GRAVITY.get(caveat.code, len(_GRAVITY)))
