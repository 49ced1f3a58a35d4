"""Warnings about the tuning."""

import shlex
from collections.abc import Iterator

import numpy as np

from optbench.analysis.finding import Finding
from optbench.analysis.rows import final_values
from optbench.analysis.tuning import edges
from optbench.phrases import listing
from optbench.sources.run_set import Caveat

_REPEATS = 5


def unequal_tuning(finding: Finding) -> Iterator[Caveat]:
    entrants = finding.run_set.optimizers
    trials = {label: e.trials or 0 for label, e in entrants.items() if e.effort_known}
    if len(set(trials.values())) > 1:
        fewest = min(trials, key=lambda label: (trials[label], label != finding.question.baseline))
        budgets = ", ".join(f"{label} {number}" for label, number in trials.items())
        yield Caveat(
            "unequal_tuning",
            fewest,
            f"The optimizers had different numbers of tuning trials ({budgets}), which favours "
            "those with more. Give each a search space and the same number of trials.",
        )


def idle_search(finding: Finding) -> Iterator[Caveat]:
    if not finding.searches:
        return
    # Accuracies can tie by chance; losses cannot.
    losses = finding.run_set.last("val_loss")
    for label, search in finding.searches.items():
        found = losses[search.values.index]
        varied = len(search.settings.drop_duplicates()) > 1
        if varied and found.notna().all() and found.nunique() == 1:
            yield Caveat(
                "idle_search",
                label,
                f"All {len(found)} trials of {label} ended at the same loss, so "
                f"{listing(list(search.space))} had no effect and it was not tuned. Test it "
                "with `optbench check`, or search other settings.",
            )


def edge_optimum(finding: Finding) -> Iterator[Caveat]:
    runs = finding.run_set.runs
    searching = set(runs.optimizer[(runs.phase == "tune") & (runs.status == "unfinished")])
    labels = [label for label in finding.searches if label not in searching]
    seeds = final_values(finding.run_set, finding.run_set.selection[0]) if labels else {}
    for label in labels:
        noise = seeds[label].groupby("repeat").value.std().mean()
        for edge in edges(finding.searches[label], float(np.nan_to_num(noise))):
            option = shlex.quote(f"optimizers.{label}.{edge.key}={edge.wider}")
            thinner = "grid" not in finding.searches[label].space[edge.key]
            yield Caveat(
                "edge_optimum",
                label,
                f"{label} still improves toward the {edge.side} end of its {edge.key} range "
                f"(best: {edge.best:.3g}), so it may be under-tuned. Widen the range with "
                f"`--set {option}`{', and add trials to cover it as densely' * thinner}.",
            )


def tuning_noise(finding: Finding) -> Iterator[Caveat]:
    if not finding.searches:
        return
    values = finding.run_set.last(finding.run_set.curve_metric(finding.question.metric))
    spreads = {}
    for label, search in finding.searches.items():
        top = values[search.top_trials()].dropna()
        # Another search lands near the runners-up. Their whole range would overstate its luck.
        spreads[label] = float((top.iloc[1:] - top.iloc[0]).abs().mean()) if len(top) > 1 else 0.0
    remedy = f"--set tune.repeats={_REPEATS}"
    if any(0 < row.planned_seeds < _REPEATS for row in finding.rows):
        remedy += f" --set seeds={_REPEATS}"  # each search needs a final seed of its own
    for row in finding.rows:
        label, baseline = row.optimizer, finding.question.baseline
        spread = max(spreads.get(label, 0.0), spreads.get(baseline, 0.0))
        if row.delta and row.unit == "seed" and abs(row.delta) < spread:
            yield Caveat(
                "tuning_noise",
                label,
                f"The gap between {label} and {baseline} ({abs(row.delta):.2g}) is "
                f"within the spread of their best trials ({spread:.2g}), so another search could "
                f"change it. Cover that luck with `{remedy}`, or add trials.",
            )
