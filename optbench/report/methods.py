"""A paragraph that says how a comparison was made, to paste into a paper."""

from os.path import isabs
from pathlib import PurePath
from typing import Any

import optbench
from optbench.analysis.finding import Finding
from optbench.analysis.wording import direction
from optbench.common.phrases import count, listing
from optbench.report.columns import joined, settings_text
from optbench.report.methods_tuning import luck, tuning


def methods(finding: Finding) -> str:
    parts = [_design, tuning, _joined, _seeds, _statistics, _reservations]
    parts += [_target, _speedup, _conditions]
    return " ".join(filter(None, (part(finding) for part in parts)))


def _described(settings: Any) -> str:
    if not isinstance(settings, dict):
        return str(settings)
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        nested = isinstance(value, dict)
        flat |= {f"{name}.{k}": v for k, v in value.items()} if nested else {name: value}
    # A paper has no use for the folders of one machine.
    flat = {k: PurePath(v).name if isinstance(v, str) and isabs(v) else v for k, v in flat.items()}
    kind = flat.pop("type", None)
    details = settings_text({name: value for name, value in flat.items() if value is not None})
    if kind and details:
        return f"{kind} ({details})"
    return str(kind or details)


def _design(finding: Finding) -> str:
    run_set, labels = finding.run_set, [row.optimizer for row in finding.rows]
    verb = "compared" if len(labels) > 1 else "evaluated"
    opening = f"We {verb} {listing(labels)} on {run_set.name} with optbench {optbench.__version__}"
    design = run_set.design
    if design is None:
        return f"{opening}, from the logs in {run_set.origin}."
    settings = [f"{part}: {_described(value)}" for part, value in design.settings.items() if value]
    own = [row.optimizer for row in finding.rows if not row.outside]
    if joined(finding):
        run = f"We trained {listing(own)} with it, where a run"
    else:
        run = "A run"
    if run_set.seconds:
        length = f"{run_set.seconds:g} s"
    else:
        length = count(design.steps, "step")
    sentences = [f"{opening}. {run} was {length} with batches of {design.batch_size:,}."]
    if run_set.seconds:
        sentences.append(
            "Each optimizer's step was timed beforehand, and its schedule was fitted to the steps "
            "that this time allowed."
        )
    sentences += [f"The workload was {'; '.join(settings)}."] if settings else []
    return " ".join([*sentences, *finding.terms])


def _joined(finding: Finding) -> str:
    logs, runs = joined(finding), finding.run_set.runs
    if not logs:
        return ""
    sentences = [
        f"The results of {listing(list(logs))} are from outside logs "
        f"({', '.join(dict.fromkeys(logs.values()))}). We took their data, model and training "
        "to be the same, which optbench did not check, nor how they were tuned. Their seeds are "
        "independent of the other runs', and their seconds are not reported.",
        *(f"The budgets differ: {text}." for _, text in finding.other_lengths()),
    ]
    searched = list(runs.optimizer[runs.phase == "search"].unique())
    if searched:
        sentences.append(
            f"For {listing(searched)}, each seed's result is that of its best trial, selected on "
            "the reported metric."
        )
    return " ".join(sentences)


def _seeds(finding: Finding) -> str:
    rows, question = finding.rows, finding.question
    seeds = {row.seeds for row in rows}
    if len(seeds) == 1:
        over = count(min(seeds), "seed")
    else:
        over = f"{min(seeds)} to {max(seeds)} seeds"
    what = "mean and sample standard deviation" if max(seeds) > 1 else "value"
    run_set, which = finding.run_set, "" if finding.run_set.selects_best else "final "
    text = (
        f"We report the {what} of the {which}{question.metric} ({direction(question)}) over {over}."
    )
    patience = run_set.training.get("patience")
    if patience:
        text += f" A run ended after {count(patience, 'evaluation')} without a new best."
    text = " ".join([text, *finding.selecting])
    if run_set.selects_best and run_set.measures("test_loss"):
        text += " The test split had no part in selection, and was scored at the selected weights."
    if len(own := [row.optimizer for row in rows if not row.outside]) > 1:
        if len(own) == len(rows):
            whom = "every optimizer"
        else:
            whom = listing(own)
        text += f" A seed gives {whom} the same initial parameters and batches."
    lost = [f"{row.diverged} of {row.optimizer}" for row in rows if row.diverged]
    if lost:
        text += f" Seeds that diverged ({listing(lost)}) are left out of the means."
    open_runs = sum(row.unfinished + row.failed for row in rows)
    if open_runs:
        text += f" The results omit {count(open_runs, 'final run')} that did not finish."
    return text


def _statistics(finding: Finding) -> str:
    tested = [row for row in finding.rows if row.test]
    if not tested:
        if len(finding.rows) > 1:
            return "No significance test was possible."
        return ""
    welch = [row.optimizer for row in tested if row.test == "welch"]
    test = "Welch's t test" if len(welch) == len(tested) else "a paired t test"
    if 0 < len(welch) < len(tested):
        test += f" (Welch's for {listing(welch)}, whose seeds differ)"
    text = (
        f"Differences from {finding.question.baseline} were tested with {test}, two-sided, at the "
        f"5% level after Holm's correction for {count(len(tested), 'comparison')}; "
        "the 95% intervals are not adjusted. A gap within rounding, or of one example, gets no "
        "verdict."
    )
    searched = [row.optimizer for row in tested if row.unit == "search"]
    if searched:
        if len(searched) == len(tested):
            whom = ""
        else:
            whom = f" for {listing(searched)}"
        limit = ", except in the outside logs, whose unit is the seed" * bool(joined(finding))
        return (
            f"{text} The unit of the test{whom} is the search, so it covers the luck of "
            f"tuning{limit}."
        ) + (f" {luck(finding)}" if any(row.search_luck is not None for row in tested) else "")
    return f"{text} {luck(finding)}"


def _reservations(finding: Finding) -> str:
    if not finding.reservations:
        return ""
    return f"Against {finding.question.baseline}, {'; '.join(finding.reservations)}."


def _target(finding: Finding) -> str:
    if finding.target is None or all(row.mean_steps_to_target is None for row in finding.rows):
        return ""
    source = " (the baseline's worst final value)" if finding.question.target is None else ""
    return (
        f"Time to the target of {finding.target:.6g}{source} is the median over seeds of the first "
        "evaluation that meets it, with a miss counted as infinite."
    )


def _speedup(finding: Finding) -> str:
    if finding.law is None or len(finding.rows) < 2:
        return ""
    budgets = listing([f"{steps:,}" for steps in finding.law["steps"]])
    return (
        f"For the speed-up we fitted L = a·D^−b + c to the baseline's finished runs of "
        f"D = {budgets} steps and divided the budget at which it matches each result by the "
        "budget used; its interval comes from resampling seeds."
    )


def _conditions(finding: Finding) -> str:
    finals = finding.run_set.finals
    sentences = list(dict.fromkeys(study.timing for study in finding.run_set.studies))
    used = "Runs trained with optbench used" if joined(finding) else "Runs used"
    devices, lines = (
        sorted(map(str, finals[column].dropna().unique())) if column in finals else []
        for column in ("device", "versions")
    )
    versions = dict.fromkeys(version for line in lines for version in line.split(", "))
    sentences += [f"{used} {listing(devices)}."] if devices else []
    sentences += [f"Software: {', '.join(versions)}."] if versions else []
    return " ".join(filter(None, sentences))
