"""Warnings about the tuning."""

from collections.abc import Iterator

from optbench.analysis import remedies, search_noise
from optbench.analysis.finding import Finding
from optbench.common.phrases import count, listing
from optbench.common.warnings import ResultWarning

_MOMENTA = {"b1", "beta", "beta1", "betas.0", "momentum"}


def unequal_tuning(finding: Finding) -> Iterator[ResultWarning]:
    entrants = finding.run_set.optimizers
    trials = {label: e.trials or 0 for label, e in entrants.items() if e.effort_known}
    # Adaptive searches are equal if they have one cap and one rule, wherever that stops them.
    efforts = {
        (entrants[label].cap,) if entrants[label].adaptive and number else number
        for label, number in trials.items()
    }
    if len(efforts) > 1:
        fewest = min(trials, key=lambda label: (trials[label], label != finding.question.baseline))
        budgets = ", ".join(f"{label} {number}" for label, number in trials.items())
        remedy = "Give each a search space and the same number of trials."
        if any(entrants[label].adaptive for label in trials):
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
    settings, baseline = finding.gate.settings, finding.question.baseline
    most = max(settings, key=settings.__getitem__)
    if settings[most] > settings[baseline]:
        yield ResultWarning(
            "unequal_tuning",
            baseline,
            f"{baseline} was tried with {count(settings[baseline], 'setting')}, while {most} is "
            f"one of {settings[most]}, which favours the best of those. Try as many for each.",
        )


def idle_search(finding: Finding) -> Iterator[ResultWarning]:
    if not finding.searches:
        return
    # Accuracies can tie by chance; losses cannot.
    losses = finding.run_set.last("val_loss")
    for label, search in finding.searches.items():
        found = losses[search.values.index]
        varied = [key for key, tried in search.settings.items() if tried.map(str).nunique() > 1]
        if varied and found.notna().all() and found.nunique() == 1:
            yield ResultWarning(
                "idle_search",
                label,
                f"All {len(found)} trials of {label} ended at the same loss, so "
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
    entrants = finding.run_set.optimizers
    full = [x for x, e in entrants.items() if e.adaptive and len(e.space) > 1 and not e.at_default]
    narrow = {label: e.at_default for label, e in entrants.items() if e.space and e.at_default}
    narrow = {x: keys for x, keys in narrow.items() if f"{x}_standard" not in entrants}
    if full and narrow:
        first = min(narrow, key=lambda label: label != finding.question.baseline)
        left = "; ".join(f"{label}'s {listing(keys)}" for label, keys in narrow.items())
        yield ResultWarning(
            "narrower_search",
            first,
            f"{listing(full)} had the whole standard search, while others kept defaults that it "
            f"would tune ({left}). Add a fully tuned {first} with "
            f"{remedies.standard_copy(finding.run_set, first)}.",
        )


def untuned_momentum(finding: Finding) -> Iterator[ResultWarning]:
    """The standard search knows the momentum of a built-in, and a plug-in's only if declared."""
    entrants = finding.run_set.optimizers
    tuned = [label for label, e in entrants.items() if e.adaptive and _MOMENTA & e.space.keys()]
    for row in finding.rows:
        entrant, stated = entrants[row.optimizer], {k for x in row.hyperparameters for k in x}
        standard = (
            ":" in entrant.type and "weight_decay" in entrant.space and not entrant.at_default
        )
        left = sorted(_MOMENTA.intersection(entrant.not_searched or ()) - stated)
        if tuned and standard and left and row.optimizer not in tuned:
            yield ResultWarning(
                "narrower_search",
                row.optimizer,
                f"{row.optimizer} kept its default {left[0]}, while others had their momentum "
                f'tuned. Declare it with `@optbench.sensitive("{left[0]}")`, or give it '
                f"`{left[0]}: auto`.",
            )


def not_converged(finding: Finding) -> Iterator[ResultWarning]:
    for row in finding.rows:
        entrant = finding.run_set.optimizers[row.optimizer]
        if row.converged is False and row.seeds and entrant.cap:
            search = finding.searches.get(row.optimizer)
            capped = (row.trials or 0) >= entrant.cap
            remedy = f"Let it go on with {remedies.larger_cap(entrant.cap)}."
            yield ResultWarning(
                "not_converged",
                row.optimizer,
                f"{row.optimizer}'s search had not converged after "
                f"{count(row.trials or 0, 'trial')}, so it may be under-tuned. "
                + (
                    f"It never varied {listing(search.unvaried)}. "
                    if search and search.unvaried
                    else ""
                )
                + (remedy if capped else "Look at its trials in the report's tuning figure."),
            )


def tuning_noise(finding: Finding) -> Iterator[ResultWarning]:
    for row in finding.rows:
        # Searches that converged and end close together have simply found no difference.
        alike = row.converged and finding.baseline and finding.baseline.converged
        alike = alike and row.verdict_at_settings == "inconclusive"
        if row.delta and row.within_luck and row.verdict == "inconclusive" and not alike:
            yield ResultWarning(
                "tuning_noise",
                row.optimizer,
                f"The gap between {row.optimizer} and {finding.question.baseline} "
                f"({abs(row.delta):.2g}) is one that another search could close. "
                f"To allow for that, add {search_noise.cheapest_remedy(finding, [row])}.",
            )
