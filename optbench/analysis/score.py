"""AlgoPerf's performance profile and score (Dahl et al., arXiv:2306.07179)."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from optbench.analysis.question import ask
from optbench.analysis.sources import Inputs, Source, load
from optbench.analysis.targets import Target, first_hits
from optbench.analysis.wording import count
from optbench.analysis.workload import ENDED, Workload
from optbench.errors import InputError

SLOWEST_RATIO = 4
RATIOS = np.linspace(1, SLOWEST_RATIO, 100)

logger = logging.getLogger("optbench")


@dataclass(frozen=True, eq=False)
class Scores:
    """Each table has a row per optimizer, best first. A miss is infinite."""

    scores: pd.Series
    times: pd.DataFrame  # the median time on every workload, variants included
    ratios: pd.DataFrame  # to the fastest, on the base workloads
    profile: pd.DataFrame  # the share of base workloads within each of RATIOS
    clock: str

    def to_dict(self) -> dict[str, Any]:
        def finite(row: pd.Series) -> dict[Any, float | None]:
            return {name: float(x) if np.isfinite(x) else None for name, x in row.items()}

        return {
            "scores": [
                {
                    "optimizer": label,
                    "score": float(self.scores[label]),
                    "times": finite(self.times.loc[label]),
                    "ratios": finite(self.ratios.loc[label]),
                }
                for label in self.scores.index
            ],
            "clock": self.clock,
        }


def score(
    sources: Sequence[Source], targets: str | Path, rename: Mapping[str, str] | None = None
) -> Scores:
    """Score every optimizer on the workloads that the targets file lists."""
    inputs = load(sources, targets, rename)
    workloads = _listed(inputs)
    clock = "train_seconds"
    if all(w.outside and not w.measures(clock) for w in workloads.values()):
        clock = "step"
        logger.warning(
            "the logs have no `train_seconds`, so these scores count steps, which AlgoPerf's do "
            "not; if they have a column of seconds, add `--rename THEIRS=train_seconds`"
        )
    medians = {name: _median_times(inputs, w, clock) for name, w in workloads.items()}
    labels = list(dict.fromkeys(label for w in workloads.values() for label in w.optimizers))
    times = pd.DataFrame(medians, index=labels, columns=list(inputs.targets), dtype=float)
    return score_times(times.fillna(np.inf), inputs.targets, clock)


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
    return Scores(scores[order], times.loc[order], ratios.loc[order], profile.loc[order], clock)


def _listed(inputs: Inputs) -> dict[str, Workload]:
    listed: dict[str, Workload] = {}
    for workload in inputs.workloads:
        name = inputs.target_name(workload)
        if name is not None and listed.setdefault(name, workload) is not workload:
            if listed[name].outside != workload.outside:
                raise InputError(
                    f"`{name}` is in both {listed[name].origin} and {workload.origin}, and a score "
                    "would divide a study's seconds by those of outside logs",
                    "score them apart, or use `optbench compare`, which joins them by steps",
                )
            raise InputError(
                f"`{name}` names unlike workloads in {listed[name].origin} and {workload.origin}",
                "score them apart, or rename one",
            )
    absent = [name for name in inputs.targets if name not in listed]
    if absent:
        logger.warning("no runs on %s, which counts as a miss for everyone", ", ".join(absent))
    return listed


def _median_times(inputs: Inputs, workload: Workload, clock: str) -> pd.Series:
    question = ask(inputs, workload)
    runs = workload.runs[workload.runs.phase != "tune"]
    open_runs = int((~workload.runs.status.isin(ENDED)).sum())
    if open_runs:
        logger.warning(
            "%s has %s that did not end, left out", workload.name, count(open_runs, "run")
        )
    runs = runs[runs.status.isin(ENDED)]
    if runs.empty or question.target is None or question.metric not in workload.curves:
        return pd.Series(dtype=float)
    if "device" in runs and runs.device.nunique() > 1:
        logger.warning("%s ran on unlike hardware, so its seconds do not compare", workload.name)
    hits = first_hits(runs, workload.curves, question.metric, question.goal, question.target)
    if hits[clock].isna().any():
        raise InputError(
            f"`{hits.optimizer[hits[clock].isna()].iloc[0]}` meets the target of {workload.name} "
            "at an evaluation with no `train_seconds`",
            "fill in the column" if workload.outside else "let `optbench run` finish the study",
            workload.origin,
        )
    return hits.groupby("optimizer")[clock].agg(lambda times: np.median(times.to_numpy()))
