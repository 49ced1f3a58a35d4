"""What earlier releases did not store, worked out when a study is loaded. No file is changed.

A new stored field whose default would be wrong for older studies gets a step here. Each step looks
for what is missing, and not at a version, since several releases may have added to one study.
tests/promises/test_stored.py opens a study of each release.
"""

import copy
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from optbench.common.metrics import PERPLEXITIES, finite, is_plain_cross_entropy, perplexity

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]


def migrated_study(study: Json, runs: "pd.DataFrame") -> Json:
    """The content of study.json, with the fields that the first two releases lacked."""
    study = copy.deepcopy(study)
    for name, workload in study["workloads"].items():
        # Those releases trained only in JAX.
        workload.setdefault("seed_fixes", ["initial parameters", "batches"])
        optimizers = workload["optimizers"]
        for entry in optimizers.values():
            for space in entry.get("space", {}).values():
                if isinstance(space.get("auto"), list):  # a start that no recipe had stated
                    space["auto"] = None
        if all("winners" in entry for entry in optimizers.values()):
            continue
        runs_by_label = defaultdict(list)
        columns = ["optimizer", "phase", "repeat", "trial", "status"]
        from_searches = (runs.workload == name) & runs.trial.notna()
        for run in runs.loc[from_searches, columns].itertuples():
            runs_by_label[run.optimizer].append(run)
        for label, entry in optimizers.items():
            entry.setdefault("winners", _winners(entry, runs_by_label[label], study["complete"]))
    return study


def _winners(entry: Json, runs: list[Any], study_is_complete: bool) -> list[Json]:
    """The winners of an optimizer's searches, once all are over.

    A final run has the number of the trial that won. In a study that was interrupted, it may have
    been planned before a failed trial was trained again.
    """
    if not study_is_complete:
        return []
    winners = []
    for repeat in range(entry.get("repeats", 1)):
        trials = [run for run in runs if run.repeat == repeat and run.phase == "tune"]
        finals = [run for run in runs if run.repeat == repeat and run.phase == "final"]
        if not trials or any(run.status == "failed" for run in trials):
            return []
        if finals:
            number = int(finals[0].trial)
        elif all(run.status == "diverged" for run in trials):
            number = None
        else:
            return []
        winners.append({"repeat": repeat, "trial": number, "converged": entry.get("converged")})
    return winners


def migrated_metrics(study: Json, runs: "pd.DataFrame", metrics: "pd.DataFrame") -> "pd.DataFrame":
    """The evaluations, with the perplexities that the first release did not store."""
    timed_as_text = set()
    if "tokens_per_second" in runs:
        timed_as_text = set(runs.workload[runs.tokens_per_second.notna()])
    follow_the_loss = set()
    for name, workload in study["workloads"].items():
        if is_plain_cross_entropy(workload["settings"].get("loss", {})):
            follow_the_loss.add(name)

    for column, loss in PERPLEXITIES.items():
        if loss not in metrics or not (timed_as_text or column in metrics):
            continue
        stored = metrics.reindex(columns=[column])[column]
        missing = stored.isna() & metrics[loss].notna()
        if not missing.any():
            continue
        language_models = timed_as_text | set(metrics.workload[stored.notna()].unique())
        missing &= metrics.workload.isin(language_models & follow_the_loss)
        if missing.any():
            with np.errstate(over="ignore"):
                metrics = metrics.assign(**{column: stored.mask(missing, np.exp(metrics[loss]))})
    return metrics


def value_in(evaluation: Json, column: str) -> float | None:
    """A column of one evaluation in a run's record, which may likewise lack its perplexity."""
    if column in evaluation or column not in PERPLEXITIES:
        return evaluation.get(column)
    loss = evaluation.get(PERPLEXITIES[column])
    if loss is None:
        return None
    return finite(perplexity(loss))


def facts_without_run_groups(optimizer: Json) -> Json:
    """The `RunFacts` of a run of the first release, which stored them only for its optimizer."""
    # These were added for the optimizer's settings, and are in no run's record.
    exceptions = [text for text in optimizer["exceptions"] if not text.startswith("uses its own")]
    return {"exceptions": exceptions, "averaging_factors": optimizer["averaging_factors"]}
