"""Warnings about the tuning."""

from collections.abc import Iterator

from optbench.analysis import remedies, search_noise
from optbench.analysis.finding import Finding
from optbench.analysis.tuning import idle_searches
from optbench.common.phrases import count, listing
from optbench.common.warnings import ResultWarning


def unequal_tuning(finding: Finding) -> Iterator[ResultWarning]:
    """Optimizers that had different numbers of trials."""
    optimizers = finding.run_set.optimizers
    trials = {}
    efforts: set[tuple[str, int | None]] = set()
    for label, optimizer in optimizers.items():
        if not optimizer.effort_known:
            continue
        trials[label] = optimizer.trials or 0
        # Adaptive searches are equal if they have one cap and one rule, wherever that stops them.
        if optimizer.adaptive and optimizer.trials:
            efforts.add(("cap", optimizer.cap))
        else:
            efforts.add(("trials", trials[label]))
    if len(efforts) < 2:
        return
    fewest = min(trials, key=lambda label: (trials[label], label != finding.question.baseline))
    budgets = ", ".join(f"{label} {number}" for label, number in trials.items())
    remedy = "Give each a search space and the same number of trials."
    if any(optimizers[label].adaptive for label in trials):
        remedy = "Run all from one recipe, and give `learning_rate: auto` to any that is fixed."
    yield ResultWarning(
        "unequal_tuning",
        fewest,
        f"The optimizers had different numbers of tuning trials ({budgets}), which favours "
        f"those with more. {remedy}",
    )


def unequal_sweeps(finding: Finding) -> Iterator[ResultWarning]:
    """A sweep may also be a row for each setting, with no trials."""
    if any(row.trials for row in finding.rows) or not finding.baseline:
        return
    settings = finding.gate.settings
    baseline = finding.question.baseline
    most = max(settings, key=lambda label: settings[label])
    if settings[most] > settings[baseline]:
        yield ResultWarning(
            "unequal_tuning",
            baseline,
            f"{baseline} was tried with {count(settings[baseline], 'setting')}, while {most} is "
            f"one of {settings[most]}, which favours the best of those. Try as many for each.",
        )


def idle_search(finding: Finding) -> Iterator[ResultWarning]:
    """Searches whose settings made no difference to the loss."""
    for label, search in finding.searches.items():
        if label not in idle_searches(finding.run_set):
            continue
        unvaried = search.unvaried
        varied = [key for key in search.space if key not in unvaried]
        if varied:
            yield ResultWarning(
                "idle_search",
                label,
                f"The trials of {label} that shared a seed all ended at the same loss, so "
                f"{listing(varied)} had no effect and it was not tuned. Test it "
                "with `optbench check`, or search other settings.",
            )


def edge_optimum(finding: Finding) -> Iterator[ResultWarning]:
    for label, edges in finding.edges.items():
        for edge in edges:
            if edge.longer_grid and f"{label}_wider" in finding.run_set.optimizers:
                continue  # that copy is the remedy
            yield ResultWarning(
                "edge_optimum",
                label,
                f"{label} still improves toward the {edge.side} end of its {edge.key} range "
                f"(best: {edge.best:.3g}), so it may be under-tuned. "
                f"Search beyond it with {remedies.beyond(finding.run_set, label, edge)}.",
            )


def narrower_search(finding: Finding) -> Iterator[ResultWarning]:
    """Optimizers that kept defaults which the standard search tuned for others."""
    optimizers = finding.run_set.optimizers
    fully_tuned = []
    defaults_kept = {}
    for label, optimizer in optimizers.items():
        if optimizer.adaptive and len(optimizer.space) > 1 and not optimizer.at_default:
            fully_tuned.append(label)
        has_standard_copy = f"{label}_standard" in optimizers
        if optimizer.space and optimizer.at_default and not has_standard_copy:
            defaults_kept[label] = optimizer.at_default
    if not fully_tuned or not defaults_kept:
        return
    first = finding.question.baseline
    if first not in defaults_kept:
        first = next(iter(defaults_kept))
    kept = "; ".join(f"{label}'s {listing(keys)}" for label, keys in defaults_kept.items())
    yield ResultWarning(
        "narrower_search",
        first,
        f"{listing(fully_tuned)} had the whole standard search, while others kept defaults that it "
        f"would tune ({kept}). Add a fully tuned {first} with "
        f"{remedies.standard_copy(finding.run_set, first)}.",
    )


def not_converged(finding: Finding) -> Iterator[ResultWarning]:
    """Adaptive searches that stopped while they were still improving."""
    for row in finding.rows:
        label = row.optimizer
        cap = finding.run_set.optimizers[label].cap
        if row.converged is not False or not row.seeds or not cap:
            continue
        trials = row.trials or 0
        sentences = [
            f"{label}'s search had not converged after {count(trials, 'trial')}, so it may be "
            "under-tuned."
        ]
        search = finding.searches.get(label)
        if search and search.unvaried:
            sentences.append(f"It never varied {listing(search.unvaried)}.")
        if trials >= cap:
            sentences.append(f"Let it go on with {remedies.larger_cap(cap)}.")
        else:
            sentences.append("Look at its trials in the report's tuning figure.")
        yield ResultWarning("not_converged", label, " ".join(sentences))


def tuning_noise(finding: Finding) -> Iterator[ResultWarning]:
    """Gaps that are so small that no number of seeds would settle them."""
    for row in finding.rows:
        if not row.delta or not row.within_search_noise or row.verdict != "inconclusive":
            continue
        # Searches that converged and end close together have simply found no difference.
        both_converged = row.converged and finding.baseline and finding.baseline.converged
        if both_converged and row.verdict_at_settings == "inconclusive":
            continue
        yield ResultWarning(
            "tuning_noise",
            row.optimizer,
            f"The gap between {row.optimizer} and {finding.question.baseline} "
            f"({abs(row.delta):.2g}) is one that another search could close. "
            f"To allow for that, add {search_noise.cheapest_remedy(finding, [row])}.",
        )
