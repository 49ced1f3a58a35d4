"""AlgoPerf's performance profile and score (Dahl et al., arXiv:2306.07179)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.audit.conditions import not_repeated, stale, trained_here, unlike_inputs
from optbench.analysis.run_sets.load import Source, for_score
from optbench.analysis.run_sets.question import Request
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.run_sets.targets import Target
from optbench.analysis.time_to_target import first_hits
from optbench.common.errors import InputError
from optbench.common.metrics import finite
from optbench.common.phrases import count, listing
from optbench.common.warnings import ResultWarning, collecting_warnings, warn
from optbench.store.records import ENDED

SLOWEST_RATIO = 4
RATIOS = np.linspace(1, SLOWEST_RATIO, 100)


@dataclass(frozen=True, eq=False)
class Scores:
    """Each table has a row per optimizer, best first. A miss is infinite."""

    scores: pd.Series
    times: pd.DataFrame  # the median time on every workload, variants included
    ratios: pd.DataFrame  # to the fastest, on the base workloads
    profile: pd.DataFrame  # the share of base workloads within each of RATIOS
    clock: str
    labels: tuple[str, ...]  # in the results' own order, which decides their styles in a figure
    warnings: tuple[ResultWarning, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        def cells(row: pd.Series) -> dict[Any, float | None]:
            return {name: finite(x) for name, x in row.items()}

        return {
            "scores": [
                {
                    "optimizer": label,
                    "score": float(self.scores[label]),
                    "times": cells(self.times.loc[label]),
                    "ratios": cells(self.ratios.loc[label]),
                }
                for label in self.scores.index
            ],
            "clock": self.clock,
            "warnings": [{"code": x.code, "message": x.message} for x in self.warnings],
        }


def score(
    sources: Sequence[Source],
    targets: str | Path,
    rename: Mapping[str, str] | None = None,
    pattern: str | None = None,
) -> Scores:
    """Score every optimizer on the workloads that the targets file lists."""
    request = Request(rename=dict(rename or {}), pattern=pattern)
    with collecting_warnings() as warnings:
        scores = _score(*for_score(sources, targets, request))
    return replace(scores, warnings=tuple(warnings))


def _score(asked: Mapping[str, tuple[RunSet, Question]], listed: Mapping[str, Target]) -> Scores:
    absent = [name for name in listed if name not in asked]
    if absent:
        warn("left_out", f"no runs on {', '.join(absent)}, which counts as a miss for everyone")
    clock = "train_seconds"
    if all(run_set.runs.clock.isna().all() for run_set, _ in asked.values()):
        clock = "step"
        warn(
            "assumed",
            "the logs have no `train_seconds`, so these scores count steps, which AlgoPerf's do "
            "not; if they have a column of seconds, add `--rename THEIRS=train_seconds`",
        )
    medians = {name: _median_times(*pair, clock) for name, pair in asked.items()}
    labels = dict.fromkeys(label for run_set, _ in asked.values() for label in run_set.optimizers)
    times = pd.DataFrame(medians, index=list(labels), columns=list(listed), dtype=float)
    return score_times(times.fillna(np.inf), listed, clock)


def score_times(times: pd.DataFrame, targets: Mapping[str, Target], clock: str) -> Scores:
    """Apply the variants' rules to median times, and integrate the profile."""
    bases = {name: target.variant_of for name, target in targets.items() if target.variant_of}
    valid = times.copy()
    for variant, base in bases.items():
        valid[variant] = valid[variant].mask(np.isinf(valid[base]), np.inf)
    valid = valid.mask(valid > SLOWEST_RATIO * valid.min(), np.inf)
    for variant, base in bases.items():
        valid[base] = valid[base].mask(np.isinf(valid[variant]), np.inf)
    valid = valid.drop(columns=list(bases))
    # A target that is met before training starts makes the fastest time 0, and its ratio 1.
    ratios = (valid / valid.min()).mask(valid == valid.min(), 1.0).mask(np.isinf(valid), np.inf)
    profile = pd.DataFrame({tau: (ratios <= tau).mean(axis=1) for tau in RATIOS})
    scores = pd.Series(np.trapezoid(profile, RATIOS) / (SLOWEST_RATIO - 1), times.index)
    order = scores.sort_index().sort_values(ascending=False, kind="stable").index
    tables = times.loc[order], ratios.loc[order], profile.loc[order]
    return Scores(scores[order], *tables, clock, tuple(times.index))


def _median_times(run_set: RunSet, question: Question, clock: str) -> pd.Series:
    runs = run_set.runs[run_set.runs.phase != "tune"]
    open_runs = int((~run_set.runs.status.isin(ENDED)).sum())
    if open_runs:
        message = (
            f"{run_set.name} has {count(open_runs, 'run')} that did not end, counted as misses"
        )
        warn("unfinished", message)
    for warning in (
        *run_set.warnings,
        *stale(run_set),
        *not_repeated(run_set),
        *unlike_inputs(run_set),
    ):
        warn(warning.code, f"{run_set.name}: {warning.message}")
    if (
        not runs.status.isin(ENDED).any()
        or question.target is None
        or question.metric not in run_set.curves
    ):
        return pd.Series(dtype=float)
    if "device" in runs and trained_here(run_set, runs).device.nunique() > 1:
        message = f"{run_set.name} ran on unlike hardware, so its seconds do not compare"
        warn("mixed_conditions", message)
    bridged = runs.optimizer[runs.reindex(columns=["bridge_step_seconds"]).notna().any(axis=1)]
    if len(bridged):
        message = f"the seconds of {listing(list(bridged.unique()))} include PyTorch's overhead"
        warn("mixed_conditions", f"{run_set.name}: {message}, which is not the method's cost")
    scaled = runs.optimizer[runs.reindex(columns=["shipped_cost_ratio"]).notna().any(axis=1)]
    if len(scaled):
        message = f"the seconds of {listing(list(scaled.unique()))} are scaled by shipped ratios"
        warn("mixed_conditions", f"{run_set.name}: {message}, and were not timed here")
    hits = first_hits(runs, run_set.curves, question.metric, question.goal, question.target)
    if hits[clock].isna().any():
        raise InputError(
            f"`{hits.optimizer[hits[clock].isna()].iloc[0]}` meets the target of {run_set.name} "
            "at an evaluation with no `train_seconds`",
            "fill in the column of a log, or let `optbench run` finish a study",
            run_set.origin,
        )
    return hits.groupby("optimizer")[clock].agg(lambda times: np.median(times.to_numpy()))
