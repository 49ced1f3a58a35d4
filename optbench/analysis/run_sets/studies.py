"""A stored study as a run set for each of its workloads."""

import numpy as np
import pandas as pd

from optbench.analysis.run_sets.run_set import OptimizerInfo, RunSet
from optbench.common.short_paths import ShortPaths
from optbench.common.warnings import ResultWarning
from optbench.store.results import Results

_KEY = ["workload", "optimizer", "run_id"]
_NOT_MEASURES = [*_KEY, "phase", "trial", "repeat", "seed"]


def run_sets_of(results: Results, paths: ShortPaths | None = None) -> list[RunSet]:
    paths = paths or ShortPaths(["."])
    runs = results.runs.drop_duplicates([*_KEY, "phase", "trial", "repeat"], ignore_index=True)
    metrics = results.metrics
    # A million rows have only thousands of runs: match where the key changes, not every row.
    key = [*_KEY, "phase", "trial"]
    starts = np.zeros(len(metrics), bool)
    for column in key:
        codes = pd.factorize(metrics[column])[0]
        starts |= np.diff(codes, prepend=-2) != 0
    blocks = metrics.loc[starts, key].astype({"trial": "Int64"}).assign(block=range(starts.sum()))
    owners = runs[key].astype({"trial": "Int64"}).assign(run=runs.index).merge(blocks, on=key)
    first = np.flatnonzero(starts)
    sizes = np.diff(first, append=len(metrics))[owners.block]
    rows = np.repeat(first[owners.block] - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
    curves = metrics.drop(columns=_NOT_MEASURES, errors="ignore").select_dtypes("number")
    curves = curves.astype(float).take(rows).assign(run=np.repeat(owners.run.to_numpy(), sizes))
    order = np.lexsort((curves.step, curves.run))
    fresh = (np.diff(curves.run.to_numpy()[order], prepend=-1) != 0) | (
        np.diff(curves.step.to_numpy()[order], prepend=-1) != 0
    )
    curves = curves.take(order[fresh]).reset_index(drop=True)
    study, parts = results.description, []
    for name, design in study.workloads.items():
        own = runs[runs.workload == name].assign(clock=0, sparse=False)
        if len(own) < len(runs):
            mine = curves[curves.run.isin(own.index)]
        else:
            mine = curves
        entrants = {
            label: OptimizerInfo(**dict(entry)) for label, entry in design.optimizers.items()
        }
        origin = paths.of(str(results.path or study.name))
        warnings = tuple(ResultWarning("data", None, f"{text}.") for text in design.data_warnings)
        parts.append(RunSet(name, entrants, own, mine, origin, design, (study,), warnings=warnings))
    return parts
