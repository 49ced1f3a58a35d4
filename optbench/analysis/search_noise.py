"""How large a gap the noise of two searches could make, and the cheapest way to rule that out."""

import pandas as pd

from optbench.analysis import remedies
from optbench.analysis.extremes import BLOW_UP, is_loss
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row, unit_of
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.tables import once_per_run_set
from optbench.analysis.tuning import ended_trials
from optbench.common.metrics import sign_of
from optbench.study.search.adaptive import LEAST_NOISE

_REPEATS = 5  # the searches that a remedy asks for
_LARGE_SEARCH = 7  # trials, from which on the best three are looked at, and not the best two


def search_noise(run_set: RunSet, question: Question, behind: Row, ahead: Row) -> float | None:
    """The gap that another search could close, or None if none needs allowing for.

    A search can only fall short. So its noise explains nothing if the optimizer that is behind was
    not searched, and the noise of repeated searches is inside the test already.
    """
    top_of_behind = _top_trials(run_set, question, behind.optimizer)
    if top_of_behind is None:
        return None
    searched = [(behind, top_of_behind)]
    top_of_ahead = _top_trials(run_set, question, ahead.optimizer)
    if top_of_ahead is not None:
        searched.append((ahead, top_of_ahead))

    seed_deviation = max(row.sd or 0.0 for row, _ in searched)
    estimates = [seed_deviation]
    best_trials = []
    for row, top in searched:
        # Another search lands near the runners-up. Their whole range would overstate its noise.
        spread = 0.0
        if len(top) > 1:
            spread = float((top.iloc[1:] - top.iloc[0]).abs().mean())
        if row.converged:
            # The best trials of a search that converged differ by their seeds, not their settings.
            estimates.append(spread / 2)
            estimates.append(LEAST_NOISE * abs(row.mean or 0))
            continue
        estimates.append(spread)
        if len(top) and not row.outside:
            best_trials.append(top.iloc[0])

    if len(best_trials) == 2:
        gap_in_trials = question.sign * (best_trials[0] - best_trials[1])
        # If it kept up in the trials, the whole gap may come from a winner that had a lucky seed.
        if gap_in_trials < seed_deviation / 2:
            estimates.append(abs((behind.mean or 0) - (ahead.mean or 0)))
    return max(estimates)


@once_per_run_set
def _top_trials(run_set: RunSet, question: Question, label: str) -> pd.Series | None:
    """The metric in the best few trials, or None unless the optimizer had exactly one search."""
    if unit_of(run_set, label) == "search":
        return None
    trials = ended_trials(run_set)[label]
    # A search on another workload had its noise too, though its trials say nothing of this one.
    if trials.empty and not run_set.optimizers[label].tuned_on:
        return None

    metric = run_set.curve_metric(question.metric)
    selection_metric, goal = metric, question.goal
    if run_set.design:
        selection_metric, goal = run_set.selection
    losses = run_set.last(selection_metric)[trials].dropna() * sign_of(goal)
    how_many = 2
    if len(trials) >= _LARGE_SEARCH:
        how_many = 3
    top = run_set.last(metric)[losses.nsmallest(how_many).index].dropna()
    if len(top) and is_loss(question):
        return top[top < BLOW_UP * max(top.iloc[0], 1)]
    return top


def cheapest_remedy(finding: Finding, rows: list[Row]) -> str:
    """The cheapest way to a verdict for rows whose gap the noise of the search could explain."""
    run_set = finding.run_set
    labels = [finding.question.baseline, *(row.optimizer for row in rows)]
    optimizers = [run_set.optimizers[label] for label in labels]
    if any(optimizer.log for optimizer in optimizers):
        return "a search of its own for each seed"

    # More seeds or repeats would only confirm the result of an under-tuned optimizer.
    for label in finding.behind(rows):
        optimizer = run_set.optimizers[label]
        if optimizer.converged is False and optimizer.cap and optimizer.trials == optimizer.cap:
            return remedies.larger_cap(optimizer.cap)
        edges = finding.edges.get(label)
        if edges:
            range_before_grid = min(edges, key=lambda edge: bool(edge.longer_grid))
            return remedies.beyond(run_set, label, range_before_grid)

    most_trials = max(optimizer.trials or 0 for optimizer in optimizers)
    runs_for_repeats = (_REPEATS - 1) * (most_trials + 1)
    seeds_needed = [row.seeds_needed for row in rows if row.seeds_needed and row.unit == "seed"]
    if len(seeds_needed) == len(rows) and max(seeds_needed) - rows[0].seeds < runs_for_repeats:
        return f"`--set seeds={max(seeds_needed)}`"

    options = f"--set tune.repeats={_REPEATS}"
    # Each search needs a final seed of its own.
    if any(0 < row.planned_seeds < _REPEATS for row in finding.rows):
        options += f" --set seeds={_REPEATS}"
    return f"`{options}`"
