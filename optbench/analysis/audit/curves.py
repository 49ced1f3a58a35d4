"""Warnings about what happened during training."""

import shlex
from collections.abc import Iterator

import numpy as np

from optbench.analysis.finding import Finding
from optbench.analysis.rows import final_values, gap, units
from optbench.analysis.statistics import ALPHA
from optbench.common.phrases import count
from optbench.common.warnings import ResultWarning

# Sophia's authors tune for a share between 0.1 and 0.5.
LEAST_UNCLIPPED = 0.1
MOST_SKIPPED = 0.1


def ranking_flip(finding: Finding) -> Iterator[ResultWarning]:
    """Rivals that were clearly on the other side of the baseline in the second half of training."""
    run_set = finding.run_set
    question = finding.question
    rivals = []
    for row in finding.rows:
        has_clear_gap = row.delta and (row.p or 0) < ALPHA and not row.within_rounding
        if has_clear_gap and not row.withheld:
            rivals.append(row)
    if not rivals or not finding.baseline or not run_set.has_curve(question.metric):
        return
    if run_set.selects_best or run_set.seconds:  # its results are not at one last step
        return

    end = finding.baseline.steps or 0
    curves = run_set.final_curves[list(dict.fromkeys(["run", "step", question.metric]))]
    is_late = (curves.step >= end / 2) & (curves.step < end)
    curves = curves[is_late & np.isfinite(curves[question.metric])].drop_duplicates(["run", "step"])
    late_values = curves.pivot(index="run", columns="step", values=question.metric)

    finals = final_values(run_set, question.metric)
    baseline_finals = finals[question.baseline]
    baseline = late_values.reindex(baseline_finals.index).dropna(axis=1)
    baseline_means = baseline.mean()
    for row in rivals:
        rival_finals = finals[row.optimizer]
        rival = late_values.reindex(rival_finals.index).dropna(axis=1)
        opposite_gaps = (rival.mean() - baseline_means).dropna() * -np.sign(row.delta or 0)
        # One look, at the widest opposite gap; without seeds to test it, only at the halfway point.
        if row.p is None:
            opposite_gaps = opposite_gaps[:1]
        if opposite_gaps.empty or opposite_gaps.max() <= 0:
            continue
        step = opposite_gaps.idxmax()
        rival_then = units(rival_finals.assign(value=rival[step]), row.unit)
        baseline_then = units(baseline_finals.assign(value=baseline[step]), row.unit)
        difference = gap(rival_then, baseline_then)
        if (difference.p or 0) >= ALPHA:
            continue
        then, now = "behind", "ahead"
        if question.sign * difference.delta < 0:
            then, now = "ahead of", "behind"
        yield ResultWarning(
            "ranking_flip",
            row.optimizer,
            f"{row.optimizer} was {then} {question.baseline} at step {step:,.10g} and ends {now}, "
            "so the order may depend on the budget. Give each budget of interest its own finished "
            "schedule, as `workloads`.",
        )


def selected_on_split(finding: Finding) -> Iterator[ResultWarning]:
    """Results on the same split that picked each run's weights."""
    run_set = finding.run_set
    metric = finding.question.metric
    if not run_set.selects_best or not metric.startswith("val_") or run_set.final_runs.empty:
        return
    test_metric = metric.replace("val_", "test_", 1)
    remedy = "Give the data a test split to judge them on."
    if run_set.measures(test_metric):
        option = f"--metric {shlex.quote(test_metric)}"
        remedy = f"Judge them on the test split with `compare`'s `{option}`."
    yield ResultWarning(
        "selected_on_split",
        None,
        f"Each run's weights were selected on the validation split, which flatters its {metric}, "
        f"and most for the optimizer whose curve is noisiest. {remedy}",
    )


def untrained(finding: Finding) -> Iterator[ResultWarning]:
    """Runs whose best weights are those that they started from."""
    run_set = finding.run_set
    if not run_set.selects_best:
        return
    for label, own in run_set.final_runs.groupby("optimizer"):
        seeds = int((own.selected_step == 0).sum())
        if seeds:
            yield ResultWarning(
                "untrained",
                str(label),
                f"{label} never improved on its first weights in {seeds} of "
                f"{count(len(own), 'seed')}, so those results are from before training. Lower its "
                "learning rate, or evaluate more often.",
            )


def mostly_clipped(finding: Finding) -> Iterator[ResultWarning]:
    run_set = finding.run_set
    if not run_set.measures("unclipped_share"):
        return
    curves = run_set.final_curves
    # The curvature estimate starts at zero, so the first steps are always clipped.
    late = curves[curves.step >= curves.groupby("run").step.transform("max") / 2]
    shares = late.unclipped_share.groupby(late.run.map(run_set.final_runs.optimizer)).mean()
    for label, share in shares[shares < LEAST_UNCLIPPED].items():
        yield ResultWarning(
            "mostly_clipped",
            str(label),
            f"Only {share:.1%} of {label}'s update is unclipped in the second half of training, "
            "so it acts as sign momentum and its curvature does little. Raise gamma or rho, or "
            "search over them.",
        )


def often_skipped(finding: Finding) -> Iterator[ResultWarning]:
    for row in finding.rows:
        if row.skipped_steps and row.steps and row.skipped_steps > MOST_SKIPPED * row.steps:
            yield ResultWarning(
                "often_skipped",
                row.optimizer,
                f"{row.optimizer} skipped {row.skipped_steps / row.steps:.0%} of its updates for "
                "overflow, so it trained less than its steps suggest. Lower `train.loss_scale`.",
            )
