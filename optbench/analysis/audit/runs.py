"""Warnings about which runs there are, and whether they are alike."""

import shlex
from collections.abc import Iterator

import pandas as pd

from optbench.analysis import gradients, remedies
from optbench.analysis.evidence.budgets import UNEQUAL_TIME
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row, run_counts
from optbench.analysis.wording import short
from optbench.common.phrases import count, listing
from optbench.common.warnings import ResultWarning
from optbench.store.records import ENDED

FEWEST_SEEDS = 3
_MANY_GRADIENTS = 1.5  # times the baseline's
_LOWER_RATE = "Lower its learning rate, or add a warm-up or clipping."


def diverged(finding: Finding) -> Iterator[ResultWarning]:
    """Optimizers that diverged on some seeds, or in every tuning trial. The baseline is first."""
    baseline = finding.baseline
    for row in sorted(finding.rows, key=lambda row: row is not baseline):
        label = row.optimizer
        search = finding.searches.get(label)
        if row.diverged:
            yield ResultWarning("diverged", label, _diverged_seeds(finding, row))
        elif search and not row.seeds and search.values.isna().all() and row.diverged_trials:
            optimizer = finding.run_set.optimizers[label]
            if not remedies.is_sampled(optimizer):
                remedy = _LOWER_RATE
            elif optimizer.adaptive:
                remedy = "Test it with `optbench check`."
            else:
                remedy = (
                    f"Search beyond its range with {remedies.adaptive_tuning(finding.run_set)}."
                )
            trials = count(row.diverged_trials, "tuning trial")
            message = f"{label} diverged in all {trials} that ended. {remedy}"
            yield ResultWarning("diverged", label, message)


def _diverged_seeds(finding: Finding, row: Row) -> str:
    """The message about an optimizer some of whose final runs diverged."""
    runs = finding.run_set.runs
    own = runs[runs.optimizer == row.optimizer]
    sentences = [f"{row.optimizer} diverged on {row.diverged} of {count(row.seeds, 'seed')}."]
    if "blew_up" in own and (own.blew_up > 0).any():
        sentences.append(_blow_ups(own[own.blew_up > 0]))
    undefined = 0
    if "undefined" in own:
        undefined = int(own.undefined.sum())
    if undefined:
        metric = finding.question.metric
        sentences.append(f"That counts {undefined} with a finite loss and no finite {metric}.")

    if row.mean is None:
        sentences.append("It has no result.")
    elif row.verdict == "baseline":
        sentences.append("It is the baseline, so every difference is from its surviving seeds.")
    else:
        sentences.append("Its mean leaves them out, so it cannot be called better.")

    if undefined:
        sentences.append("See that the metric is finite on every example.")
    sentences.append(_LOWER_RATE)
    return " ".join(sentences)


def _blow_ups(blown: pd.DataFrame) -> str:
    """The sentence on runs that count as diverged although their loss is finite."""
    noun = "seed"
    if len(blown) > 1:
        noun = "seeds"
    seeds = listing([str(seed) for seed in blown.seed])
    losses = " or ".join(blown.blew_up_in.unique())
    ends = dict.fromkeys([short(blown.blew_up.min()), short(blown.blew_up.max())])
    return f"That counts {noun} {seeds}, which blew up to a finite {losses} of {' to '.join(ends)}."


def unfinished(finding: Finding) -> Iterator[ResultWarning]:
    """Optimizers with runs that have not ended yet, or that crashed."""
    run_set = finding.run_set
    with_open_runs = {label for label, _, status in run_counts(run_set) if status not in ENDED}
    explained = {warning.optimizer for warning in run_set.warnings if warning.code == "unfinished"}
    for label, optimizer in run_set.optimizers.items():
        if label not in with_open_runs:
            continue
        own = run_set.runs[run_set.runs.optimizer == label]
        is_log = bool(optimizer.log)
        if (own.status == "unfinished").any() and label not in explained:
            yield _not_ended(label, own, is_log)
        failed = own[own.status == "failed"]
        if len(failed):
            yield _crashed(label, failed, is_log)


def _not_ended(label: str, runs: pd.DataFrame, is_log: bool) -> ResultWarning:
    phases = []
    for phase, noun in (("tune", "tuning trial"), ("final", "final run")):
        statuses = runs.status[runs.phase == phase]
        waiting = (statuses == "unfinished").sum()
        if waiting:
            phases.append(f"{waiting} of {count(len(statuses), noun)}")
    remedy = "Let the study finish, or repeat its command to resume it."
    if is_log:
        remedy = "Train them to the end."
    message = f"{label} has not finished {listing(phases)}, and only ended runs are compared."
    return ResultWarning("unfinished", label, f"{message} {remedy}")


