"""`compare`: from stored results or outside logs to verdicts and warnings."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from optbench.analysis.across import Across, columns
from optbench.analysis.audit import audit, with_search_warnings
from optbench.analysis.evidence.copies import with_copies_counted_once
from optbench.analysis.extremes import with_blow_ups_diverged, with_undefined_diverged
from optbench.analysis.finding import Finding
from optbench.analysis.headline import headline
from optbench.analysis.rows import build_rows
from optbench.analysis.run_sets.load import Source, for_comparison
from optbench.analysis.run_sets.question import Request
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.run_sets.targets import parse_goal
from optbench.analysis.speedup import with_speedups
from optbench.analysis.tuning import searches_of
from optbench.analysis.verdicts import judged
from optbench.common.errors import InputError
from optbench.common.warnings import ResultWarning, collecting_warnings, silenced
from optbench.store.location import Location


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found: an answer for each workload, and those across workloads."""

    findings: list[Finding]
    folder: Location | None = None  # the study's, if it is the only source

    @cached_property
    def across(self) -> Across:
        return Across.of(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints. Whatever cannot be computed is None."""
        workloads = [finding.to_dict(headline(finding)) for finding in self.findings]
        text = json.dumps({"workloads": workloads, "across": self.across.to_dict()})
        return json.loads(text, parse_constant=lambda _: None)

    def to_frame(self) -> pd.DataFrame:
        """A row per workload and optimizer. Each interval is two columns, `_low` and `_high`."""
        return pd.DataFrame(flat_records(self))


def flat_records(comparison: Comparison) -> list[dict[str, Any]]:
    """The JSON's rows with no nested intervals, each under its workload's name and metric."""
    whole = comparison.to_dict()
    records = []
    for workload in whole["workloads"]:
        for row in workload["rows"]:
            label = row["optimizer"]
            warnings = [own for own in workload["warnings"] if own["optimizer"] in (None, label)]
            codes = dict.fromkeys(warning["code"] for warning in warnings)
            messages = [f"[{warning['code']}] {warning['message']}" for warning in warnings]
            record = {"workload": workload["name"], "optimizer": label}
            for name in ("metric", "goal", "baseline", "target"):
                record[name] = workload[name]
            record |= _flat(row)
            record["warnings"] = " ".join(codes)
            record["warning_messages"] = " ".join(messages)
            record["summary"] = workload["summary"]
            record |= _flat(columns(whole["across"], workload["name"], label))
            records.append(record)
    return records


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if name.endswith("_ci"):
            flat[f"{name}_low"], flat[f"{name}_high"] = value or (None, None)
        else:
            flat[name] = value
    return flat


def compare(
    *sources: Source,
    metric: str | None = None,
    goal: str | None = None,
    baseline: str | None = None,
    target: float | None = None,
    targets: str | Path | None = None,
    rename: Mapping[str, str] | None = None,
    pattern: str | None = None,
) -> Comparison:
    """Compare optimizers with a baseline, on each workload of studies or outside logs.

    A source is a study's results or folder, or a file or folder of another tool's logs. With none,
    every study in `results/` is compared. `metric`, `goal` (`min` or `max`), `baseline` and
    `target` replace the recipe's. `targets` is a file with a metric, goal and target for each
    workload. `rename` maps the column names of outside files to ours, and `pattern`, such as
    `{optimizer}/seed{seed}`, takes columns from their paths. Logs that name a study's workload
    join its table.
    """
    if goal is not None:
        goal = parse_goal(goal, "--goal")
    if target is not None and not math.isfinite(target):
        raise InputError(f"the target is {target}", "give a finite number", "--target")
    request = Request(metric, goal, baseline, target, rename=dict(rename or {}), pattern=pattern)
    comparison, warnings = _compare(sources, targets, request)
    repeated = [warning.message for warning in warnings if warning.code == "repeated_seed"]
    if repeated:
        with silenced():
            other, _ = _compare(sources, targets, replace(request, earliest=True))
        if _verdicts(other) != _verdicts(comparison):
            raise InputError(
                f"{repeated[0]}, but the first would give another verdict",
                "name only the runs that should count, or tell them apart with `--pattern`",
            )
    return comparison


def _verdicts(comparison: Comparison) -> list[list[str]]:
    return [[row.verdict for row in finding.rows] for finding in comparison.findings]


def _compare(
    sources: Sequence[Source], targets: str | Path | None, request: Request
) -> tuple[Comparison, list[ResultWarning]]:
    with collecting_warnings() as warnings:
        asked, folder = for_comparison(sources, targets, request)
    findings = [_examine(run_set, question, warnings) for run_set, question in asked]
    findings = with_speedups([with_search_warnings(finding, findings) for finding in findings])
    return Comparison(findings, folder), warnings


def _examine(run_set: RunSet, question: Question, warnings: list[ResultWarning]) -> Finding:
    """One workload's verdicts and warnings, with those that arose as it was read."""
    names = (None, run_set.name, *run_set.aliases)
    logged = [replace(warning, workload=None) for warning in warnings if warning.workload in names]
    run_set = replace(run_set, warnings=(*run_set.warnings, *dict.fromkeys(logged)))
    run_set = with_blow_ups_diverged(with_undefined_diverged(run_set, question), question)
    run_set = with_copies_counted_once(run_set, question)
    rows, timed_to = build_rows(run_set, question)
    finding = judged(Finding(run_set, question, timed_to, rows, searches_of(run_set)))
    return replace(finding, warnings=audit(finding))
