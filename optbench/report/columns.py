"""What each table of a comparison holds."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from optbench.analysis import wording
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.score import Scores
from optbench.analysis.statistics import MOST_SEEDS
from optbench.analysis.wording import NOTHING, Table, short
from optbench.common.phrases import count, listing


def _size(size: float | None) -> str:
    if size is None:
        return NOTHING
    units = ["B", "kB", "MB", "GB"]
    while size >= 999.5 and len(units) > 1:
        size, units = size / 1000, units[1:]
    return f"{short(size)} {units[0]}"


def _seeds(row: Row) -> str:
    states = [
        (row.diverged, "diverged"),
        (row.failed, "more failed"),
        (row.unfinished, "more unfinished"),
    ]
    notes = ", ".join(f"{n} {state}" for n, state in states if n)
    if notes:
        return f"{row.seeds} ({notes})"
    return str(row.seeds)


def _needed(row: Row) -> str:
    if row.verdict != "inconclusive" or row.p is None or row.diverged or row.withheld:
        return NOTHING
    if row.within_rounding:
        return NOTHING
    if row.within_luck:
        return "more searches"
    if row.seeds_needed:
        needed = f"{row.seeds_needed:,}"
    else:
        needed = f">{MOST_SEEDS:,}"
    if row.unit == "search":
        return f"{needed} searches"
    return needed


def _to_target(row: Row, value: float | None) -> str:
    # With more than half of the seeds there, a missing median means that it was not measured.
    missed = row.reached is not None and 2 * row.reached <= row.seeds and row.mean_steps_to_target
    if value is None and missed:
        return "not reached"
    return short(value)


def _seconds_to_target(row: Row) -> str:
    mark = " (PyTorch)" * bool(row.bridge_step_seconds and row.seconds_to_target)
    if row.step_seconds:
        return _to_target(row, row.seconds_to_target) + mark
    return NOTHING


def _milliseconds(row: Row) -> str:
    mark = " (PyTorch)" * bool(row.bridge_step_seconds)
    mark += " (scaled)" * bool(row.shipped_cost_ratio)
    return short(row.step_seconds and 1000 * row.step_seconds) + mark


def _trials(row: Row) -> str:
    if row.trials is None:
        return NOTHING
    if row.trials and row.repeats > 1:
        return f"{row.repeats} × {row.trials}"
    return str(row.trials)


_CELLS: dict[str, Callable[[Row], str]] = {
    "seeds": _seeds,
    "seeds needed": _needed,
    "trials": _trials,
    "converged": lambda row: {None: NOTHING, True: "yes", False: "no"}[row.converged],
    "reached": lambda row: NOTHING if row.reached is None else f"{row.reached} of {row.seeds}",
    "steps to target": lambda row: _to_target(row, row.steps_to_target),
    "mean steps": lambda row: (
        NOTHING if row.mean_steps_to_target is None else f"{row.mean_steps_to_target:,.1f}"
    ),
    "seconds to target": _seconds_to_target,
    "speed-up in steps [95% CI]": wording.speedup,
    "in seconds": lambda row: (
        f"{row.speedup_in_seconds:.2f}×" if row.speedup_in_seconds else NOTHING
    ),
    "ms per step": _milliseconds,
    "examples/s": lambda row: short(row.examples_per_second),
    "tokens/s": lambda row: short(row.tokens_per_second),
    "gradient evaluations": lambda row: short(row.gradient_evaluations),
    "optimizer state": lambda row: _size(row.state_bytes),
    "peak memory": lambda row: _size(row.peak_memory_bytes),
    "skipped steps": lambda row: short(row.skipped_steps),
}


def table(finding: Finding, *names: str) -> Table:
    """The optimizers with the named columns, less those in which nothing is known."""
    cells = [[row.optimizer, *(_CELLS[name](row) for name in names)] for row in finding.rows]
    return wording.without_empty_columns(["optimizer", *names], cells)


def verdicts(finding: Finding, *more: str) -> Table:
    header, cells = wording.verdict_table(finding.question, finding.rows)
    extra_header, extra = table(finding, *more)
    return header + extra_header[1:], [a + b[1:] for a, b in zip(cells, extra, strict=True)]


def effort(finding: Finding) -> tuple[str, list[str]]:
    """The seeds and trials in words where all rows agree, and the columns still needed."""
    rows, phrases, names = finding.rows, [], []
    if len(set(map(_seeds, rows))) == 1 and _seeds(rows[0]).isdigit():
        phrases.append(count(rows[0].seeds, "seed"))
    else:
        names.append("seeds")
    if len(set(map(_trials, rows))) > 1:
        names.append("trials")
    elif rows[0].trials is not None:
        trials = _trials(rows[0])
        phrases.append(
            f"{trials} tuning trial{'s' * (trials != '1')}" if rows[0].trials else "no tuning"
        )
    return ", ".join(phrases), names


def speedups(finding: Finding) -> Table:
    return table(finding, "speed-up in steps [95% CI]", "in seconds")


def times(finding: Finding) -> Table:
    return table(finding, "reached", "steps to target", "mean steps", "seconds to target")


def costs(finding: Finding) -> Table:
    return table(
        finding,
        *("ms per step", "examples/s", "tokens/s", "gradient evaluations"),
        *("optimizer state", "peak memory", "skipped steps"),
    )


def settings_text(settings: dict[str, Any], keys: Any = None) -> str:
    """Hyperparameters as `key=value`, all of them or only `keys`."""
    return ", ".join(
        f"{key}={value:.10g}" if isinstance(value, float) else f"{key}={plain(value)}"
        for key, value in settings.items()
        if keys is None or key in keys
    )


def plain(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def chosen(finding: Finding, row: Row) -> str:
    """What each of an optimizer's searches selected."""
    space = finding.run_set.optimizers[row.optimizer].space
    return "; ".join(settings_text(winner, space) for winner in row.hyperparameters if space)


