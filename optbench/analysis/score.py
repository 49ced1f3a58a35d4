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
# What a value in one of these columns says about a run's seconds.
_UNLIKE_SECONDS = {
    "bridge_step_seconds": "include PyTorch's overhead, which is not the method's cost",
    "shipped_cost_ratio": "are scaled by shipped ratios, and were not timed here",
}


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
        """What `--format json` prints. A miss is None."""
        entries = []
        for label, points in self.scores.items():
            times = {name: finite(time) for name, time in self.times.loc[label].items()}
            ratios = {name: finite(ratio) for name, ratio in self.ratios.loc[label].items()}
            entries.append(
                {"optimizer": label, "score": float(points), "times": times, "ratios": ratios}
            )
        warnings = [{"code": warning.code, "message": warning.message} for warning in self.warnings]
        return {"scores": entries, "clock": self.clock, "warnings": warnings}


def score(
    sources: Sequence[Source],
    targets: str | Path,
    rename: Mapping[str, str] | None = None,
    pattern: str | None = None,
) -> Scores:
    """Score every optimizer on the workloads that the targets file lists."""
    request = Request(rename=dict(rename or {}), pattern=pattern)
    with collecting_warnings() as warnings:
        asked, listed = for_score(sources, targets, request)
        scores = _score(asked, listed)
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
    medians = {}
    labels: dict[str, None] = {}
    for name, (run_set, question) in asked.items():
        medians[name] = _median_times(run_set, question, clock)
        labels |= dict.fromkeys(run_set.optimizers)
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
    fastest = valid.min()
    ratios = (valid / fastest).mask(valid == fastest, 1.0)
    ratios = ratios.mask(np.isinf(valid), np.inf)
    profile = pd.DataFrame({tau: (ratios <= tau).mean(axis=1) for tau in RATIOS})
    scores = pd.Series(np.trapezoid(profile, RATIOS) / (SLOWEST_RATIO - 1), times.index)
    order = scores.sort_index().sort_values(ascending=False, kind="stable").index
    return Scores(
        scores=scores[order],
        times=times.loc[order],
        ratios=ratios.loc[order],
        profile=profile.loc[order],
        clock=clock,
        labels=tuple(times.index),
    )


def _warn_about_runs(run_set: RunSet) -> None:
    open_runs = int((~run_set.runs.status.isin(ENDED)).sum())
    if open_runs:
        how_many = count(open_runs, "run")
        warn("unfinished", f"{run_set.name} has {how_many} that did not end, counted as misses")
    warnings = [*run_set.warnings, *stale(run_set), *not_repeated(run_set), *unlike_inputs(run_set)]
    for warning in warnings:
        warn(warning.code, f"{run_set.name}: {warning.message}")


def _warn_about_seconds(run_set: RunSet, runs: pd.DataFrame) -> None:
    if "device" in runs and trained_here(run_set, runs).device.nunique() > 1:
        message = f"{run_set.name} ran on unlike hardware, so its seconds do not compare"
        warn("mixed_conditions", message)
    for column, remark in _UNLIKE_SECONDS.items():
        if column in runs and runs[column].notna().any():
            labels = listing(list(runs.optimizer[runs[column].notna()].unique()))
            warn("mixed_conditions", f"{run_set.name}: the seconds of {labels} {remark}")


def _median_times(run_set: RunSet, question: Question, clock: str) -> pd.Series:
    """Each optimizer's median time to the target over its seeds, where a miss is infinite."""
    _warn_about_runs(run_set)
    runs = run_set.runs[run_set.runs.phase != "tune"]
    has_results = runs.status.isin(ENDED).any() and question.metric in run_set.curves
    if not has_results or question.target is None:
        return pd.Series(dtype=float)
    _warn_about_seconds(run_set, runs)
    hits = first_hits(runs, run_set.curves, question.metric, question.goal, question.target)
    untimed = hits.optimizer[hits[clock].isna()]
    if len(untimed):
        raise InputError(
            f"`{untimed.iloc[0]}` meets the target of {run_set.name} "
            "at an evaluation with no `train_seconds`",
            "fill in the column of a log, or let `optbench run` finish a study",
            run_set.origin,
        )
    return hits.groupby("optimizer")[clock].agg(lambda times: np.median(times.to_numpy()))
