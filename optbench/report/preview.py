"""A dry run's findings, as tables."""

import json
import re
from typing import Any

from rich.console import Console

from optbench.common.phrases import count, listing, magnitude
from optbench.report.durations import in_largest_unit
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
    rows = []
    for workload in preview["workloads"]:
        rows += [[workload["name"], *_runs(optimizer)] for optimizer in workload["optimizers"]]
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
    rows = []
    for (rule, *coefficients), roles in groups.items():
        tensors = ", ".join(f"{roles.count(role)} {role}" for role in sorted(set(roles)))
        rows.append(["", tensors, rule or "", *map(_number, coefficients)])
    if rows:
        rows[0][0] = optimizer["optimizer"]
    return rows


def print_preview(console: Console, preview: dict[str, Any]) -> None:
    workloads = [workload for workload in preview["workloads"] if workload["optimizers"]]
    if len(workloads) > _MOST_IN_FULL:
        header = ["workload", "parameters", "optimizer", "steps", "runs", "stored"]
        rows = []
        for workload in workloads:
            rows += _brief(workload)
        print_table(console, header, rows)
        console.print("\nThe last workload follows in full. `--format json` has all of them.\n")
        workloads = workloads[-1:]
    for workload in workloads:
        _print_workload(console, workload)
    console.print(total(preview))


def _brief(workload: dict[str, Any]) -> list[list[str]]:
    """A row for each optimizer, of which the first names the workload."""
    rows = []
    for optimizer in workload["optimizers"]:
        runs = optimizer["tuning_runs"] + optimizer["final_runs"]
        counts = [f"{optimizer['steps']:,}", f"{runs:,}", str(optimizer["stored_runs"])]
        rows.append(["", "", optimizer["optimizer"], *counts])
    rows[0][0] = workload["name"]
    if workload.get("parameters") is not None:
        rows[0][1] = magnitude(workload["parameters"])
    return rows


def _print_workload(console: Console, workload: dict[str, Any]) -> None:
    """A workload's size and runs, and its tensors if the backend knows them."""
    optimizers = workload["optimizers"]
    console.print(f"{printable(workload['name'])}: {_size(workload)}", style="bold")
    print_table(console, _RUNS, list(map(_runs, optimizers)))
    if workload["seconds"]:
        steps = listing([f"{own['optimizer']} {own['steps']:,}" for own in optimizers])
        console.print(printable(f"The steps that fit: {steps}."))
    console.print()
    if not optimizers[0].get("tensors"):
        return
    rows = []
    for optimizer in optimizers:
        rows += _treatments(optimizer)
    print_table(console, ["optimizer", "tensors", "rule", "weight_decay", "l2", "rate ×"], rows)
    console.print()
    print_table(console, ["path", "role", "shape"], _layers(optimizers[0]["tensors"]))
    console.print()


def _size(workload: dict[str, Any]) -> str:
    if workload["seconds"]:
        text = f"{workload['seconds']:g} s in batches"
    else:
        text = f"{workload['steps']:,} steps"
    text += f" of {workload['batch_size']:,} examples"
    if workload.get("parameters") is not None:
        text = f"{workload['parameters']:,} parameters, {text}"
    if workload.get("train_examples") is not None:
        text += f" from {workload['train_examples']:,}"
    return text


def _layers(tensors: list[dict[str, Any]]) -> list[list[str]]:
    """A row for each tensor, or one for all that differ only in their layer's number."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for tensor in tensors:
        pattern = re.sub(r"_\d+/", "_*/", tensor["path"], count=1)
        shape = " × ".join(map(str, tensor["shape"]))
        alike.setdefault((pattern, tensor["role"], shape), []).append(tensor["path"])
    rows = []
    for (pattern, role, shape), paths in alike.items():
        if len(paths) == 1:
            rows.append([paths[0], role, shape])
        else:
            rows.append([pattern, role, shape])
    return rows


def total(preview: dict[str, Any]) -> str:
    """The number of runs, and the time that those which are missing would take."""
    runs = preview["runs"]
    left = preview["runs_left"]
    seconds = preview["estimated_seconds"]
    bound = ""
    if preview["method"] == "adaptive" and left > 0:
        bound = "up to "
    text = f"In all: {bound}{count(runs, 'run')}"
    if left < runs:
        text += f", of which {runs - left:,} are stored"
    if seconds:
        number, unit = in_largest_unit(seconds)
        roughly = max(round(float(f"{number:.2g}")), 1)
        text += f". Training would take {bound}about {count(roughly, unit)} here"
        if seconds < _BRIEF:
            text += ", not counting start-up, timing and figures"
    if bound:
        text += ". The tuning is adaptive, and may stop much sooner"
    return f"{text}."
