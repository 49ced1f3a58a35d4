"""`optbench compare` on logs, through the real command."""

import json
from pathlib import Path

from analysis.studies import optbench

CASES = Path(__file__).parent / "cases"


def compared(*arguments):
    """The JSON's workloads with their rows by label, and what the command said beside it."""
    status, out, err = optbench("compare", *arguments, "--format", "json")
    assert status == 0, err
    workloads = json.loads(out)["workloads"]
    for workload in workloads:
        workload["rows"] = {row["optimizer"]: row for row in workload["rows"]}
        workload["codes"] = [warning["code"] for warning in workload["warnings"]]
        workload["said"] = " ".join(err.split())
    return workloads


def only(*arguments):
    (workload,) = compared(*arguments)
    return workload


def refusal(*arguments):
    status, _, err = optbench("compare", *arguments)
    assert status == 2, err
    return " ".join(err.split())


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def curve(final, steps=(1, 2, 3)):
    """A trainer's CSV whose loss falls by 1 a step to `final`."""
    return "step,val_loss\n" + "".join(f"{x},{final + steps[-1] - x}\n" for x in steps)


def means(workload):
    return {label: row["mean"] and round(row["mean"], 6) for label, row in workload["rows"].items()}
