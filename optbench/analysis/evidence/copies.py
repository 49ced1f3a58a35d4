"""Runs that stand under several seeds, as copies or because a script ignores its seed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.evidence.seeds import named
from optbench.analysis.resampling import Array
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.tables import numbers
from optbench.common.metrics import is_share
from optbench.common.phrases import natural
from optbench.common.warnings import ResultWarning
from optbench.logs.likeness import TELLING_DIGITS, TELLING_VALUES, significant_digits

_FEW_VALUES = 3  # that tell a copy, if every seed ends at one value


def with_copies_counted_once(run_set: RunSet, question: Question) -> RunSet:
    """Drop each final run that repeats another seed's curve, digit for digit."""
    copied = _copied_seeds(run_set, question.metric)
    if not copied:
        return run_set
    runs = run_set.runs
    optimizers = dict(run_set.optimizers)
    warnings = list(run_set.warnings)
    for label, seeds in copied.items():
        is_copy = (runs.optimizer == label) & (runs.phase != "tune") & runs.seed.isin(seeds)
        runs = runs[~is_copy]
        optimizers[label] = optimizers[label].model_copy(update={"copied_seeds": tuple(seeds)})
        message = (
            f"{label} repeats another seed's curve, digit for digit, under {named(seeds)}. Such "
            "copies count as one run. See that the seed reaches the weights and the batches."
        )
        warnings.append(ResultWarning("copied_seeds", label, message))
    curves = run_set.curves[run_set.curves.run.isin(runs.index)]
    return replace(
        run_set, runs=runs, curves=curves, optimizers=optimizers, warnings=tuple(warnings)
    )


def _copied_seeds(run_set: RunSet, metric: str) -> dict[str, list[int | str]]:
    """By optimizer, the seeds whose run repeats that of an earlier seed."""
    finals = run_set.final_runs[["optimizer", "seed"]].assign(value=run_set.last(metric))
    finals = finals[finals.value.notna()]
    tied = finals[finals.duplicated(["optimizer", "value"], keep=False)]
    if tied.empty:
        return {}
    tied = tied.loc[sorted(tied.index, key=lambda run: natural(str(tied.seed[run])))]
    seeds_vary = finals.groupby("optimizer").value.nunique() > 1
    columns = list(dict.fromkeys([metric, *run_set.losses]))
    table = np.stack([numbers(run_set.curves, column) for column in columns], axis=-1)
    rows_of_run = run_set.curves.groupby("run").indices

    seen = set()
    copied: dict[str, list[int | str]] = {}
    for run, label, seed in zip(tied.index, tied.optimizer, tied.seed.tolist(), strict=True):
        curve, names = _curve_to_compare(table[rows_of_run[run]], columns)
        if not _is_telling(curve, names, seeds_vary[label]):
            continue
        key = label, np.where(np.isnan(curve), np.inf, curve).tobytes()
        if key in seen:
            copied.setdefault(label, []).append(seed)
        seen.add(key)
    return copied


def _curve_to_compare(rows: Array, columns: list[str]) -> tuple[Array, list[str]]:
    """A run's values without empty rows and columns, and the names of the columns that are left.

    The first column is the metric. The losses are kept only if it has too few values to tell by.
    """
    is_logged = ~np.isnan(rows)
    metric_alone = rows[is_logged[:, 0], :1]
    if len(np.unique(metric_alone)) >= TELLING_VALUES:
        return metric_alone, columns[:1]
    kept = np.flatnonzero(is_logged.any(axis=0))
    return rows[is_logged.any(axis=1)][:, kept], [columns[place] for place in kept]


def _is_telling(curve: Array, columns: list[str], seeds_vary: bool) -> bool:
    """Whether a run with the same values must be the same run, and no mere tie."""
    if len(curve) == 1 and not seeds_vary:
        return False
    values = 0
    digits = 0
    for name, column in zip(columns, curve.T, strict=True):
        distinct = pd.unique(column[~np.isnan(column)])
        values += len(distinct)
        if not is_share(name):  # 280 of 300 has many digits, and ties all the same
            digits += significant_digits(distinct)
    if seeds_vary:
        enough = TELLING_VALUES
    else:
        enough = _FEW_VALUES
    return digits >= TELLING_DIGITS or (len(curve) > 1 and values >= enough)