def hyperparameters(finding: Finding) -> Table:
    cells = []
    for row in finding.rows:
        space = finding.run_set.optimizers[row.optimizer].space
        first = {}
        if row.hyperparameters:
            first = row.hyperparameters[0]
        fixed = settings_text(first, set(first) - set(space))
        texts = [_trials(row), _CELLS["converged"](row), chosen(finding, row), fixed]
        texts += [", ".join(row.not_searched or ()), "; ".join(row.exceptions)]
        cells.append([row.optimizer, *(text or NOTHING for text in texts)])
    header = [
        "optimizer",
        "trials",
        "converged",
        "chosen by tuning",
        "fixed",
        "not searched",
        "exceptions",
    ]
    return wording.without_empty_columns(header, cells)


def across_workloads(comparison: Comparison) -> Table:
    """Results beside costs, for studies that vary the workload and not the optimizer."""
    names = ["seeds", "ms per step", "tokens/s", "examples/s", "peak memory", "skipped steps"]
    if not any(row.skipped_steps for f in comparison.findings for row in f.rows):
        names.remove("skipped steps")
    if all(row.tokens_per_second for f in comparison.findings for row in f.rows):
        names.remove("examples/s")
    metrics = {finding.question.metric for finding in comparison.findings}
    cells = [
        [
            finding.run_set.name,
            row.optimizer,
            wording.result(row) + (f" {finding.question.metric}" if len(metrics) > 1 else ""),
            *(_CELLS[name](row) for name in names),
        ]
        for finding in comparison.findings
        for row in finding.rows
    ]
    header = ["workload", "optimizer", metrics.pop() if len(metrics) == 1 else "result", *names]
    return wording.without_empty_columns(header, cells)


def newcomer(findings: list[Finding], label: str) -> Table:
    """One optimizer against the baseline, with a row for each workload."""
    header = ["workload", label, "difference [95% CI]", "p (Holm)", "verdict"]
    cells = [
        [
            finding.run_set.name,
            *(wording.result(row), wording.difference(row), wording.p_value(row.p_adjusted)),
            row.verdict,
        ]
        for finding in findings
        for row in finding.rows
        if row.optimizer == label
    ]
    return wording.without_empty_columns(header, cells)


def newcomer_notes(findings: list[Finding], label: str) -> list[str]:
    """What its searches chose and left alone, and how it departed from the shared rules."""
    pairs = [
        (finding, row) for finding in findings for row in finding.rows if row.optimizer == label
    ]
    notes, departures = [], dict.fromkeys(text for _, row in pairs for text in row.exceptions)
    lucky = [x.run_set.name for x, row in pairs if row.verdict != row.verdict_at_settings]
    if lucky:
        notes.append(
            f"The gap on {listing(lucky)} is significant at these settings, but another search "
            "could close it."
        )
    notes += [f"{x.run_set.name}: {row.withheld}" for x, row in pairs if row.withheld]
    notes += [f"{x.run_set.name}: {text}" for x, row in pairs if (text := chosen(x, row))]
    notes += [f"Not searched: {text}."] if (text := not_searched([pairs[0][1]])) else []
    return notes + [f"{label} {'; '.join(departures)}."] * bool(departures)


def in_two(table: Table) -> list[Table]:
    """`across_workloads` as results and then costs, where one table would be too wide."""
    header, cells = table
    cut = header.index("seeds") + 1
    costs = (header[:1] + header[cut:], [row[:1] + row[cut:] for row in cells])
    return [(header[:cut], [row[:cut] for row in cells]), costs]


def varies_only_workloads(comparison: Comparison) -> bool:
    return len(comparison.findings) > 1 and all(len(f.rows) == 1 for f in comparison.findings)


