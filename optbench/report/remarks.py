"""The sentences below a table. Each function returns a list of them, which may be empty."""

from collections import defaultdict
from collections.abc import Sequence

from optbench.analysis import wording
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.common.phrases import listing
from optbench.report.cells import chosen_settings
from optbench.report.columns import rows_of


def target(finding: Finding) -> list[str]:
    """The value to which runs were timed, and where it came from."""
    if finding.target is None:
        return []
    question = finding.question
    relation = {"min": "≤", "max": "≥"}[question.goal]
    text = f"Target: {question.metric} {relation} {finding.target:.6g}"
    if question.target is None:
        text += f", the worst final value of {question.baseline}"
    return [f"{text}."]


def on_tables(finding: Finding) -> list[str]:
    """What a reader of a workload's tables would otherwise assume wrongly."""
    rows = finding.rows
    unpaired = [row.optimizer for row in rows if row.test == "welch"]
    lucky = [row.optimizer for row in rows if row.verdict != row.verdict_at_settings]
    scaled = [row.optimizer for row in rows if row.shipped_cost_ratio]
    return [
        *_naming("Unpaired (Welch's test), as the seeds differ", unpaired),
        *_naming("Significant only at the selected settings", lucky),
        *_convergence(rows),
        *_left_alone(rows),
        *_parameter_shares(rows),
        *_pytorch_times(rows),
        *wording.timing_remark(rows),
        *_naming("Not timed here, but scaled from the baseline's step by a shipped ratio", scaled),
        *_naming("From outside logs", list(outside_logs(finding))),
        *_timed_apart(finding),
    ]


def on_single_row(finding: Finding) -> list[str]:
    """What is said of a workload that is one row of a table."""
    return [
        *finding.terms,
        *_parameter_shares(finding.rows),
        *_pytorch_times(finding.rows),
        *wording.timing_remark(finding.rows),
        *exceptions(finding),
    ]


def on_newcomer(findings: Sequence[Finding], label: str) -> list[str]:
    """What an optimizer's searches chose and left alone, and how it departed from the rules."""
    own_rows = rows_of(findings, label)
    lucky = []
    withheld = []
    chosen = []
    departures = []
    for finding, row in own_rows:
        name = finding.run_set.name
        if row.verdict != row.verdict_at_settings:
            lucky.append(name)
        if row.withheld:
            withheld.append(f"{name}: {row.withheld}")
        settings = chosen_settings(row, finding.run_set.optimizers[label].space)
        if settings:
            chosen.append(f"{name}: {settings}")
        departures += row.exceptions

    sentences = []
    if lucky:
        sentences.append(
            f"The gap on {listing(lucky)} is significant at these settings, but another search "
            "could close it."
        )
    _, first_row = own_rows[0]
    sentences += [*withheld, *chosen, *_left_alone([first_row])]
    if departures:
        sentences.append(f"{label} {'; '.join(dict.fromkeys(departures))}.")
    return sentences


def exceptions(finding: Finding) -> list[str]:
    """How each optimizer departed from the rules that all share."""
    rows = [row for row in finding.rows if row.exceptions]
    return [f"{row.optimizer} {'; '.join(row.exceptions)}." for row in rows]


def outside_logs(finding: Finding) -> dict[str, str]:
    """The optimizers from outside logs that stand in a study's table, each with its files."""
    if not finding.run_set.design:
        return {}
    return {label: info.log for label, info in finding.run_set.optimizers.items() if info.log}


def not_searched(rows: list[Row]) -> str:
    """The settings that adaptive tuning left alone, each with the optimizers that have it."""
    labels_by_key = defaultdict(list)
    for row in rows:
        for key in row.not_searched or ():
            labels_by_key[key].append(row.optimizer)
    keys_by_labels = defaultdict(list)
    for key, owners in labels_by_key.items():
        keys_by_labels[tuple(owners)].append(key)
    groups = []
    for labels in sorted(keys_by_labels, key=len, reverse=True):
        whose = ", ".join(labels)
        if 1 < len(labels) == len(rows):
            whose = "all"
        groups.append(f"{listing(keys_by_labels[labels])} ({whose})")
    return "; ".join(groups)


def _naming(fact: str, labels: list[str]) -> list[str]:
    """A fact and the optimizers of which it holds, if there are any."""
    if not labels:
        return []
    return [f"{fact}: {', '.join(labels)}."]


def _convergence(rows: list[Row]) -> list[str]:
    sentences = []
    for converged, outcome in ((True, "converged"), (False, "did not converge")):
        labels = [row.optimizer for row in rows if row.converged is converged]
        if labels:
            sentences.append(f"Tuning {outcome} for {listing(labels)}.")
    return sentences


def _left_alone(rows: list[Row]) -> list[str]:
    settings = not_searched(rows)
    if not settings:
        return []
    return [f"Not searched: {settings}."]


def _parameter_shares(rows: list[Row]) -> list[str]:
    """How an optimizer that has several parts divided the parameters among them."""
    divided = []
    for row in rows:
        if row.parameter_shares:
            parts = [f"{_percent(share)} {part}" for part, share in row.parameter_shares.items()]
            divided.append(f"{row.optimizer} ({', '.join(parts)})")
    if not divided:
        return []
    return [f"Parameters by the part that trained them: {'; '.join(divided)}."]


def _percent(share: float) -> str:
    # Rounding must not hide a part.
    if share < 0.005:
        return "<1%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{share:.0%}"


def _pytorch_times(rows: list[Row]) -> list[str]:
    ratios = []
    for row in rows:
        if row.step_seconds and row.bridge_step_seconds:
            ratios.append(f"{row.optimizer} {row.step_seconds / row.bridge_step_seconds:.2f}×")
    fact = (
        "Times marked (PyTorch) include the exchange with JAX, which is not the method's "
        "cost. A step relative to torch.optim.AdamW's, timed alike"
    )
    return _naming(fact, ratios)


def _timed_apart(finding: Finding) -> list[str]:
    finals = finding.run_set.runs.query("phase == 'final'").dropna(subset="clock")
    if finals.clock.nunique() <= 1:
        return []
    folders = [listing(list(labels.unique())) for _, labels in finals.groupby("clock").optimizer]
    return [
        "Seconds compare only within each folder, as each was timed apart "
        f"({'; '.join(folders)}). `optbench run --reuse` times them together."
    ]
