"""The fairness audit: what a reviewer would object to, each with its remedy."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from optbench.analysis.joining import other_lengths
from optbench.analysis.rows import Row, final_values, gap
from optbench.analysis.statistics import ALPHA
from optbench.analysis.tuning import Search, edges
from optbench.analysis.wording import count, listing
from optbench.analysis.workload import Caveat, Question, Workload

FEWEST_SEEDS = 3
# Sophia's authors tune for a share between 0.1 and 0.5.
LEAST_UNCLIPPED = 0.1
MOST_SKIPPED = 0.1


@dataclass(frozen=True)
class _Case:
    workload: Workload
    question: Question
    rows: dict[str, Row]
    searches: dict[str, Search]


def audit(
    workload: Workload, question: Question, rows: list[Row], searches: dict[str, Search]
) -> list[Caveat]:
    """Every warning that applies, the gravest first."""
    case = _Case(workload, question, {row.optimizer: row for row in rows}, searches)
    checks = (
        *(_diverged, _unfinished, _no_baseline, _joined_logs, _mixed_conditions, _unequal_tuning),
        *(_edge_optimum, _few_seeds, _tuning_noise, _ranking_flip, _mostly_clipped),
        _often_skipped,
    )
    return [*(caveat for check in checks for caveat in check(case)), *workload.caveats]


def _diverged(case: _Case) -> Iterator[Caveat]:
    remedy = "Lower its learning rate, or add a warm-up or clipping."
    for label in sorted(case.rows, key=lambda label: label != case.question.baseline):
        row, search = case.rows[label], case.searches.get(label)
        if row.diverged:
            effect = "Its mean leaves them out, so it cannot be called better."
            if row.mean is None:
                effect = "It has no result."
            elif row.verdict == "baseline":
                effect = "It is the baseline, so every difference is from its surviving seeds."
            what = f"{label} diverged on {row.diverged} of {count(row.seeds, 'seed')}."
            yield Caveat("diverged", label, f"{what} {effect} {remedy}")
        elif search and not row.seeds and search.values.isna().all():
            what = (
                f"{label} diverged in all {count(len(search.values), 'tuning trial')} that ended."
            )
            yield Caveat("diverged", label, f"{what} {remedy}")


def _unfinished(case: _Case) -> Iterator[Caveat]:
    runs = case.workload.runs
    for label in case.rows:
        own = runs[runs.optimizer == label]
        waiting, failed = own[own.status == "unfinished"], own[own.status == "failed"]
        if len(waiting) and case.workload.from_logs(label):
            yield Caveat(
                "unfinished",
                label,
                f"{label} has {count(len(waiting), 'run')} with no {case.question.metric} at the "
                "step where its other runs end, left out of the table. Finish or remove them.",
            )
        elif len(waiting):
            phases = [
                f"{(waiting.phase == phase).sum()} of {count((own.phase == phase).sum(), noun)}"
                for phase, noun in (("tune", "tuning trial"), ("final", "final run"))
                if (waiting.phase == phase).any()
            ]
            yield Caveat(
                "unfinished",
                label,
                f"{label} has not finished {listing(phases)}, and only ended runs are compared. "
                "Let the study finish, or repeat its `optbench run` to resume it.",
            )
        if len(failed):
            errors = failed.get("error", failed.status).dropna().astype(str).str.strip()
            cause = f" ({errors.iloc[0].splitlines()[-1][:200]})" if errors.any() else ""
            yield Caveat(
                "failed",
                label,
                f"{label} crashed in {count(len(failed), 'run')}{cause}. Mend the cause and "
                "repeat the `optbench run`, which retries them.",
            )


def _no_baseline(case: _Case) -> Iterator[Caveat]:
    baseline = case.rows.get(case.question.baseline)
    others = [row.optimizer for row in case.rows.values() if row.mean is not None]
    if others and (baseline is None or baseline.mean is None):
        yield Caveat(
            "no_baseline",
            case.question.baseline,
            f"The baseline, {case.question.baseline}, has no result, so there are no verdicts. "
            f"Run it, or choose another with `--baseline {shlex.quote(others[0])}`.",
        )


def _joined_logs(case: _Case) -> Iterator[Caveat]:
    for label, ends in other_lengths(case.workload):
        yield Caveat(
            "mixed_conditions",
            label,
            f"{ends}, so their final values had unlike budgets. Train it for the same length, or, "
            "if its `step` counts epochs or starts from 0, convert it to updates made.",
        )
    for label, origin in case.workload.joined.items():
        yield Caveat(
            "mixed_conditions",
            label,
            f"{label} is from {origin}. That its data, model and tuning match the study's rests "
            "on your word. Its seeds are not paired with the study's, and its seconds are left "
            "out. To be sure, run it in the recipe, as a plug-in.",
        )


def _mixed_conditions(case: _Case) -> Iterator[Caveat]:
    finals = case.workload.finals
    rerun = "Train them together with `optbench run --rerun`."
    for column, what, effect in (
        ("device", "hardware", "Their seconds cannot be compared."),
        ("devices", "numbers of devices", "Their seconds may not be comparable."),
        ("versions", "library versions", "Numbers and seconds may differ for that reason alone."),
    ):
        found = sorted(map(str, finals[column].dropna().unique())) if column in finals else []
        if len(found) > 1:
            what = f"The final runs used different {what}: {'; '.join(found)}."
            yield Caveat("mixed_conditions", None, f"{what} {effect} {rerun}")
    lengths = finals.steps[finals.status == "finished"].dropna()
    if case.workload.outside and lengths.nunique() > 1:
        yield Caveat(
            "mixed_conditions",
            None,
            f"Runs end at different steps, from {lengths.min():,.10g} to {lengths.max():,.10g}, "
            "so their final values had unlike budgets. Compare the time to a `--target`, or "
            "train all for the same length.",
        )


def _unequal_tuning(case: _Case) -> Iterator[Caveat]:
    # Logs that show no search may still have had one.
    unknown = {label for label in case.workload.joined if case.rows[label].trials is None}
    trials = {label: row.trials or 0 for label, row in case.rows.items() if label not in unknown}
    if len(set(trials.values())) > 1:
        fewest = min(trials, key=lambda label: (trials[label], label != case.question.baseline))
        budgets = ", ".join(f"{label} {number}" for label, number in trials.items())
        yield Caveat(
            "unequal_tuning",
            fewest,
            f"The optimizers had different numbers of tuning trials ({budgets}), which favours "
            "those with more. Give each a search space and the same number of trials.",
        )


def _edge_optimum(case: _Case) -> Iterator[Caveat]:
    runs = case.workload.runs
    searching = set(runs.optimizer[(runs.phase == "tune") & (runs.status == "unfinished")])
    labels = [label for label in case.searches if label not in searching]
    seeds = final_values(case.workload, case.workload.entry["selection_metric"]) if labels else {}
    for label in labels:
        noise = seeds[label].groupby("repeat").value.std().mean()
        for edge in edges(case.searches[label], float(np.nan_to_num(noise))):
            option = shlex.quote(f"optimizers.{label}.{edge.key}={edge.wider}")
            yield Caveat(
                "edge_optimum",
                label,
                f"{label} still improves toward the {edge.side} end of its {edge.key} range "
                f"(best: {edge.best:.3g}), so it may be under-tuned. Widen the range with "
                f"`--set {option}`.",
            )


def _few_seeds(case: _Case) -> Iterator[Caveat]:
    rows = [row for row in case.rows.values() if row.seeds]
    few = [row for row in rows if row.seeds < FEWEST_SEEDS]
    together = len(few) == len(rows) and len({(row.seeds, row.outside) for row in few}) == 1
    for row in few[:1] if together else few:
        remedy = "Add more: `--set seeds=5`."
        if row.outside:
            remedy = "Log at least 5, with a `seed` column."
        effect = "no interval and no verdict" if row.seeds == 1 else "a very wide interval"
        who = "Each optimizer" if together and len(rows) > 1 else row.optimizer
        yield Caveat(
            "few_seeds",
            None if who != row.optimizer else row.optimizer,
            f"{who} has only {count(row.seeds, 'seed')}, which gives {effect}. {remedy}",
        )


def _tuning_noise(case: _Case) -> Iterator[Caveat]:
    if not case.searches:
        return
    values = case.workload.last(case.workload.curve_metric(case.question.metric))
    spreads = {}
    for label, search in case.searches.items():
        top = values[search.top_trials()].dropna()
        # Another search lands near the runners-up. Their whole range would overstate its luck.
        spreads[label] = float((top.iloc[1:] - top.iloc[0]).abs().mean()) if len(top) > 1 else 0.0
    for label, row in case.rows.items():
        spread = max(spreads.get(label, 0.0), spreads.get(case.question.baseline, 0.0))
        if row.delta is not None and row.unit == "seed" and abs(row.delta) < spread:
            yield Caveat(
                "tuning_noise",
                label,
                f"The gap between {label} and {case.question.baseline} ({abs(row.delta):.2g}) is "
                f"within the spread of their best trials ({spread:.2g}), so another search could "
                "change it. Cover that luck with `--set tune.repeats=5`, or add trials.",
            )


def _ranking_flip(case: _Case) -> Iterator[Caveat]:
    workload, question = case.workload, case.question
    rivals = [row for row in case.rows.values() if row.delta and (row.p or 0) < ALPHA]
    if not rivals or not workload.has_curve(question.metric):
        return
    finals = final_values(workload, question.metric)
    curves = workload.final_curves
    curves = curves[np.isfinite(curves[question.metric])].drop_duplicates(["run", "step"])
    end = case.rows[question.baseline].steps or 0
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
            yield Caveat(
                "ranking_flip",
                row.optimizer,
                f"{row.optimizer} was {'ahead of' if ahead else 'behind'} {question.baseline} at "
                f"step {step:,.10g} and ends {'behind' if ahead else 'ahead'}, so the order may "
                "depend on the budget. Give each budget of interest its own finished schedule, "
                "as `workloads`.",
            )


def _mostly_clipped(case: _Case) -> Iterator[Caveat]:
    workload = case.workload
    if not workload.measures("unclipped_share"):
        return
    curves = workload.final_curves
    # The curvature estimate starts at zero, so the first steps are always clipped.
    late = curves[curves.step >= curves.groupby("run").step.transform("max") / 2]
    shares = late.unclipped_share.groupby(late.run.map(workload.finals.optimizer)).mean()
    for label, share in shares[shares < LEAST_UNCLIPPED].items():
        yield Caveat(
            "mostly_clipped",
            str(label),
            f"Only {share:.1%} of {label}'s update is unclipped in the second half of training, "
            "so it acts as sign momentum and its curvature does little. Raise gamma or rho, or "
            "search over them.",
        )


def _often_skipped(case: _Case) -> Iterator[Caveat]:
    for label, row in case.rows.items():
        if row.skipped_steps and row.steps and row.skipped_steps > MOST_SKIPPED * row.steps:
            yield Caveat(
                "often_skipped",
                label,
                f"{label} skipped {row.skipped_steps / row.steps:.0%} of its updates for overflow, "
                "so it trained less than its steps suggest. Lower `train.loss_scale`.",
            )
