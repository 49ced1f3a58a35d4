"""A dry run's findings, as tables."""

import json
import re
from typing import Any

from rich.console import Console

from optbench.report.tables import printable, render
from optbench.report.terminal import print_table

_RUNS = ["optimizer", "tuning runs", "final runs", "stored", "searched"]


def _runs(optimizer: dict[str, Any]) -> list[str]:
    counts = (str(optimizer[key]) for key in ("tuning_runs", "final_runs", "stored_runs"))
    return [optimizer["optimizer"], *counts, ", ".join(optimizer["searched"])]


def export(preview: dict[str, Any], format: str) -> str:
    """All of it as `json`, or the table of runs in another format."""
    if format == "json":
        return json.dumps(preview, indent=2) + "\n"
    rows = [[w["name"], *_runs(o)] for w in preview["workloads"] for o in w["optimizers"]]
    return render(["workload", *_RUNS], rows, format)


def _number(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.3g}"


def _treatments(optimizer: dict[str, Any]) -> list[list[str]]:
    """The tensors that are treated alike, as one row each."""
    keys = ("rule", "weight_decay", "l2", "learning_rate_scale")
    groups: dict[tuple[Any, ...], list[str]] = {}
    for tensor in optimizer["tensors"]:
        groups.setdefault(tuple(tensor[key] for key in keys), []).append(tensor["role"])
    return [
        [
            optimizer["optimizer"] if index == 0 else "",
            ", ".join(f"{roles.count(role)} {role}" for role in sorted(set(roles))),
            rule or "",
            *map(_number, coefficients),
        ]
        for index, ((rule, *coefficients), roles) in enumerate(groups.items())
    ]


def print_preview(console: Console, preview: dict[str, Any]) -> None:
    for workload in preview["workloads"]:
        optimizers = workload["optimizers"]
        if not optimizers:
            continue
        console.print(
            f"{printable(workload['name'])}: {workload['parameters']:,} parameters, "
            f"{workload['steps']:,} steps of {workload['batch_size']:,} examples "
            f"from {workload['train_examples']:,}",
            style="bold",
        )
        print_table(console, _RUNS, list(map(_runs, optimizers)))
        if preview["method"] == "adaptive":
            console.print("The tuning is adaptive, and may stop before it has made so many runs.")
        console.print()
        rows = [row for optimizer in optimizers for row in _treatments(optimizer)]
        print_table(console, ["optimizer", "tensors", "rule", "weight_decay", "l2", "rate ×"], rows)
        console.print()
        # Layers that differ only in their number take one line.
        alike: dict[tuple[str, ...], list[str]] = {}
        for tensor in optimizers[0]["tensors"]:
            pattern = re.sub(r"_\d+/", "_*/", tensor["path"], count=1)
            shape = " × ".join(map(str, tensor["shape"]))
            alike.setdefault((pattern, tensor["role"], shape), []).append(tensor["path"])
        rows = [[p[0] if len(p) == 1 else key[0], *key[1:]] for key, p in alike.items()]
        print_table(console, ["path", "role", "shape"], rows)
        console.print()
