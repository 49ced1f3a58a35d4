"""The two tables of a study, built from its runs' records."""

import json
from collections.abc import Callable, Mapping, Sequence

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


def _typed(frame: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """The frame with these columns and types first. Any other column holds real numbers."""
    extra = dict.fromkeys(frame.columns.difference(list(columns), sort=False), "float64")
    types = {**columns, **extra}
    return frame.reindex(columns=list(types)).astype(types)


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
        runs.append({name: row.get(name) for name in RUN_COLUMNS})
        evaluations += record.metrics
        owners += [position] * len(record.metrics)
    run_table = _typed(pd.DataFrame(runs), RUN_COLUMNS)
    owner = run_table[[*_KEYS, "step_seconds"]].iloc[owners].reset_index(drop=True)
    metrics = pd.concat([owner[list(_KEYS)], pd.DataFrame(evaluations)], axis=1)
    if evaluations:
        metrics["train_seconds"] = metrics["step"] * owner["step_seconds"]
    return run_table, _typed(metrics, METRIC_COLUMNS)
