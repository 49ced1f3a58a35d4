"""Runs that stand under several seeds, as copies or because a script ignores its seed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.evidence.seeds import named
from optbench.analysis.run_sets.run_set import Question, RunSet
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
    runs, entrants, warnings = run_set.runs, dict(run_set.optimizers), []
    for label, seeds in copied.items():
        runs = runs[~((runs.optimizer == label) & (runs.phase != "tune") & runs.seed.isin(seeds))]
        entrants[label] = entrants[label].model_copy(update={"copied_seeds": tuple(seeds)})
        message = (
            f"{label} repeats another seed's curve, digit for digit, under {named(seeds)}. Such "
            "copies count as one run. See that the seed reaches the weights and the batches."
        )
        warnings.append(ResultWarning("copied_seeds", label, message))
    curves = run_set.curves[run_set.curves.run.isin(runs.index)]
    all_warnings = (*run_set.warnings, *warnings)
    return replace(run_set, runs=runs, curves=curves, optimizers=entrants, warnings=all_warnings)


def _copied_seeds(run_set: RunSet, metric: str) -> dict[str, list[int | str]]:
    finals = run_set.finals[["optimizer", "seed"]].assign(value=run_set.last(metric))
    finals = finals.dropna(subset="value")
    tied = finals[finals.duplicated(["optimizer", "value"], keep=False)]
    if tied.empty:
        return {}
    tied = tied.loc[sorted(tied.index, key=lambda run: natural(str(tied.seed[run])))]
    columns = list(dict.fromkeys([metric, *run_set.losses]))
    curves = run_set.curves[run_set.curves.run.isin(tied.index)].groupby("run")
    varies = finals.groupby("optimizer").value.nunique() > 1
    seen, copied = set(), dict[str, list[int | str]]()
    for run, label, seed in zip(tied.index, tied.optimizer, tied.seed.tolist(), strict=True):
        whole = curves.get_group(run)
        curve = whole[[metric]].dropna()
        if curve[metric].nunique() < TELLING_VALUES:  # too few to tell without the losses
            curve = whole[columns].dropna(how="all").dropna(axis="columns", how="all")
        if not _is_telling(curve, seeds_vary=varies[label]):
            continue
        key = label, curve.fillna(np.inf).to_numpy(float).tobytes()
        if key in seen:
            copied.setdefault(label, []).append(seed)
        seen.add(key)
    return copied


def _is_telling(curve: pd.DataFrame, seeds_vary: bool) -> bool:
    """Whether a run with the same values must be the same run, and no mere tie."""
    if len(curve) == 1 and not seeds_vary:
        return False
    values = digits = 0
    for column in curve:
        distinct = curve[column].dropna().unique()
        values += len(distinct)
        if not is_share(str(column)):  # 280 of 300 has many digits, and ties all the same
            digits += significant_digits(distinct)
    if seeds_vary:
        enough = TELLING_VALUES
    else:
        enough = _FEW_VALUES
    return digits >= TELLING_DIGITS or (len(curve) > 1 and values >= enough)
