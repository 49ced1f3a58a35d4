"""The sentences of the methods paragraph that describe the tuning."""

from typing import Any

from optbench.analysis.finding import Finding
from optbench.analysis.remedies import is_sampled
from optbench.analysis.run_sets.run_set import OptimizerInfo
from optbench.common.phrases import count, listing
from optbench.recipe.spaces import runs_in_full
from optbench.report.remarks import not_searched, outside_logs
from optbench.study.search import adaptive, rounds
from optbench.study.search.history import HOPELESS_LAG
from optbench.study.search.trials import PROTOCOL

_OUTCOMES = {True: "converged", False: "not converged", None: "unfinished"}


def tuning(finding: Finding) -> list[str]:
    """What was tuned and how, what was not, and each optimizer's exceptions from the rules."""
    run_set = finding.run_set
    if run_set.design is None:
        if (run_set.runs.phase == "search").any():
            return [
                "Each seed's result is that of its best trial, selected on the reported metric."
            ]
        return []
    trained = {label: info for label, info in run_set.optimizers.items() if not info.log}
    if any(info.trials for info in trained.values()):
        sentences = _searches(finding, trained)
    else:
        subject = "Hyperparameters"
        if outside_logs(finding):
            subject += f" of {listing(list(trained))}"
        sentences = [f"{subject} were fixed, not tuned, so the results are about those settings."]
    for row in finding.rows:
        sentences += [f"{row.optimizer} {exception}." for exception in row.exceptions]
    return sentences


def _searches(finding: Finding, trained: dict[str, OptimizerInfo]) -> list[str]:
    tuned = {label: info for label, info in trained.items() if info.trials}
    searches = [f"{label} with {_search(info)}" for label, info in tuned.items()]
    sentences = [f"We tuned {'; '.join(searches)}."]
    for label, search in finding.searches.items():
        if search.adaptive and search.unvaried:
            unvaried = listing(search.unvaried)
            sentences.append(f"The search of {label} ended before it varied {unvaried}.")
    untuned = [label for label in trained if label not in tuned]
    if untuned:
        sentences.append(f"We did not tune {listing(untuned)}.")
    left_alone = not_searched(finding.rows)
    if left_alone:
        sentences.append(f"We did not search {left_alone}.")

    metric = finding.run_set.selection[0]
    step = "the last step"
    if finding.run_set.selects_best:
        step = "any step"
    best_trial = f"trial with the best {metric} at {step} was trained again on fresh seeds"
    fitted = [info for info in tuned.values() if _is_fitted(info)]
    if not fitted:
        selection = f"The {best_trial}"
    elif len(fitted) < len(tuned):
        selection = f"{_protocol(fitted, metric)}; otherwise the {best_trial}"
    else:
        selection = _protocol(fitted, metric)
    return [*sentences, f"{selection}; tuning runs are not in the reported results."]


def _is_fitted(info: OptimizerInfo) -> bool:
    """Whether a model of the trials chose the winner, which is otherwise the best trial."""
    return info.adaptive and not runs_in_full(info.space.values(), info.start_trials or 0)


def _search(info: OptimizerInfo) -> str:
    """One optimizer's trials and space, such as `8 grid points over ...`."""
    number = info.trials or 0
    if _is_fitted(info):
        trials = f"{count(number, 'adaptive trial')} ({_OUTCOMES[info.converged]})"
        if info.repeats > 1:
            trials = f"up to {trials}"
    elif is_sampled(info):
        trials = count(number, "quasi-random trial")
    else:
        trials = count(number, "grid point")
    if info.repeats > 1:
        trials = f"{info.repeats} independent searches of {trials}"
    axes = []
    for key, axis in info.space.items():
        text = _axis(key, axis, info.adaptive)
        if key in info.bounds:
            text += " within [{:g}, {:g}]".format(*info.bounds[key])
        axes.append(text)
    return f"{trials} over {listing(axes)}"


