"""Warnings about what happened during training."""

import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from optbench.analysis.finding import Finding
from optbench.analysis.rows import final_values, gap
from optbench.analysis.statistics import ALPHA
from optbench.common.phrases import count
from optbench.common.warnings import ResultWarning

# Sophia's authors tune for a share between 0.1 and 0.5.
LEAST_UNCLIPPED = 0.1
MOST_SKIPPED = 0.1


def ranking_flip(finding: Finding) -> Iterator[ResultWarning]:
    run_set, question = finding.run_set, finding.question
    rivals = [row for row in finding.rows if row.delta and (row.p or 0) < ALPHA]
    rivals = [row for row in rivals if not row.within_rounding and not row.withheld]
    if not rivals or not finding.baseline or not run_set.has_curve(question.metric):
        return
    if run_set.selects_best or run_set.seconds:  # its results are not at one last step
        return
    finals = final_values(run_set, question.metric)
    curves = run_set.final_curves
    curves = curves[np.isfinite(curves[question.metric])].drop_duplicates(["run", "step"])
    end = finding.baseline.steps or 0
    curves = curves[(curves.step >= end / 2) & (curves.step < end)]

    def late(label: str) -> pd.DataFrame:
        own = curves[curves.run.isin(finals[label].index)]
        table = own.pivot(index="run", columns="step", values=question.metric)
        return table.reindex(finals[label].index).dropna(axis=1)

    baseline = late(question.baseline)
    for row in rivals:
        rival = late(row.optimizer)
        leads = (rival.mean() - baseline.mean()).dropna() * -np.sign(row.delta or 0)
        # One look, at the widest opposite gap; without seeds to test it, only at the halfway point.
        leads = leads if row.p is not None else leads[:1]
        if leads.empty or leads.max() <= 0:
            continue
        step = leads.idxmax()
        then = gap(
            finals[row.optimizer].assign(value=rival[step]),
            finals[question.baseline].assign(value=baseline[step]),
            row.unit,
        )
        if (then.p or 0) < ALPHA:
            ahead = question.sign * then.delta < 0
            yield ResultWarning(
                "ranking_flip",
                row.optimizer,
                f"{row.optimizer} was {'ahead of' if ahead else 'behind'} {question.baseline} at "
                f"step {step:,.10g} and ends {'behind' if ahead else 'ahead'}, so the order may "
                "depend on the budget. Give each budget of interest its own finished schedule, "
                "as `workloads`.",
            )


def selected_on_split(finding: Finding) -> Iterator[ResultWarning]:
    run_set, metric = finding.run_set, finding.question.metric
    if run_set.selects_best and metric.startswith("val_") and len(run_set.finals):
        twin = metric.replace("val_", "test_", 1)
        remedy = f"Judge them on the test split with `compare`'s `--metric {shlex.quote(twin)}`."
        yield ResultWarning(
            "selected_on_split",
            None,
            f"Each run's weights were selected on the validation split, which flatters its {metric}"
            ", and most for the optimizer whose curve is noisiest. "
            + (
                remedy if run_set.measures(twin) else "Give the data a test split to judge them on."
            ),
        )


def untrained(finding: Finding) -> Iterator[ResultWarning]:
    run_set = finding.run_set
    for label, own in run_set.finals.groupby("optimizer") if run_set.selects_best else ():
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
    shares = late.unclipped_share.groupby(late.run.map(run_set.finals.optimizer)).mean()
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
