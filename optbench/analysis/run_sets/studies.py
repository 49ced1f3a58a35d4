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
    curves = _curves(results.metrics, runs)
    study = results.description
    parts = []
    for name, design in study.workloads.items():
        own = runs[runs.workload == name].assign(clock=0, sparse=False)
        if len(own) < len(runs):
            own_curves = curves[curves.run.isin(own.index)]
        else:
            own_curves = curves
        optimizers = {
            label: OptimizerInfo(**dict(entry)) for label, entry in design.optimizers.items()
        }
        origin = paths.of(str(results.path or study.name))
        warnings = tuple(ResultWarning("data", None, f"{text}.") for text in design.data_warnings)
        parts.append(
            RunSet(name, optimizers, own, own_curves, origin, design, (study,), warnings=warnings)
        )
    return parts


def _curves(metrics: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The numbers in `metrics`, sorted by `run`, which is a row of `runs`, with each step once."""
    # A million rows have only thousands of runs, so match each block of rows with one key once.
    key = [*_KEY, "phase", "trial"]
    is_first = np.zeros(len(metrics), bool)
    for column in key:
        codes = pd.factorize(metrics[column])[0]
        is_first |= np.diff(codes, prepend=-2) != 0
    first_rows = np.flatnonzero(is_first)
    blocks = metrics.loc[is_first, key].astype({"trial": "Int64"})
    blocks["block"] = range(len(blocks))
    owners = runs[key].astype({"trial": "Int64"}).assign(run=runs.index).merge(blocks, on=key)

    # Lay the owners' blocks end to end. One block may have several owners.
    sizes = np.diff(first_rows, append=len(metrics))[owners.block]
    new_first_rows = sizes.cumsum() - sizes
    rows = np.repeat(first_rows[owners.block] - new_first_rows, sizes) + np.arange(sizes.sum())
    curves = metrics.drop(columns=_NOT_MEASURES, errors="ignore").select_dtypes("number")
    curves = curves.astype(float).take(rows).assign(run=np.repeat(owners.run.to_numpy(), sizes))

    order = np.lexsort((curves.step, curves.run))
    is_new_run = np.diff(curves.run.to_numpy()[order], prepend=-1) != 0
    is_new_step = np.diff(curves.step.to_numpy()[order], prepend=-1) != 0
    return curves.take(order[is_new_run | is_new_step]).reset_index(drop=True)
