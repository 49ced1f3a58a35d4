"""The options that fix a study's tuning. Each keeps the trials that were run."""

import json
import shlex
from typing import TYPE_CHECKING

from optbench.analysis.edges import Edge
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


def beyond(run_set: RunSet, label: str, edge: Edge) -> str:
    """What takes a search past an end of its range or grid."""
    if not edge.longer_grid:
        return adaptive_tuning(run_set)
    if not is_sampled(run_set.optimizers[label]):
        return _setting(run_set, {f"{label}.{edge.key}": edge.longer_grid})
    # Beside a range, a longer grid would be paired with other points of it. So a copy gets it.
    copy = {f"{label}_wider": f"{{like: {json.dumps(label)}}}"}
    return _setting(run_set, copy | {f"{label}_wider.{edge.key}": edge.longer_grid})


def standard_copy(run_set: RunSet, label: str) -> str:
    copy = f"{{like: {json.dumps(label)}, learning_rate: null}}"
    return _setting(run_set, {f"{label}_standard": copy})


def _setting(run_set: RunSet, changes: dict[str, str]) -> str:
    """Changes to optimizers, for this workload alone if its recipe has several."""
    named = run_set.studies[0].recipe.get("workloads", {}) if run_set.studies else {}
    own = next((f"workloads.{x}." for x in (run_set.name, *run_set.aliases) if x in named), "")
    options = (shlex.quote(f"{own}optimizers.{key}={value}") for key, value in changes.items())
    return f"`{' '.join(f'--set {option}' for option in options)}`"


def is_sampled(entrant: Entrant) -> bool:
    """Whether its trials are drawn from its space, so that another space would be other trials."""
    return any("grid" not in axis for axis in entrant.space.values())


def for_luck(finding: "Finding", rows: list[Row]) -> str:
    """The cheapest way to the verdicts that the luck of the search stands in the way of."""
    labels = [finding.question.baseline, *(row.optimizer for row in rows)]
    entrants = [finding.run_set.optimizers[label] for label in labels]
    if any(entrant.log for entrant in entrants):
        return "a search of its own for each seed"
    # More seeds or repeats would only confirm the result of an under-tuned optimizer.
    for label in finding.behind(rows):
        entrant, edges = finding.run_set.optimizers[label], finding.edges.get(label, [])
        if entrant.converged is False and entrant.cap and entrant.trials == entrant.cap:
            return larger_cap(entrant.cap)
        if edges:
            return beyond(finding.run_set, label, min(edges, key=lambda e: bool(e.longer_grid)))
    repeated = (_REPEATS - 1) * (max(entrant.trials or 0 for entrant in entrants) + 1)
    needed = [row.seeds_needed for row in rows if row.seeds_needed and row.unit == "seed"]
    if len(needed) == len(rows) and max(needed) - rows[0].seeds < repeated:
        return f"`--set seeds={max(needed)}`"
    # Each search needs a final seed of its own.
    few = any(0 < row.planned_seeds < _REPEATS for row in finding.rows)
    return f"`--set tune.repeats={_REPEATS}{f' --set seeds={_REPEATS}' * few}`"


def larger_cap(cap: int) -> str:
    return f"`--set tune.trials={max(2 * cap, ADAPTIVE_CAP)}`"