def _axis(key: str, axis: dict[str, Any], only_a_start: bool) -> str:
    if "auto" in axis:
        if axis["auto"] is None:
            return key
        return f"{key} (from {axis['auto']:g})"
    if "grid" in axis:
        return f"{key} in {{{', '.join(map(str, axis['grid']))}}}"
    kind = "uniform"
    if "log_uniform" in axis:
        kind = "log_uniform"
    low, high = axis[kind]
    text = f"{kind.replace('_', '-')} in [{low:g}, {high:g}]"
    if only_a_start:
        return f"{key} (at first {text})"
    return f"{key} {text}"


def _protocol(searches: list[OptimizerInfo], metric: str) -> str:
    """The steps of the adaptive search that these searches had, without the last full stop."""
    cap = " or ".join(dict.fromkeys(count(info.cap or 0, "trial") for info in searches))
    winner = (
        f"The trial with the best fitted value, at least {rounds.CLIFF_MARGIN} decades from any "
        "that blew up, was trained again on fresh seeds"
    )
    protocols = {found.protocol for info in searches for found in info.winners}
    if protocols - {PROTOCOL}:
        return (
            "An adaptive search, in the form that an earlier optbench had, chose its trials with a "
            f"Gaussian process fitted to the final {metric}, up to a cap of {cap}. {winner}"
        )
    cap_for_one = adaptive.most_for_one_setting(searches[0].start_trials or 0)
    return (
        f"{_first_trials(searches)}Trials with a seed each followed, in rounds of up to "
        f"{rounds.ROUND}, chosen by the knowledge gradient of a Gaussian "
        f"process fitted to the final {metric}. Such a trial was stopped if the better half of the "
        f"earlier ones had all done better in {HOPELESS_LAG:.0%} of its steps. Every search ended "
        f"when the process expected under {adaptive.STOP} seed standard deviations more to be "
        "gained, times the square root of the number of settings, "
        f"or at the cap of {cap} (at most {cap_for_one} for a single setting), and counts "
        f"as converged if under {adaptive.CONVERGED} were left. {winner}"
    )


def _first_trials(searches: list[OptimizerInfo]) -> str:
    """The sentence on how the searches began, with a space after it."""
    has_ranges = False
    free = set()
    earlier: list[str] = []
    for info in searches:
        earlier += info.warm_start
        for key, axis in info.space.items():
            if "auto" not in axis and not info.warm_start:
                has_ranges = True
            if "grid" not in axis:
                free.add(key.rpartition(".")[2])
    steps = []
    if earlier:
        steps.append(f"any winners of {listing(list(dict.fromkeys(earlier)))}")
    guides = [info.guided_by for info in searches if info.guided_by]
    if guides:
        whose = listing(list(dict.fromkeys(guides)))
        steps.append(
            f"for the others, the schedule and rates that were tuned beforehand for {whose}"
        )
    if has_ranges:
        steps.append(f"{searches[0].start_trials or 0} quasi-random points of any ranges and grids")
    if "learning_rate" in free:
        steps.append("a searched learning rate, until a worse one lay within a decade on each side")
    if free & {"weight_decay", "l2"}:
        steps.append("a searched decay of unknown scale, by decades until it harmed")
    if not steps:
        return ""
    return f"An adaptive search first tried {'; '.join(steps)}. "


def search_noise(finding: Finding) -> list[str]:
    """How the verdicts allow for the luck of a search, or that they do not."""
    rows = finding.rows
    if all(row.search_luck is None for row in rows):
        return ["A verdict is about the settings that were run, not the best possible ones."]
    halved = ""
    if any(row.converged for row in rows):
        halved = "; halved for a search that converged"
    sentences = [
        "Those p values and intervals are at the selected settings. Where the optimizer that was "
        "behind had one search, a verdict also had to cover the luck of searching: Welch's test "
        "had to agree, and the interval, widened in quadrature, had to exclude zero. It was "
        "widened by the larger of the standard deviation between seeds and the mean distance from "
        f"the best trial to the next two (next one, of fewer than 7 trials{halved}), of either "
        "optimizer."
    ]
    if any(row.trials and not row.converged for row in rows):
        sentences.append(
            "Where winners were simply the best trials, the leader's also had to lead by half a "
            "standard deviation."
        )
    return sentences
