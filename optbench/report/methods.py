"""A paragraph that says how a comparison was made, to paste into a paper.

Each part returns its sentences, which say only what the stored study or the logs do.
"""

from os.path import isabs
from pathlib import PurePath
from typing import Any

import pandas as pd

from optbench.analysis.finding import Finding
from optbench.analysis.wording import direction
from optbench.common.phrases import count, listing
from optbench.common.version import __version__
from optbench.report.cells import settings_text
from optbench.report.methods_tuning import search_noise, tuning
from optbench.report.remarks import outside_logs


def methods(finding: Finding) -> str:
    sentences = [
        *_design(finding),
        *tuning(finding),
        *_outside_logs(finding),
        *_reported(finding),
        *_seeds(finding),
        *_statistics(finding),
        *_reservations(finding),
        *_target(finding),
        *_speedup(finding),
        *_conditions(finding),
    ]
    return " ".join(sentences)


def _design(finding: Finding) -> list[str]:
    """What was compared, on which workload, and how long a run was."""
    run_set = finding.run_set
    labels = [row.optimizer for row in finding.rows]
    verb = "evaluated"
    if len(labels) > 1:
        verb = "compared"
    opening = f"We {verb} {listing(labels)} on {run_set.name} with optbench {__version__}"
    design = run_set.design
    if design is None:
        return [f"{opening}, from the logs in {run_set.origin}."]

    run = "A run"
    if outside_logs(finding):
        run = f"We trained {listing(_trained_here(finding))} with it, where a run"
    if run_set.seconds:
        length = f"{run_set.seconds:g} s"
    else:
        length = count(design.steps, "step")
    sentences = [f"{opening}.", f"{run} was {length} with batches of {design.batch_size:,}."]
    if run_set.seconds:
        sentences.append(
            "Each optimizer's step was timed beforehand, and its schedule was fitted to the steps "
            "that this time allowed."
        )
    parts = [f"{part}: {_described(value)}" for part, value in design.settings.items() if value]
    if parts:
        sentences.append(f"The workload was {'; '.join(parts)}.")
    return sentences + finding.terms


def _trained_here(finding: Finding) -> list[str]:
    return [row.optimizer for row in finding.rows if not row.outside]


def _described(settings: Any) -> str:
    """A part of a workload in a few words, such as `gpt (width=64, depth=2)`."""
    if not isinstance(settings, dict):
        return str(settings)
    flat = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            for inner_name, inner_value in value.items():
                flat[f"{name}.{inner_name}"] = inner_value
        else:
            flat[name] = value
    stated = {}
    for name, value in flat.items():
        if isinstance(value, str) and isabs(value):
            stated[name] = PurePath(value).name  # a paper has no use for one machine's folders
        elif value is not None:
            stated[name] = value
    kind = stated.pop("type", None)
    details = settings_text(stated)
    if kind and details:
        return f"{kind} ({details})"
    return str(kind or details)


def _outside_logs(finding: Finding) -> list[str]:
    """What was assumed of the logs that stand beside a study's own runs."""
    logs = outside_logs(finding)
    if not logs:
        return []
    sentences = [
        f"The results of {listing(list(logs))} are from outside logs "
        f"({', '.join(dict.fromkeys(logs.values()))}). We took their data, model and training "
        "to be the same, which optbench did not check, nor how they were tuned. Their seeds are "
        "independent of the other runs', and their seconds are not reported."
    ]
    for _, difference in finding.other_lengths():
        sentences.append(f"The budgets differ: {difference}.")
    runs = finding.run_set.runs
    searched = list(runs.optimizer[runs.phase == "search"].unique())
    if searched:
        sentences.append(
            f"For {listing(searched)}, each seed's result is that of its best trial, selected on "
            "the reported metric."
        )
    return sentences


def _reported(finding: Finding) -> list[str]:
    """Which number is reported, over how many seeds, and from which step of a run."""
    run_set = finding.run_set
    fewest = min(row.seeds for row in finding.rows)
    most = max(row.seeds for row in finding.rows)
    seeds = count(most, "seed")
    if fewest < most:
        seeds = f"{fewest} to {most} seeds"
    statistic = "value"
    if most > 1:
        statistic = "mean and sample standard deviation"
    metric = finding.question.metric
    if not run_set.selects_best:
        metric = f"final {metric}"
    way = direction(finding.question)
    sentences = [f"We report the {statistic} of the {metric} ({way}) over {seeds}."]
    patience = run_set.training.get("patience")
    if patience:
        sentences.append(f"A run ended after {count(patience, 'evaluation')} without a new best.")
    sentences += finding.selecting
    if run_set.selects_best and run_set.measures("test_loss"):
        sentences.append(
            "The test split had no part in selection, and was scored at the selected weights."
        )
    return sentences


