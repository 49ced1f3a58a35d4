"""A dry run's findings, as tables."""

import json
import re
from typing import Any

from rich.console import Console

from optbench.common.phrases import count, listing, magnitude
from optbench.report.tables import printable, render
from optbench.report.terminal import print_table

_RUNS = ["optimizer", "tuning runs", "final runs", "stored", "searched"]
_MOST_IN_FULL = 3  # workloads
_BRIEF = 300  # seconds of training, beside which the rest of a command is worth a mention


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
    if isinstance(value, str):
        return value
    return f"{value:.3g}"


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
    workloads = [workload for workload in preview["workloads"] if workload["optimizers"]]
    if len(workloads) > _MOST_IN_FULL:
        header = ["workload", "parameters", "optimizer", "steps", "runs", "stored"]
        print_table(console, header, [row for workload in workloads for row in _brief(workload)])
        console.print("\nThe last workload follows in full. `--format json` has all of them.\n")
        workloads = workloads[-1:]
    for workload in workloads:
        _print_workload(console, workload)
    console.print(total(preview))


def _brief(workload: dict[str, Any]) -> list[list[str]]:
    return [
        [
            *(["", ""] if index else [workload["name"], magnitude(workload["parameters"])]),
            own["optimizer"],
            *(f"{n:,}" for n in (own["steps"], own["tuning_runs"] + own["final_runs"])),
            str(own["stored_runs"]),
        ]
        for index, own in enumerate(workload["optimizers"])
    ]


def _print_workload(console: Console, workload: dict[str, Any]) -> None:
    optimizers, seconds = workload["optimizers"], workload["seconds"]
    if seconds:
        length = f"{seconds:g} s in batches"
    else:
        length = f"{workload['steps']:,} steps"
    console.print(
        f"{printable(workload['name'])}: {workload['parameters']:,} parameters, "
        f"{length} of {workload['batch_size']:,} examples from {workload['train_examples']:,}",
        style="bold",
    )
    print_table(console, _RUNS, list(map(_runs, optimizers)))
    if seconds:
        steps = listing([f"{own['optimizer']} {own['steps']:,}" for own in optimizers])
        console.print(printable(f"The steps that fit: {steps}."))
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


def total(preview: dict[str, Any]) -> str:
    """The number of runs, and the time that those which are missing would take."""
    runs, left, seconds = (preview[key] for key in ("runs", "runs_left", "estimated_seconds"))
    capped = preview["method"] == "adaptive" and left > 0
    text = f"In all: {'up to ' * capped}{count(runs, 'run')}"
    text += f", of which {runs - left:,} are stored" * (left < runs)
    if seconds:
        text += f". Training would take {'up to ' * capped}about {_duration(seconds)} here"
        text += ", not counting start-up, timing and figures" * (seconds < _BRIEF)
    return f"{text}." + " The tuning is adaptive, and may stop much sooner." * capped


def _duration(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), ("second", 1))
    return count(max(round(float(f"{seconds / size:.2g}")), 1), unit)
