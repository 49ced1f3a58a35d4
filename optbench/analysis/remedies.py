"""The options that mend a study's tuning. Each keeps the trials that were run."""

from typing import TYPE_CHECKING

from optbench.analysis.rows import Row
from optbench.recipe.schema import ADAPTIVE_CAP, START_TRIALS
from optbench.recipe.spaces import runs_in_full
from optbench.sources.run_set import Entrant, RunSet

if TYPE_CHECKING:
    from optbench.analysis.finding import Finding

_REPEATS = 5


def adaptive_tuning(run_set: RunSet) -> str:
    """The adaptive search begins with as many of Halton's points as `start_trials` says."""
    entrants = [entrant for entrant in run_set.optimizers.values() if entrant.space]
    trials = max(
        (e.trials or 0 for e in entrants if not runs_in_full(e.space.values(), 0)), default=0
    )
    more = max(trials - START_TRIALS, 0)
    options = ["method=adaptive", f"trials={ADAPTIVE_CAP + more}"]
    options += [f"start_trials={trials}"] if more else []
    return f"`{' '.join(f'--set tune.{option}' for option in options)}`"


def is_sampled(entrant: Entrant) -> bool:
    """Whether its trials are drawn from its space, so that another space would be other trials."""
    return any("grid" not in axis for axis in entrant.space.values())


def for_luck(finding: "Finding", rows: list[Row]) -> str:
    """The cheapest way to the verdicts that the luck of the search stands in the way of."""
    labels = [finding.question.baseline, *(row.optimizer for row in rows)]
    entrants = [finding.run_set.optimizers[label] for label in labels]
    if any(entrant.log for entrant in entrants):
        return "a search of its own for each seed"
    if caps := [e.cap for e in entrants if e.converged is False and e.cap and e.trials == e.cap]:
        return larger_cap(max(caps))
    if any(not edge.longer_grid for label in labels for edge in finding.edges.get(label, ())):
        return adaptive_tuning(finding.run_set)  # repeats would all miss the same optimum
    repeated = (_REPEATS - 1) * (max(entrant.trials or 0 for entrant in entrants) + 1)
    needed = [row.seeds_needed for row in rows if row.seeds_needed and row.unit == "seed"]
    if len(needed) == len(rows) and max(needed) - rows[0].seeds < repeated:
        return f"`--set seeds={max(needed)}`"
    # Each search needs a final seed of its own.
    few = any(0 < row.planned_seeds < _REPEATS for row in finding.rows)
    return f"`--set tune.repeats={_REPEATS}{f' --set seeds={_REPEATS}' * few}`"


def larger_cap(cap: int) -> str:
    return f"`--set tune.trials={max(2 * cap, ADAPTIVE_CAP)}`"
