"""Made-up studies and logs whose right answers are known, and a way to run commands on them."""

import contextlib
import io
import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from optbench.analysis.comparison import compare
from optbench.cli.main import main
from optbench.store.description import StudyDescription
from optbench.store.results import Results, write_results
from optbench.store.tables import METRIC_COLUMNS, RUN_COLUMNS

NOISE = np.array([0.004, -0.007, 0.011, -0.002, -0.006])
RATES = {"learning_rate": {"log_uniform": [1e-4, 1e-1]}}


@dataclass
class OptimizerInfo:
    """An optimizer's results. A final is a last value, a whole curve, NaN or a status."""

    finals: list
    trials: list = field(default_factory=list)  # (settings, last value)
    space: dict = field(default_factory=lambda: RATES)
    seeds: list | None = None
    repeats: int = 1
    id: str | None = None
    run: dict = field(default_factory=dict)
    logged: dict = field(default_factory=dict)
    exceptions: list = field(default_factory=list)
    described: dict = field(default_factory=dict)  # more of its entry in study.json


def bowl(best=3e-3, floor=2.0, count=8, depth=0.02):
    """Trials across RATES, whose loss is a parabola in the logarithm of the rate."""
    rates = 10 ** (-4 + 3 * (np.arange(count) + 0.5) / count)
    return [({"learning_rate": r}, floor + depth * np.log10(r / best) ** 2) for r in rates]


def sound(**changes):
    """Two optimizers about which there is nothing to warn."""
    return {
        "adamw": OptimizerInfo(2.0 + NOISE, bowl()),
        "muon": OptimizerInfo(1.8 + NOISE[::-1], bowl(floor=1.8)),
        **changes,
    }


def _curve(outcome):
    if isinstance(outcome, str):
        return outcome, [4.0, 3.0] if outcome == "unfinished" else []
    if np.ndim(outcome):
        return "finished" if np.isfinite(outcome[-1]) else "diverged", list(outcome)
    if np.isnan(outcome):
        return "diverged", [4.0, 3.5, 5.0, np.nan]
    return "finished", [*(outcome + 2 * np.linspace(1, 0, 11) ** 4)]


def _runs_of(optimizer):
    ranked = [trial for trial in optimizer.trials if isinstance(trial[1], float) and trial[1] > 0]
    winner = min(ranked, key=lambda trial: trial[1]) if ranked else ({"learning_rate": 0.01}, 0)
    chosen = {"trial": optimizer.trials.index(winner)} if ranked else {}
    for trial, (settings, outcome) in enumerate(optimizer.trials):
        yield {"phase": "tune", "trial": trial, "seed": 999, "repeat": 0}, settings, outcome
    for index, outcome in enumerate(optimizer.finals):
        seed = optimizer.seeds[index] if optimizer.seeds else index
        keys = {"phase": "final", "seed": seed, "repeat": index % optimizer.repeats, **chosen}
        yield keys, winner[0], outcome


def study(optimizers, folder=None, name="demo", budgets=None, **entry):
    """A study of one workload, or of one for each `budgets` entry of name: (steps, optimizers)."""
    runs, metrics, workloads = [], [], {}
    for workload, (steps, members) in (budgets or {name: (100, optimizers)}).items():
        for label, optimizer in members.items():
            for keys, settings, outcome in _runs_of(optimizer):
                status, losses = _curve(outcome)
                text = json.dumps({**settings, "weight_decay": 0.1})
                identity = f"{steps}/{optimizer.id or label}/{text}/{keys['seed']}"
                keys |= {"run_id": identity, "workload": workload, "optimizer": label}
                every = steps // (len(losses) - 1 if status == "finished" else 10)
                costs = {
                    "step_seconds": 0.01,
                    "device": "cpu",
                    "state_bytes": 8000,
                    **optimizer.run,
                }
                done = every * max(len(losses) - 1, 0)
                runs.append(
                    {**keys, **costs, "status": status, "hyperparameters": text}
                    | {"steps": done, "planned_steps": steps}
                )
                for index, loss in enumerate(losses):
                    step = index * every
                    clock = {"step": step, "examples": 16 * step}
                    clock["train_seconds"] = step * costs["step_seconds"]
                    logged = {"grad_norm": loss / 2, "learning_rate": 0.01 / (1 + index)}
                    logged = logged | optimizer.logged if index else {}
                    if keys["phase"] == "final" and step == steps:
                        logged["test_loss"] = loss + 0.5
                    metrics.append({**keys, **clock, **logged, "val_loss": loss})
        workloads[workload] = {
            "id": f"same-{steps}",
            "family": "same",
            "metric": "val_loss",
            "goal": "min",
            "target": None,
            "baseline": next(iter(members)),
            "selection_metric": "val_loss",
            "selection_goal": "min",
            "steps": steps,
            "steps_per_epoch": 10,
            "batch_size": 16,
            "settings": {"model": {"type": "gpt", "width": 64}, "loss": {"type": "cross_entropy"}},
            "optimizers": {
                label: {
                    "id": optimizer.id or label,
                    "type": "adamw",
                    "space": optimizer.space if optimizer.trials else {},
                    "trials": len(optimizer.trials),
                    "repeats": optimizer.repeats,
                    "exceptions": optimizer.exceptions,
                    **optimizer.described,
                }
                for label, optimizer in members.items()
            },
            **entry,
        }
    described = {"name": name, "complete": True, "timing": "Timed alone.", "workloads": workloads}
    described = StudyDescription(format_version=1, **described)
    run_table = pd.DataFrame(runs).reindex(columns=list(RUN_COLUMNS)).astype(RUN_COLUMNS)
    curves = pd.DataFrame(metrics).drop(columns="repeat", errors="ignore")
    curves = curves.reindex(columns=list(dict.fromkeys([*METRIC_COLUMNS, *curves])))
    tables = run_table, curves.astype(METRIC_COLUMNS)
    return (
        write_results(folder, described, *tables) if folder else Results(*tables, described.dump())
    )


def answer(*sources, **options):
    """The first workload of a comparison's JSON, with its rows by optimizer."""
    workload = compare(*sources, **options).to_dict()["workloads"][0]
    return workload | {"rows": {row["optimizer"]: row for row in workload["rows"]}}


def optbench(*arguments):
    """Run the command, and return its exit status, stdout and stderr."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code, out.getvalue(), err.getvalue()
    return 0, out.getvalue(), err.getvalue()
