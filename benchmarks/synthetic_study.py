"""A study folder of made-up runs, for timing `compare` at sizes too large to train."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from optbench.store.description import StudyDescription
from optbench.store.results import write_results
from optbench.store.tables import METRIC_COLUMNS, RUN_COLUMNS

_OPTIMIZERS = 10
_EVAL_EVERY = 10
_SPACE = {"learning_rate": {"log_uniform": [1e-4, 1e-1]}}


def write_study(folder: Path, runs: int, evaluations: int) -> None:
    """Write one workload of ten optimizers, with a fifth of each one's runs as final seeds."""
    random = np.random.default_rng(0)
    each = max(2, runs // _OPTIMIZERS)
    seeds = max(1, each // 5)
    trials, steps = each - seeds, (evaluations - 1) * _EVAL_EVERY
    optimizer, position = np.divmod(np.arange(_OPTIMIZERS * each), each)
    final = position >= trials
    rate = np.where(final, 3e-3, 10 ** random.uniform(-4, -1, len(final)))
    table = pd.DataFrame(
        {
            "run_id": [f"{number:016x}" for number in range(len(final))],
            "workload": "synthetic",
            "optimizer": [f"optimizer_{number}" for number in optimizer],
            "phase": np.where(final, "final", "tune"),
            "trial": np.where(final, 0, position),
            "seed": np.where(final, position - trials, 1_000_000),
            "repeat": 0,
            "status": "finished",
            "steps": steps,
            "planned_steps": steps,
            "hyperparameters": [json.dumps({"learning_rate": value}) for value in rate],
            "step_seconds": 0.01 + 0.001 * optimizer,
            "gradient_evaluations": steps,
            "device": "none",
        }
    )
    table["train_seconds"] = steps * table.step_seconds
    owner = np.repeat(table.index, evaluations)
    step = np.tile(np.arange(evaluations) * _EVAL_EVERY, len(table))
    floor = 2 + 0.02 * optimizer + 0.1 * np.log10(rate / 3e-3) ** 2
    loss = floor[owner] + 2 / np.sqrt(1 + step) + random.normal(0, 0.005, len(step))
    metrics = table.iloc[owner, :6].reset_index(drop=True)
    metrics = metrics.assign(
        step=step,
        examples=16 * step,
        train_seconds=step * table.step_seconds.to_numpy()[owner],
        learning_rate=rate[owner] * (1 - 0.9 * step / max(steps, 1)),
        grad_norm=random.lognormal(0, 0.1, len(step)),
        train_loss=loss - 0.05,
        val_loss=loss,
    )
    entry = {"type": "adamw", "space": _SPACE, "trials": trials, "repeats": 1, "exceptions": []}
    workload = {
        "id": "synthetic",
        "family": "synthetic",
        "metric": "val_loss",
        "goal": "min",
        "target": None,
        "baseline": "optimizer_0",
        "selection_metric": "val_loss",
        "selection_goal": "min",
        "steps": steps,
        "steps_per_epoch": steps,
        "batch_size": 16,
        "settings": {},
        "optimizers": {
            label: {**entry, "id": label, "seeds": list(range(seeds))}
            for label in table.optimizer.unique()
        },
    }
    write_results(
        Path(folder),
        StudyDescription(
            format_version=1, name="synthetic", complete=True, workloads={"synthetic": workload}
        ),
        table.reindex(columns=list(RUN_COLUMNS)).astype(RUN_COLUMNS),
        metrics.reindex(columns=list(METRIC_COLUMNS)).astype(METRIC_COLUMNS),
    )
