"""Warnings about which runs there are, and whether they are alike."""

import shlex
from collections.abc import Iterator

from optbench.analysis.audit.case import Case
from optbench.analysis.joining import is_accuracy, other_lengths
from optbench.analysis.wording import count, listing
from optbench.analysis.workload import Caveat

FEWEST_SEEDS = 3


def diverged(case: Case) -> Iterator[Caveat]:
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


def unfinished(case: Case) -> Iterator[Caveat]:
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


def no_baseline(case: Case) -> Iterator[Caveat]:
    baseline = case.rows.get(case.question.baseline)
    others = [row.optimizer for row in case.rows.values() if row.mean is not None]
    if others and (baseline is None or baseline.mean is None):
        yield Caveat(
            "no_baseline",
            case.question.baseline,
            f"The baseline, {case.question.baseline}, has no result, so there are no verdicts. "
            f"Run it, or choose another with `--baseline {shlex.quote(others[0])}`.",
        )


def mixed_units(case: Case) -> Iterator[Caveat]:
    if not case.workload.outside or not is_accuracy(case.question.metric):
        return
    means = {label: row.mean for label, row in case.rows.items() if row.mean is not None}
    above = [label for label, mean in means.items() if mean > 1]
    if 0 < len(above) < len(means):
        yield Caveat(
            "mixed_conditions",
            None,
            f"{case.question.metric} is above 1 for {listing(above)} alone, as if per cent and "
            "fractions were mixed, which would void every verdict. Log all in one unit.",
        )


def joined_logs(case: Case) -> Iterator[Caveat]:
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


def mixed_conditions(case: Case) -> Iterator[Caveat]:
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


def few_seeds(case: Case) -> Iterator[Caveat]:
    rows = [row for row in case.rows.values() if row.seeds]
    # Seeds that are planned but have not ended have their own warning and remedy.
    few = [row for row in rows if row.planned_seeds < FEWEST_SEEDS]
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
