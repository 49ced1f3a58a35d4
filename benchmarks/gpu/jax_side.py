"""optbench's side of a case, given as JSON. It prints its figures as JSON."""

import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax

from optbench import load_recipe
from optbench.backends.control import Control
from optbench.backends.jax.devices.hardware import device_memory
from optbench.backends.jax.devices.placement import Placement, Traits
from optbench.backends.jax.training import loop, memory
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.stack import Stack
from optbench.data.memory import total_memory
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study.plan import Plan

_ROUNDS = 3


def _placement(deterministic: bool = False) -> Placement:
    devices = jax.local_devices()[:1]
    # The tiny mode's CPU is given a memory too, so that it takes a GPU's path.
    return Placement(devices, Traits(device_memory(devices) or total_memory(), deterministic))


def _seconds(compiler: Compiler, spec: RunSpec, placement: Placement, steps: int) -> float:
    """For one step, over rounds of `steps` that include the making of batches."""
    stack = Stack([spec], memory.fit(compiler, spec, placement).compiled)
    (run,), clocks = stack.runs, []
    for done in range(1, _ROUNDS + 2):
        stack.advance_to(done * steps)
        clocks.append(run.seconds)
    assert not run.tally.diverged, f"{spec.label} diverged, so its time means nothing"
    return statistics.median(b - a for a, b in itertools.pairwise(clocks)) / steps


def _steps(plan: Plan, case: dict[str, Any]) -> dict[str, Any]:
    compiler, usual = Compiler(plan.backend.datasets), _placement()
    specs = [next(x for x in plan.runs() if x.label == label) for label in case["labels"]]
    task = compiler.task(specs[0].task)
    recomputed = {x.label: memory.fit(compiler, x, usual).compiled.recompute for x in specs}
    return {
        "seconds": [_seconds(compiler, spec, usual, case["steps"]) for spec in specs],
        "deterministic": _seconds(compiler, specs[0], _placement(True), case["steps"]),
        "rounds": _ROUNDS,
        "parameters": task.parameters,
        "predictions": task.predictions_per_batch,
        "notes": [f"{label} recomputes {where}" for label, where in recomputed.items() if where],
    }


def _stack(plan: Plan, case: dict[str, Any]) -> dict[str, Any]:
    """Whole runs, evaluated and stored. The first pass over them compiles."""
    specs = [spec for spec in plan.runs() if spec.label == "adamw"]

    def passes(jobs: list[list[RunSpec]]) -> list[float]:
        compiler, seconds = Compiler(plan.backend.datasets), []
        for _ in range(2):
            with tempfile.TemporaryDirectory() as folder:
                began, store = time.perf_counter(), StudyFolder(Path(folder))
                for job in jobs:
                    for _, record in loop.train(
                        job, len(job), compiler, _placement(), store, Control()
                    ):
                        assert record.placement == ("stack" if len(job) > 1 else "single"), record
                seconds.append(time.perf_counter() - began)
        return seconds

    assert len(specs) == case["width"]
    cold, warm = zip(passes([[spec] for spec in specs]), passes([specs]), strict=True)
    return {"cold": cold, "warm": warm}


if __name__ == "__main__":
    case = json.loads(sys.argv[1])
    plan = Plan(load_recipe(case["recipe"], case["overrides"]))
    figures = {"steps": _steps, "stack": _stack}[case["kind"]](plan, case)
    print(json.dumps(figures | {"device": _placement().hardware}))