def _seeds(finding: Finding) -> list[str]:
    """What a seed fixes, if the backend says so, and which seeds are not in the means."""
    rows = finding.rows
    design = finding.run_set.design
    trained = _trained_here(finding)
    sentences = []
    if design and design.seed_fixes and len(trained) > 1:
        whom = "every optimizer"
        if len(trained) < len(rows):
            whom = listing(trained)
        sentences.append(f"A seed gives {whom} the same {listing(design.seed_fixes)}.")
    lost = [f"{row.diverged} of {row.optimizer}" for row in rows if row.diverged]
    if lost:
        sentences.append(f"Seeds that diverged ({listing(lost)}) are left out of the means.")
    open_runs = sum(row.unfinished + row.failed for row in rows)
    if open_runs:
        sentences.append(f"The results omit {count(open_runs, 'final run')} that did not finish.")
    return sentences


def _statistics(finding: Finding) -> list[str]:
    """The test, its correction and its unit."""
    if len(finding.rows) == 1:
        return []
    tested = [row for row in finding.rows if row.test]
    if not tested:
        return ["No significance test was possible."]
    unpaired = [row.optimizer for row in tested if row.test == "welch"]
    if len(unpaired) == len(tested):
        test = "Welch's t test"
    elif unpaired:
        test = f"a paired t test (Welch's for {listing(unpaired)}, whose seeds differ)"
    else:
        test = "a paired t test"
    sentences = [
        f"Differences from {finding.question.baseline} were tested with {test}, two-sided, at the "
        f"5% level after Holm's correction for {count(len(tested), 'comparison')}; "
        "the 95% intervals are not adjusted. A gap within rounding, or of one example, gets no "
        "verdict."
    ]
    by_search = [row.optimizer for row in tested if row.unit == "search"]
    if by_search:
        unit = "The unit of the test"
        if len(by_search) < len(tested):
            unit += f" for {listing(by_search)}"
        unit += " is the search, so it covers the luck of tuning"
        if outside_logs(finding):
            unit += ", except in the outside logs, whose unit is the seed"
        sentences.append(f"{unit}.")
    if not by_search or any(row.search_luck is not None for row in tested):
        sentences += search_noise(finding)
    return sentences


def _reservations(finding: Finding) -> list[str]:
    reservations = finding.reservations
    if not reservations:
        return []
    return [f"Against {finding.question.baseline}, {'; '.join(reservations)}."]


def _target(finding: Finding) -> list[str]:
    if finding.target is None or all(row.mean_steps_to_target is None for row in finding.rows):
        return []
    target = f"{finding.target:.6g}"
    if finding.question.target is None:
        target += " (the baseline's worst final value)"
    return [
        f"Time to the target of {target} is the median over seeds of the first "
        "evaluation that meets it, with a miss counted as infinite."
    ]


def _speedup(finding: Finding) -> list[str]:
    if finding.law is None or len(finding.rows) < 2:
        return []
    budgets = listing([f"{steps:,}" for steps in finding.law["steps"]])
    return [
        "For the speed-up we fitted L = a·D^−b + c to the baseline's finished runs of "
        f"D = {budgets} steps and divided the budget at which it matches each result by the "
        "budget used; its interval comes from resampling seeds."
    ]


def _conditions(finding: Finding) -> list[str]:
    """How steps were timed, and the hardware and software of the final runs."""
    timings = [study.timing for study in finding.run_set.studies if study.timing]
    sentences = list(dict.fromkeys(timings))
    devices = distinct(finding.run_set.final_runs, "device")
    if devices:
        runs = "Runs"
        if outside_logs(finding):
            runs = "Runs trained with optbench"
        sentences.append(f"{runs} used {listing(devices)}.")
    versions = []
    for line in distinct(finding.run_set.final_runs, "versions"):
        versions += line.split(", ")
    if any(versions):
        sentences.append(f"Software: {', '.join(dict.fromkeys(versions))}.")
    return sentences


def distinct(runs: pd.DataFrame, column: str) -> list[str]:
    """The values of a column, sorted. Outside logs may not have it."""
    if column not in runs:
        return []
    return sorted(str(value) for value in runs[column].dropna().unique())
