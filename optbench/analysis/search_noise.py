"""How large a gap the luck of two searches could make, judged from their own trials."""

import pandas as pd

from optbench.analysis.extremes import BLOW_UP, is_loss
from optbench.analysis.rows import Row, unit_of
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.common.metrics import sign_of
from optbench.store.records import ENDED
from optbench.study.search.adaptive import LEAST_NOISE


def search_luck(run_set: RunSet, question: Question, behind: Row, ahead: Row) -> float | None:
    """The gap that another search could close, or None if none needs allowing for.

    A search can only fall short. So luck explains nothing if the optimizer that is behind was not
    searched, and that of repeated searches is inside the test already.
    """
    tops = [(row, _top_trials(run_set, question, row.optimizer)) for row in (behind, ahead)]
    if tops[0][1] is None:
        return None
    searched = [(row, top) for row, top in tops if top is not None]
    deviation = max(row.sd or 0.0 for row, _ in searched)
    lucks = [deviation]
    for row, top in searched:
        # Another search lands near the runners-up. Their whole range would overstate its luck.
        spread = 0.0
        if len(top) > 1:
            spread = float((top.iloc[1:] - top.iloc[0]).abs().mean())
        # The best trials of a search that converged differ by their seeds, not their settings.
        lucks += [spread / 2, LEAST_NOISE * abs(row.mean or 0)] if row.converged else [spread]
    best = [top.iloc[0] for row, top in searched if len(top) and not (row.converged or row.outside)]
    if len(best) == 2 and question.sign * (best[0] - best[1]) < deviation / 2:
        # It kept up in the trials, so the whole gap may come from a winner that had a lucky seed.
        lucks.append(abs((behind.mean or 0) - (ahead.mean or 0)))
    return max(lucks)


def _top_trials(run_set: RunSet, question: Question, label: str) -> pd.Series | None:
    """The metric in a lone search's best three trials, or two of a small search."""
    runs = run_set.runs
    own = runs.index[(runs.optimizer == label) & (runs.phase == "tune") & runs.status.isin(ENDED)]
    # A search on another workload had its luck too, though its trials say nothing of this one.
    if (own.empty and not run_set.optimizers[label].tuned_on) or unit_of(
        run_set, label
    ) == "search":
        return None
    metric = run_set.curve_metric(question.metric)
    if run_set.design:
        selection, goal = run_set.selection
    else:
        selection, goal = (metric, question.goal)
    losses = run_set.last(selection)[own].dropna() * sign_of(goal)
    top = run_set.last(metric)[losses.nsmallest(3 if len(own) >= 7 else 2).index].dropna()
    if len(top) and is_loss(question):
        return top[top < BLOW_UP * max(top.iloc[0], 1)]
    return top