def target_text(finding: Finding) -> str:
    if finding.target is None:
        return ""
    question = finding.question
    source = ""
    if question.target is None:
        source = f", the worst final value of {question.baseline}"
    relation = "≤" if question.goal == "min" else "≥"
    return f"Target: {question.metric} {relation} {finding.target:.6g}{source}."


def joined(finding: Finding) -> dict[str, str]:
    """The optimizers from outside logs that stand in a study's table, each with its files."""
    entrants = {}
    if finding.run_set.design:
        entrants = finding.run_set.optimizers
    return {label: entrant.log for label, entrant in entrants.items() if entrant.log}


def remarks(finding: Finding) -> list[str]:
    """What a reader of the tables would otherwise assume wrongly."""
    rows, notes = finding.rows, []
    welch = [row.optimizer for row in rows if row.test == "welch"]
    if welch:
        notes.append(f"Unpaired (Welch's test), as the seeds differ: {', '.join(welch)}.")
    lucky = [row.optimizer for row in rows if row.verdict != row.verdict_at_settings]
    if lucky:
        notes.append(f"Significant only at the selected settings: {', '.join(lucky)}.")
    notes += _adaptive_remarks(rows) + _shares_remark(rows) + bridge_remark(rows)
    notes += wording.timing_remark(rows)
    scaled = [row.optimizer for row in rows if row.shipped_cost_ratio]
    if scaled:
        notes.append(
            f"Not timed here, but scaled from the baseline's step by a shipped ratio: "
            f"{', '.join(scaled)}."
        )
    logs = joined(finding)
    if logs:
        notes.append(f"From outside logs: {', '.join(logs)}.")
    finals = finding.run_set.runs.query("phase == 'final'").dropna(subset="clock")
    if finals.clock.nunique() > 1:
        folders = [listing(list(own.unique())) for _, own in finals.groupby("clock").optimizer]
        notes.append(
            "Seconds compare only within each folder, as each was timed apart "
            f"({'; '.join(folders)}). `optbench run --reuse` times them together."
        )
    return notes


def _shares_remark(rows: list[Row]) -> list[str]:
    def percent(share: float) -> str:
        # Rounding must not hide a part.
        if share < 0.005:
            return "<1%"
        if 0.995 <= share < 1:
            return ">99%"
        return f"{share:.0%}"

    text = "; ".join(
        f"{row.optimizer} ({', '.join(f'{percent(x)} {part}' for part, x in shares.items())})"
        for row in rows
        if (shares := row.parameter_shares)
    )
    if text:
        return [f"Parameters by the part that trained them: {text}."]
    return []


def bridge_remark(rows: list[Row]) -> list[str]:
    ratios = [
        f"{row.optimizer} {row.step_seconds / row.bridge_step_seconds:.2f}×"
        for row in rows
        if row.step_seconds and row.bridge_step_seconds
    ]
    text = (
        "Times marked (PyTorch) include the exchange with JAX, which is not the method's "
        f"cost. A step relative to torch.optim.AdamW's, timed alike: {', '.join(ratios)}."
    )
    if ratios:
        return [text]
    return []


def asides(finding: Finding) -> list[str]:
    """What is said of a workload that is one row of a table."""
    remarks = [*_shares_remark(finding.rows), *bridge_remark(finding.rows)]
    return [*finding.terms, *remarks, *wording.timing_remark(finding.rows), *exceptions(finding)]


def exceptions(finding: Finding) -> list[str]:
    return [
        f"{row.optimizer} {'; '.join(row.exceptions)}." for row in finding.rows if row.exceptions
    ]


def _adaptive_remarks(rows: list[Row]) -> list[str]:
    notes = []
    for converged, outcome in ((True, "converged"), (False, "did not converge")):
        labels = [row.optimizer for row in rows if row.converged is converged]
        if labels:
            notes.append(f"Tuning {outcome} for {listing(labels)}.")
    text = not_searched(rows)
    if text:
        return [*notes, f"Not searched: {text}."]
    return notes


def not_searched(rows: list[Row]) -> str:
    """The settings that adaptive tuning left alone, each with the optimizers that have it."""
    left_out = {row.optimizer: row.not_searched for row in rows if row.not_searched is not None}
    groups = defaultdict(list)
    for key in dict.fromkeys(key for keys in left_out.values() for key in keys):
        groups[tuple(label for label, keys in left_out.items() if key in keys)].append(key)
    return "; ".join(
        f"{listing(keys)} ({'all' if 1 < len(labels) == len(rows) else ', '.join(labels)})"
        for labels, keys in sorted(groups.items(), key=lambda group: -len(group[0]))
    )


def scores_table(scores: Scores) -> Table:
    solved = (scores.ratios < float("inf")).sum(axis=1)
    return ["optimizer", "score", "workloads solved"], [
        [str(label), f"{value:.4f}", f"{solved[str(label)]} of {scores.ratios.shape[1]}"]
        for label, value in scores.scores.items()
    ]
