"""The two tables of a study, built from its runs' records."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from optbench.store.records import PlanRow, Record, StepCost

_KEYS = {
    "run_id": "str",
    "workload": "str",
    "optimizer": "str",
    "phase": "str",
    "trial": "Int64",
    "seed": "int64",
}
RUN_COLUMNS = {
    **_KEYS,
    "repeat": "int64",
    "status": "str",
    "steps": "int64",
    "planned_steps": "int64",
    "hyperparameters": "str",
    "step_seconds": "float64",
    "train_seconds": "float64",
    "wall_seconds": "float64",
    "examples_per_second": "float64",
    "tokens_per_second": "float64",
    "peak_memory_bytes": "Int64",
    "gradient_evaluations": "float64",
    "state_bytes": "Int64",
    "parameters": "Int64",
    "skipped_steps": "Int64",
    "device": "string",
    "devices": "Int64",
    "placement": "string",
    "versions": "string",
    "commit": "string",
    "error": "string",
    "bridge_step_seconds": "float64",
    "selected_step": "Int64",
    "shipped_cost_ratio": "float64",
    "timing_error": "float64",
    "update_size": "float64",
}
METRIC_COLUMNS = {
    **_KEYS,
    "step": "int64",
    "examples": "int64",
    "train_seconds": "float64",
    "wall_seconds": "float64",
    "learning_rate": "float64",
    "grad_norm": "float64",
    "train_loss": "float64",
    "val_loss": "float64",
}


def _table(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    """The rows' values in these columns, with these types."""
    arrays = {}
    for name, kind in columns.items():
        arrays[name] = pd.array([row.get(name) for row in rows], dtype=kind)
    return pd.DataFrame(arrays, copy=False)


def build_tables(
    plan: Sequence[PlanRow],
    record_of: Callable[[str], Record | None],
    costs: Mapping[str, StepCost],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row per planned run and a row per evaluation."""
    runs = []
    evaluations = []
    owners = []  # for each evaluation, the position of its run
    for position, planned in enumerate(plan):
        record = record_of(planned.run_id) or Record(status="unfinished", steps=0, metrics=[])
        row = record.dump(exclude={"job", "metrics"}) | planned.dump()
        row["hyperparameters"] = json.dumps(planned.hyperparameters, sort_keys=True)
        cost = costs.get(planned.cost_id)
        if cost and cost.step_seconds is not None:
            row |= cost.dump() | {"train_seconds": record.steps * cost.step_seconds}
        runs.append(row)
        evaluations += record.metrics
        owners += [position] * len(record.metrics)
    run_table = _table(runs, RUN_COLUMNS)

    # Any column that is not named above holds real numbers.
    names = dict.fromkeys(itertools.chain(METRIC_COLUMNS, *evaluations))
    measures = {name: METRIC_COLUMNS.get(name, "float64") for name in names if name not in _KEYS}
    owner = run_table[[*_KEYS, "step_seconds"]].take(owners).reset_index(drop=True)
    metrics = pd.concat([owner[list(_KEYS)], _table(evaluations, measures)], axis=1)
    metrics["train_seconds"] = metrics["step"] * owner["step_seconds"]
    return run_table, metrics
