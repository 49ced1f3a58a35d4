"""The sentences of the methods paragraph that describe the tuning."""

from typing import Any

from optbench.analysis.finding import Finding
from optbench.analysis.remedies import is_sampled
from optbench.analysis.run_sets.run_set import OptimizerInfo
from optbench.common.phrases import count, listing
from optbench.recipe.spaces import runs_in_full
from optbench.report.columns import joined, not_searched
from optbench.study.search import adaptive, rounds


def _protocol(entrants: list[OptimizerInfo], metric: str) -> str:
    """The steps of search/adaptive.py that these searches had."""
    axes = [(key, axis) for entrant in entrants for key, axis in entrant.space.items()]
    free = {key.rpartition(".")[2] for key, axis in axes if "grid" not in axis}
    starts, steps = entrants[0].start_trials or 0, []
    if any("auto" not in axis for _, axis in axes):
        steps.append(f"{starts} quasi-random points of any ranges and grids")
    if "learning_rate" in free:
        steps.append(
            "a searched learning rate at every second decade from 1e-7 to 1e3, and then one and "
            "half a decade around the best"
        )
    if free & {"weight_decay", "l2"}:
        steps.append("a searched decay, zero until then, by decades until it harmed")
    first = f"On one tuning seed, an adaptive search first tried {'; '.join(steps)}. " * bool(steps)
    stop, warm = f"{adaptive.STOP}", [entrant for entrant in entrants if entrant.warm_start]
    if warm:
        earlier = listing(list(dict.fromkeys(name for x in warm for name in x.warm_start)))
        instead = (
            f"first tried the winners of {earlier}, and rates half a decade apart around the best "
            "of those, on one tuning seed. "
        )
        if len(warm) == len(entrants):
            first, stop = f"An adaptive search {instead}", f"{adaptive.CONVERGED}"
        else:
            first += f"One with a warm start instead {instead}"
            stop += f" ({adaptive.CONVERGED} after a warm start)"
    cap = " or ".join(dict.fromkeys(count(entrant.cap or 0, "trial") for entrant in entrants))
    return (
        f"{first}Trials with a seed each followed: a Latin hypercube of all searched settings, and "
        f"then rounds of {rounds.ROUND}, chosen by the knowledge gradient of a Gaussian process "
        f"(Matérn 5/2) fitted to the final {metric}. Every search stopped when the process "
        f"expected under {stop} seed standard deviations more to be gained, or at the "
        f"cap of {cap} (at most {adaptive.most_for_one_setting(starts)} for a single setting), "
        f"and counts as converged if under {adaptive.CONVERGED} were left. The trial with the best "
        f"fitted value, at least {rounds.CLIFF_MARGIN} decades from any that blew up, was trained "
        "again on fresh seeds"
    )


def luck(finding: Finding) -> str:
    if all(row.search_luck is None for row in finding.rows):
        return "A verdict is about the settings that were run, not the best possible ones."
    converged = any(row.converged for row in finding.rows)
    return (
        "Those p values and intervals are at the selected settings. Where the optimizer that was "
        "behind had one search, a verdict also had to cover the luck of searching: Welch's test "
        "had to agree, and the interval, widened in quadrature, had to exclude zero. It was "
        "widened by the larger of the standard deviation between seeds and the mean distance from "
        "the best trial to the next two (next one, of fewer than 7 trials"
        f"{'; halved for a search that converged' * converged}), of either optimizer."
    ) + (
        " Where winners were simply the best trials, the leader's also had to lead by half a "
        "standard deviation." * any(row.trials and not row.converged for row in finding.rows)
    )


def _axis(key: str, axis: dict[str, Any], only_a_start: bool) -> str:
    if "auto" in axis:
        return f"{key} (from {axis['auto'][0]:g})"
    if "grid" in axis:
        return f"{key} in {{{', '.join(map(str, axis['grid']))}}}"
    kind = "log_uniform" if "log_uniform" in axis else "uniform"
    text = f"{kind.replace('_', '-')} in [{axis[kind][0]:g}, {axis[kind][1]:g}]"
    if only_a_start:
        return f"{key} (at first {text})"
    return f"{key} {text}"


def tuning(finding: Finding) -> str:
    run_set = finding.run_set
    if run_set.design is None:
        if (run_set.runs.phase == "search").any():
            return "Each seed's result is that of its best trial, selected on the reported metric."
        return ""
    own = {label: e for label, e in run_set.optimizers.items() if not e.log}
    tuned = {label: entry for label, entry in own.items() if entry.trials}
    exceptions = [f"{row.optimizer} {text}." for row in finding.rows for text in row.exceptions]
    if not tuned:
        whose = ""
        if joined(finding):
            whose = f" of {listing(list(own))}"
        opening = (
            f"Hyperparameters{whose} were fixed, not tuned, so the results are about those "
            "settings."
        )
        return " ".join([opening, *exceptions])
    searches = [f"{label} with {_search(entry)}" for label, entry in tuned.items()]
    untuned = [label for label in own if label not in tuned]
    metric, fitted = run_set.selection[0], [e for e in tuned.values() if _is_fitted(e)]
    selections = []
    if fitted:
        selections = [_protocol(fitted, metric)]
    if len(fitted) < len(tuned):
        selections.append(
            f"{'otherwise the' if fitted else 'The'} trial with the best {metric} at "
            f"{'any' if run_set.selects_best else 'the last'} step was trained again on fresh seeds"
        )
    left_out = not_searched(finding.rows)
    return " ".join(
        [
            f"We tuned {'; '.join(searches)}.",
            *(
                f"The search of {label} ended before it varied {listing(search.unvaried)}."
                for label, search in finding.searches.items()
                if search.adaptive and search.unvaried
            ),
            *([f"We did not tune {listing(untuned)}."] if untuned else []),
            *([f"We did not search {left_out}."] if left_out else []),
            f"{'; '.join(selections)}; tuning runs are not in the reported results.",
            *exceptions,
        ]
    )


def _is_fitted(entry: OptimizerInfo) -> bool:
    return entry.adaptive and not runs_in_full(entry.space.values(), entry.start_trials or 0)


def _search(entry: OptimizerInfo) -> str:
    kind = "quasi-random trial" if is_sampled(entry) else "grid point"
    repeats = ""
    if entry.repeats > 1:
        repeats = f"{entry.repeats} independent searches of "
    axes = listing([_axis(key, axis, entry.adaptive) for key, axis in entry.space.items()])
    if not _is_fitted(entry):
        return f"{repeats}{count(entry.trials or 0, kind)} over {axes}"
    outcome = {True: "converged", False: "not converged", None: "unfinished"}[entry.converged]
    trials = count(entry.trials or 0, "adaptive trial")
    return f"{repeats and f'{repeats}up to '}{trials} ({outcome}) over {axes}"
