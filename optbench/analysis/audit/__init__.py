"""The fairness audit: what a reviewer would object to, each with its remedy."""

from optbench.analysis.audit import curves, runs, searches
from optbench.analysis.audit.case import Case
from optbench.analysis.rows import Row
from optbench.analysis.tuning import Search
from optbench.analysis.workload import Caveat, Question, Workload

_CHECKS = (
    runs.diverged,
    runs.unfinished,
    runs.no_baseline,
    runs.mixed_units,
    runs.joined_logs,
    runs.mixed_conditions,
    searches.unequal_tuning,
    searches.idle_search,
    searches.edge_optimum,
    runs.few_seeds,
    searches.tuning_noise,
    curves.ranking_flip,
    curves.mostly_clipped,
    curves.often_skipped,
)


def audit(
    workload: Workload, question: Question, rows: list[Row], tuned: dict[str, Search]
) -> list[Caveat]:
    """Every warning that applies, the gravest first."""
    case = Case(workload, question, {row.optimizer: row for row in rows}, tuned)
    return [*(caveat for check in _CHECKS for caveat in check(case)), *workload.caveats]
