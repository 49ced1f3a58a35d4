"""`compare`: from stored results or outside logs to verdicts and warnings."""

import html
import json
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from optbench.analysis import endings, joining, speedup, wording
from optbench.analysis.audit import audit
from optbench.analysis.question import MissingMetricError, ask
from optbench.analysis.rows import Row, build_rows
from optbench.analysis.sources import Inputs, Source, load
from optbench.analysis.targets import parse_goal
from optbench.analysis.tuning import Search, searches_of
from optbench.analysis.workload import Caveat, Question, Workload
from optbench.errors import InputError, suggest

logger = logging.getLogger("optbench")


@dataclass(frozen=True, eq=False)
class Finding:
    """One workload's answer, with the runs that it rests on."""

    workload: Workload
    question: Question
    target: float | None  # the question's, or else the baseline's worst final value
    rows: list[Row]
    searches: dict[str, Search]
    caveats: list[Caveat]
    law: dict[str, Any] | None = None

    @property
    def headline(self) -> str:
        # A verdict between unlike budgets must not be quoted without saying so.
        unlike = [f" But {text}." for _, text in joining.other_lengths(self.workload)]
        return wording.headline(self.question, self.rows) + "".join(unlike)

    def to_dict(self) -> dict[str, Any]:
        source = "baseline" if self.question.target is None else "given"
        return {
            "name": self.workload.name,
            "metric": self.question.metric,
            "goal": self.question.goal,
            "baseline": self.question.baseline,
            "target": self.target,
            "target_source": None if self.target is None else source,
            "summary": self.headline,
            "rows": [asdict(row) for row in self.rows],
            "warnings": [asdict(caveat) for caveat in self.caveats],
            "expected_best": {label: s.expected_best for label, s in self.searches.items()},
            "speedup_fit": self.law,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. `to_dict` and `to_frame` are its public interface."""

    findings: list[Finding]
    folder: Path | None = None  # the study's, if it is the only source

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints. Whatever cannot be computed is None."""
        text = json.dumps({"workloads": [finding.to_dict() for finding in self.findings]})
        return json.loads(text, parse_constant=lambda _: None)

    def to_frame(self) -> pd.DataFrame:
        """A row per workload and optimizer. Each interval is two columns, `_low` and `_high`."""
        return pd.DataFrame(flat_records(self))

    def __repr__(self) -> str:
        sections = []
        for finding in self.findings:
            warnings = [f"warning [{c.code}]: {c.message}" for c in finding.caveats]
            title = f"{finding.workload.name}: {finding.headline}"
            sections.append("\n".join([title, _table(finding).to_string(index=False), *warnings]))
        return "\n\n".join(sections)

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{html.escape(finding.workload.name)}</b>: {html.escape(finding.headline)}</p>"
            + _table(finding).to_html(index=False, border=0)
            + "".join(
                f"<p><code>{caveat.code}</code> {html.escape(caveat.message)}</p>"
                for caveat in finding.caveats
            )
            for finding in self.findings
        )


def _table(finding: Finding) -> pd.DataFrame:
    header, cells = wording.verdict_table(finding.question, finding.rows)
    return pd.DataFrame(cells, columns=header)


def flat_records(comparison: Comparison) -> list[dict[str, Any]]:
    """The JSON's rows with no nested intervals, each under its workload's name and metric."""
    records = []
    for workload in comparison.to_dict()["workloads"]:
        for row in workload["rows"]:
            record = {"workload": workload["name"], "optimizer": row["optimizer"]}
            record |= {name: workload[name] for name in ("metric", "goal", "baseline", "target")}
            for name, value in row.items():
                if name.endswith("_ci"):
                    record[f"{name}_low"], record[f"{name}_high"] = value or (None, None)
                else:
                    record[name] = value
            codes = [
                w["code"]
                for w in workload["warnings"]
                if w["optimizer"] in (None, row["optimizer"])
            ]
            records.append(record | {"warnings": " ".join(dict.fromkeys(codes))})
    return records


def compare(
    *sources: Source,
    metric: str | None = None,
    goal: str | None = None,
    baseline: str | None = None,
    target: float | None = None,
    targets: str | Path | None = None,
    rename: Mapping[str, str] | None = None,
) -> Comparison:
    """Compare optimizers with a baseline, on each workload of studies or outside logs.

    A source is a study's results or folder, or a CSV, TSV or Parquet file of logs. With none,
    every study in `results/` is compared. `metric`, `goal` (`min` or `max`), `baseline` and
    `target` replace the recipe's. `targets` is a file with a metric, goal and target for each
    workload. `rename` maps the column names of outside files to ours. Logs that name a study's
    workload join its table.
    """
    goal = parse_goal(goal, "--goal") if goal is not None else None
    if target is not None and not math.isfinite(target):
        raise InputError(f"the target is {target}", "give a finite number", "--target")
    inputs = load(sources, targets, rename, join_logs=True)
    labels = {label for workload in inputs.workloads for label in workload.labels}
    if baseline is not None and baseline not in labels:
        raise InputError(
            f"no optimizer is called `{baseline}`", suggest(baseline, labels), "--baseline"
        )
    findings, missing = [], []
    for workload in inputs.workloads:
        try:
            findings.append(_examine(inputs, workload, metric, goal, baseline, target))
        except MissingMetricError as error:
            missing.append(error)
    if missing and not findings:
        raise missing[0]
    for skipped in missing:
        logger.warning("%s, so it is left out", skipped.message)
    return Comparison(_with_speedups(findings), inputs.folder)


def _examine(
    inputs: Inputs,
    workload: Workload,
    metric: str | None,
    goal: str | None,
    baseline: str | None,
    target: float | None,
) -> Finding:
    question = ask(inputs, workload, metric, goal, baseline, target)
    if workload.outside:
        workload = endings.settle(workload, question)
    elif workload.guests:
        workload = joining.join(workload, question)
    rows, timed_to = build_rows(workload, question)
    searches = searches_of(workload)
    return Finding(
        workload, question, timed_to, rows, searches, audit(workload, question, rows, searches)
    )


def _with_speedups(findings: list[Finding]) -> list[Finding]:
    by_name = {finding.workload.name: finding for finding in findings}
    budgets = [speedup.Budget(f.workload, f.question, f.rows) for f in findings]
    for family in speedup.families(budgets):
        law, tables, caveats = speedup.speedups(family)
        sign, steps = family[0].question.sign, sorted({budget.steps for budget in family})
        fit = None
        if law is not None:
            a, b, c = sign * float(law.a), float(law.b), sign * float(law.c)
            fit = {"a": a, "b": b, "c": c, "steps": steps}
        for budget, rows in zip(family, tables, strict=True):
            finding = by_name[budget.workload.name]
            doubts = caveats + [
                Caveat(
                    "extrapolated",
                    row.optimizer,
                    f"{finding.question.baseline} would match {row.optimizer} outside the fitted "
                    f"budgets ({steps[0]:,} to {steps[-1]:,} steps), so that speed-up is an "
                    f"extrapolation. Add a {'shorter' if (row.speedup or 1) < 1 else 'longer'} "
                    "budget to `workloads`.",
                )
                for row in rows
                if row.speedup_extrapolated
            ]
            by_name[budget.workload.name] = replace(
                finding,
                rows=rows,
                law=fit,
                caveats=finding.caveats + (doubts if len(rows) > 1 else []),
            )
    return list(by_name.values())
