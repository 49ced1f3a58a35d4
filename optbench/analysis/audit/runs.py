"""Warnings about which runs there are, and whether they are alike."""

import shlex
from collections.abc import Iterator

from optbench.analysis import gradients, remedies
from optbench.analysis.evidence.budgets import UNEQUAL_TIME
from optbench.analysis.finding import Finding
from optbench.analysis.wording import short
from optbench.common.phrases import count, listing
from optbench.common.warnings import ResultWarning

FEWEST_SEEDS = 3
_MANY_GRADIENTS = 1.5  # times the baseline's


def diverged(finding: Finding) -> Iterator[ResultWarning]:
    remedy = "Lower its learning rate, or add a warm-up or clipping."
    for row in sorted(finding.rows, key=lambda row: row is not finding.baseline):
        label, search = row.optimizer, finding.searches.get(row.optimizer)
        if row.diverged:
            effect = "Its mean leaves them out, so it cannot be called better."
            if row.mean is None:
                effect = "It has no result."
            elif row.verdict == "baseline":
                effect = "It is the baseline, so every difference is from its surviving seeds."
            what = f"{label} diverged on {row.diverged} of {count(row.seeds, 'seed')}."
            what += _blow_ups(finding, label)
            runs = finding.run_set.runs
            lost = int(((runs.optimizer == label) & runs.get("undefined", False)).sum())
            if lost:
                metric = finding.question.metric
                what += f" That counts {lost} with a finite loss and no finite {metric}."
                effect += " See that the metric is finite on every example."
            yield ResultWarning("diverged", label, f"{what} {effect} {remedy}")
        elif search and not row.seeds and search.values.isna().all():
            what = (
                f"{label} diverged in all {count(len(search.values), 'tuning trial')} that ended."
            )
            if remedies.is_sampled(entrant := finding.run_set.optimizers[label]):
                option = remedies.adaptive_tuning(finding.run_set)
                wider = f"Search beyond its range with {option}."
                what += " Test it with `optbench check`." if entrant.adaptive else f" {wider}"
            else:
                what += f" {remedy}"
            yield ResultWarning("diverged", label, what)


def _blow_ups(finding: Finding, label: str) -> str:
    runs = finding.run_set.runs
    blown = runs[(runs.optimizer == label) & (runs.get("blew_up", 0) > 0)]
    if blown.empty:
        return ""
    ends = " to ".join(dict.fromkeys(map(short, (blown.blew_up.min(), blown.blew_up.max()))))
    which = f"seed{'s' * (len(blown) > 1)} {listing([str(seed) for seed in blown.seed])}"
    losses = " or ".join(blown.blew_up_in.unique())
    return f" That counts {which}, which blew up to a finite {losses} of {ends}."


def unfinished(finding: Finding) -> Iterator[ResultWarning]:
    runs = finding.run_set.runs
    explained = {
        warning.optimizer for warning in finding.run_set.warnings if warning.code == "unfinished"
    }
    for label in finding.run_set.optimizers:
        own, is_log = runs[runs.optimizer == label], finding.run_set.optimizers[label].log
        waiting, failed = own[own.status == "unfinished"], own[own.status == "failed"]
        if len(waiting) and label not in explained:
            phases = [
                f"{(waiting.phase == phase).sum()} of {count((own.phase == phase).sum(), noun)}"
                for phase, noun in (("tune", "tuning trial"), ("final", "final run"))
                if (waiting.phase == phase).any()
            ]
            remedy = "Let the study finish, or repeat its command to resume it."
            yield ResultWarning(
                "unfinished",
                label,
                f"{label} has not finished {listing(phases)}, and only ended runs are compared. "
                + ("Train them to the end." if is_log else remedy),
            )
        if len(failed):
            errors = failed.get("error", failed.status).dropna().astype(str).str.strip()
            cause = ""
            if errors.any():
                cause = f" ({errors.iloc[0].splitlines()[-1][:200]})"
            again = "train them" if is_log else "repeat the study's command"
            yield ResultWarning(
                "failed",
                label,
                f"{label} crashed in {count(len(failed), 'run')}{cause}. Fix it, and {again}.",
            )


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
    finals = finding.run_set.finals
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
    """The costs are measured again after training, which checks those that set the lengths."""
    entrants = finding.run_set.optimizers
    took = {
        row.optimizer: seconds
        for row in finding.rows
        if (seconds := row.seconds_for(entrants[row.optimizer].steps))
    }
    if took and max(took.values()) > UNEQUAL_TIME * min(took.values()):
        most, least = (pick(took, key=took.__getitem__) for pick in (max, min))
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
    rows = [row for row in finding.rows if row.seeds]
    # Seeds that are planned but have not ended have their own warning and remedy.
    few = [row for row in rows if row.planned_seeds < FEWEST_SEEDS]
    advice = {row.optimizer: finding.run_set.optimizers[row.optimizer].more_seeds for row in few}
    together = len(few) == len(rows) and len({(r.seeds, advice[r.optimizer]) for r in few}) == 1
    for row in few[:1] if together else few:
        remedy = advice[row.optimizer]
        effect = "no interval and no verdict" if row.seeds == 1 else "a very wide interval"
        if together and len(rows) > 1:
            who = "Each optimizer"
        else:
            who = row.optimizer
        yield ResultWarning(
            "few_seeds",
            None if who != row.optimizer else row.optimizer,
            f"{who} has only {count(row.seeds, 'seed')}, which gives {effect}. {remedy}",
        )
