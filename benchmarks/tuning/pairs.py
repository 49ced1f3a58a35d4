"""How often two searches of one optimizer are told apart, and how often a true gap is found."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import optbench
from benchmarks.measure import Figure
from benchmarks.tuning.rescaled import rescaled
from benchmarks.tuning.workloads import write_recipe
from optbench.store.results import Results

# Each study has its own tuning seed and final seeds. Its five copies make ten pairs.
STUDIES, COPIES, SEEDS = 8, 5, 5
GAP = 3  # seed deviations
_FIXED_SCHEDULE = {"eval_every": "100%", "schedule": {"type": "cosine", "warmup": "10%"}}
_RATE_ALONE = {"learning_rate": "auto"}

Copy = Callable[[np.random.RandomState], dict[str, Any]]


def _rescaled(kind: str, **settings: Any) -> Copy:
    return lambda random: rescaled(kind, 10 ** random.uniform(-3, 3)) | settings


def _shifted(kind: str, **middles: float) -> Copy:
    """Two decades around each middle, moved by up to 0.2 decades either way."""

    def copy(random: np.random.RandomState) -> dict[str, Any]:
        shifted = {key: x * 10 ** random.uniform(-0.2, 0.2) for key, x in middles.items()}
        ranges = {key: {"log_uniform": [x / 10, x * 10]} for key, x in shifted.items()}
        return {"type": kind, **ranges}

    return copy


CASES: dict[str, dict[str, tuple[str, Copy]]] = {
    "halton": {
        "digits, AdamW's rate": ("digits", _shifted("adamw", learning_rate=0.04)),
        "mnist1d, AdamW's rate and decay": (
            "mnist1d",
            _shifted("adamw", learning_rate=0.02, weight_decay=0.1),
        ),
        "gpt, AdamW's rate": ("gpt", _shifted("adamw", learning_rate=0.012)),
        "gpt, Muon's two rates": (
            "gpt",
            _shifted("muon", learning_rate=0.05, adam_learning_rate=0.03),
        ),
    },
    "adaptive": {
        "digits, AdamW's rate": ("digits", _rescaled("adamw", **_RATE_ALONE)),
        "mnist1d, AdamW's standard search": ("mnist1d", _rescaled("adamw")),
        "mnist1d, Muon's standard search": ("mnist1d", _rescaled("muon")),
        "gpt, AdamW's standard search": ("gpt", _rescaled("adamw")),
    },
}


def _verdicts(results: Results, pair: tuple[str, str], shift: float) -> tuple[str, str]:
    """As if the study held only these two, with the second's losses higher by `shift`."""
    metrics = results.metrics[results.metrics.optimizer.isin(pair)]
    losses = metrics.val_loss + shift * (metrics.optimizer == pair[1])
    ((name, workload),) = results.study["workloads"].items()
    workload = workload | {"optimizers": {label: workload["optimizers"][label] for label in pair}}
    alone = replace(
        results,
        runs=results.runs[results.runs.optimizer.isin(pair)],
        metrics=metrics.assign(val_loss=losses),
        study=results.study | {"workloads": {name: workload}},
    )
    row = optbench.compare(alone, baseline=pair[0]).to_frame().iloc[1]
    return row.verdict, row.verdict_at_settings


def _pairs(folder: Path, workload: str, copy: Copy) -> pd.DataFrame:
    studies = []
    for number in range(STUDIES):
        random = np.random.RandomState(number)
        keys: dict[str, Any] = {
            "optimizers": {f"copy_{index}": copy(random) for index in range(COPIES)},
            "tune": {"seed": 100 + number},
            "seeds": list(range(SEEDS * number, SEEDS * (number + 1))),
        }
        if all("learning_rate" in entry for entry in keys["optimizers"].values()):
            keys["train"] = _FIXED_SCHEDULE
        recipe = write_recipe(folder / f"study_{number}.yaml", workload, **keys)
        studies.append(optbench.run(recipe, results=folder))
    tables = [optbench.compare(results).to_frame() for results in studies]
    deviation = np.sqrt((pd.concat(tables).sd ** 2).mean())
    rows = []
    for number, (results, table) in enumerate(zip(studies, tables, strict=True)):
        for pair in itertools.combinations(table.optimizer, 2):
            verdict, at_settings = _verdicts(results, pair, 0)
            found = _verdicts(results, pair, GAP * deviation)[0] == "worse"
            false = [x != "inconclusive" for x in (verdict, at_settings)]
            rows.append((f"{folder.name}/{number}", *false, found, table.trials.max()))
    return pd.DataFrame(rows, columns=["study", "false", "at_settings", "found", "trials"])


def _share(pairs: pd.DataFrame, column: str) -> str:
    """Pairs of one study share searches, so the error is taken between studies."""
    error = pairs.groupby("study")[column].mean().sem()
    return f"{pairs[column].sum()} of {len(pairs)}, standard error {100 * error:.1f}"


def pairs(folder: Path, method: str) -> Iterator[Figure]:
    tables = []
    for number, (name, (workload, copy)) in enumerate(CASES[method].items()):
        tables.append(table := _pairs(folder / f"{method}_{number}", workload, copy))
        shares = 100 * table[["false", "at_settings", "found"]].mean()
        detail = (
            f"{shares.at_settings:.1f} % at the settings; {shares.found:.1f} % of gaps found; "
            f"at most {table.trials.max()} trials"
        )
        yield Figure(f"{method}, {name}", shares.false, "% false verdicts", detail=detail)
    table = pd.concat(tables)
    detail = f"{_share(table, 'false')}; at the settings {_share(table, 'at_settings')}"
    yield Figure(method, 100 * table.false.mean(), "% false verdicts", floor=5, detail=detail)
    floor = {"adaptive": 20}.get(method)
    missed = 100 * (1 - table.found.mean())
    detail = f"found {_share(table, 'found')}"
    yield Figure(method, missed, "% of gaps missed", floor=floor, detail=detail)
