"""`compare`: from stored results or outside logs to verdicts and warnings."""

import html
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from optbench.analysis import wording
from optbench.analysis.audit import audit
from optbench.analysis.extremes import with_blow_ups_diverged, with_undefined_diverged
from optbench.analysis.finding import Finding
from optbench.analysis.rows import build_rows
from optbench.analysis.speedup import with_speedups
from optbench.analysis.tuning import searches_of
from optbench.analysis.verdicts import judged
from optbench.cautions import Caution, keeping_cautions
from optbench.errors import InputError
from optbench.sources.load import Source, for_comparison
from optbench.sources.question import Request
from optbench.sources.run_set import LoggedCaveat, Question, RunSet
from optbench.sources.targets import parse_goal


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
            title = f"{finding.run_set.name}: {finding.headline}"
            sections.append("\n".join([title, _table(finding).to_string(index=False), *warnings]))
        return "\n\n".join(sections)

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{html.escape(finding.run_set.name)}</b>: {html.escape(finding.headline)}</p>"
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
            own = [w for w in workload["warnings"] if w["optimizer"] in (None, row["optimizer"])]
            record["warnings"] = " ".join(dict.fromkeys(w["code"] for w in own))
            record["warning_messages"] = " ".join(f"[{w['code']}] {w['message']}" for w in own)
            records.append(record | {"summary": workload["summary"]})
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
    request = Request(metric, goal, baseline, target, rename=dict(rename or {}))
    with keeping_cautions() as cautions:
        asked, folder = for_comparison(sources, targets, request)
    return Comparison(with_speedups([_examine(*pair, cautions) for pair in asked]), folder)


def _examine(run_set: RunSet, question: Question, cautions: list[Caution]) -> Finding:
    names = (None, run_set.name, *run_set.aliases)
    logged = [LoggedCaveat(x.code, None, x.message) for x in cautions if x.workload in names]
    run_set = replace(run_set, caveats=(*run_set.caveats, *dict.fromkeys(logged)))
    run_set = with_blow_ups_diverged(with_undefined_diverged(run_set, question), question)
    rows, timed_to = build_rows(run_set, question)
    rows = judged(rows, run_set, question)
    finding = Finding(run_set, question, timed_to, rows, searches_of(run_set))
    return replace(finding, caveats=audit(finding))