def _crashed(label: str, failed: pd.DataFrame, is_log: bool) -> ResultWarning:
    errors = failed.get("error", failed.status).dropna().astype(str).str.strip()
    errors = errors[errors != ""]
    cause = ""
    if len(errors):
        last_line = errors.iloc[0].splitlines()[-1]
        cause = f" ({last_line[:200]})"
    again = "repeat the study's command"
    if is_log:
        again = "train them"
    message = f"{label} crashed in {count(len(failed), 'run')}{cause}. Fix it, and {again}."
    return ResultWarning("failed", label, message)


def no_baseline(finding: Finding) -> Iterator[ResultWarning]:
    baseline = finding.baseline
    others = [row.optimizer for row in finding.rows if row.mean is not None]
    if others and (baseline is None or baseline.mean is None):
        yield ResultWarning(
            "no_baseline",
            finding.question.baseline,
            f"The baseline, {finding.question.baseline}, has no result, so there are no verdicts. "
            f"Run it, or choose another with `compare`'s `--baseline {shlex.quote(others[0])}`.",
        )


def mixed_units(finding: Finding) -> Iterator[ResultWarning]:
    if finding.gate.in_mixed_units:
        yield ResultWarning(
            "mixed_conditions",
            None,
            f"{finding.question.metric} is above 1 for {listing(finding.gate.in_mixed_units)} "
            "alone, as if per cent and fractions were mixed. Log all in one unit.",
        )


def unlike_lengths(finding: Finding) -> Iterator[ResultWarning]:
    for label, ends in finding.other_lengths():
        yield ResultWarning(
            "mixed_conditions",
            label,
            f"{ends}, so their final values had unequal budgets. Train it for the same length, or, "
            "if its `step` counts epochs, convert it to updates made.",
        )
    finals = finding.run_set.final_runs
    lengths = finals.steps[finals.status == "finished"].dropna()
    if finding.run_set.design is None and lengths.nunique() > 1:
        yield ResultWarning(
            "mixed_conditions",
            None,
            f"Runs end at different steps, from {lengths.min():,.10g} to {lengths.max():,.10g}, "
            "so their final values had unequal budgets. Train all for the same length, or "
            "compare the time to a `--target`.",
        )


def unequal_time(finding: Finding) -> Iterator[ResultWarning]:
    """Runs that were meant to take equal time, but do not by the timing after training."""
    took = {}
    for row in finding.rows:
        seconds = row.seconds_for(finding.run_set.optimizers[row.optimizer].steps)
        if seconds:
            took[row.optimizer] = seconds
    if not took:
        return
    most = max(took, key=lambda label: took[label])
    least = min(took, key=lambda label: took[label])
    if took[most] > UNEQUAL_TIME * took[least]:
        yield ResultWarning(
            "unequal_time",
            most,
            f"Timed again after training, {most}'s runs take {took[most] / took[least]:.2f} times "
            f"as long as {least}'s, so one of the two timings is off, or this is other hardware. "
            "Repeat the study on an idle machine, with another `--results` folder.",
        )


def extra_gradients(finding: Finding) -> Iterator[ResultWarning]:
    verdicts = {row.optimizer: row.verdict for row in finding.rows}
    if finding.run_set.seconds:
        return
    for label, ratio in finding.extra_gradients.items():
        if verdicts[label] == "better" or ratio >= _MANY_GRADIENTS:
            yield ResultWarning(
                "extra_gradients",
                label,
                f"{label} evaluates {gradients.times(ratio)} times as many gradients per step as "
                f"{finding.question.baseline}, so equal steps give it more work. To compare them "
                "at equal time, give `train.seconds` in place of the length.",
            )


def few_seeds(finding: Finding) -> Iterator[ResultWarning]:
    """Optimizers with too few seeds, in one warning if all have the same number and remedy."""
    rows = [row for row in finding.rows if row.seeds]
    # Seeds that are planned but have not ended have their own warning and remedy.
    messages = {}
    for row in rows:
        if row.planned_seeds >= FEWEST_SEEDS:
            continue
        effect = "a very wide interval"
        if row.seeds == 1:
            effect = "no interval and no verdict"
        remedy = finding.run_set.optimizers[row.optimizer].more_seeds
        seeds = count(row.seeds, "seed")
        messages[row.optimizer] = f"has only {seeds}, which gives {effect}. {remedy}"

    distinct = set(messages.values())
    if len(messages) == len(rows) > 1 and len(distinct) == 1:
        yield ResultWarning("few_seeds", None, f"Each optimizer {distinct.pop()}")
        return
    for label, message in messages.items():
        yield ResultWarning("few_seeds", label, f"{label} {message}")
