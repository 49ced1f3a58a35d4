"""The options that mend a study's tuning. Each keeps the trials that were run."""

from optbench.analysis.rows import Row
from optbench.recipe.schema import ADAPTIVE_CAP, START_TRIALS
from optbench.recipe.spaces import runs_in_full
from optbench.sources.run_set import Entrant, Question, RunSet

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


def for_luck(run_set: RunSet, question: Question, row: Row, rows: list[Row]) -> str:
    """The cheapest way to a verdict that the luck of the search stands in the way of."""
    pair = [run_set.optimizers[label] for label in (row.optimizer, question.baseline)]
    if any(entrant.log for entrant in pair):
        return "a search of its own for each seed"
    if caps := [
        entrant.cap
        for entrant in pair
        if entrant.converged is False and entrant.cap and entrant.trials == entrant.cap
    ]:
        return larger_cap(max(caps))
    repeated = (_REPEATS - 1) * (max(entrant.trials or 0 for entrant in pair) + 1)
    if row.unit == "seed" and row.seeds_needed and row.seeds_needed - row.seeds < repeated:
        return f"`--set seeds={row.seeds_needed}`"
    # Each search needs a final seed of its own.
    few = any(0 < other.planned_seeds < _REPEATS for other in rows)
    return f"`--set tune.repeats={_REPEATS}{f' --set seeds={_REPEATS}' * few}`"


def larger_cap(cap: int) -> str:
    return f"`--set tune.trials={max(2 * cap, ADAPTIVE_CAP)}`"
