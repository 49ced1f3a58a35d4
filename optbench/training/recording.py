"""What is written down about a run: a row per evaluation, its costs, and what it was made with."""

import contextlib
import math
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import flax
import jax
import optax

import optbench
from optbench.devices import numerics
from optbench.devices.hardware import device_name
from optbench.metrics import finite
from optbench.store.records import Evaluation, Record, Status, Version
from optbench.store.tables import METRIC_COLUMNS
from optbench.training.run import Run


def running_mean(run: Run, total: Any) -> float | None:
    """One of the tally's sums, over the updates since the last evaluation."""
    applied = int(run.tally.applied)
    return finite(float(total) / applied) if applied and not run.tally.diverged else None


def evaluate(run: Run) -> Evaluation:
    """The row for the run as it stands. A run has diverged if its `val_loss` is None."""
    spec, tally, evaluator = run.spec, run.tally, run.compiled.shared.evaluator
    row: Evaluation = {
        "step": run.step,
        "examples": run.step * spec.task.train.batch_size,
        "wall_seconds": run.seconds,
        "learning_rate": finite(tally.learning_rate) if run.step else None,
        "grad_norm": running_mean(run, tally.grad_norm_sum),
        "train_loss": running_mean(run, tally.loss_sum),
        "val_loss": None,
    }
    if not tally.diverged:
        weights, diagnostics = run.readout()
        scores = evaluator.validate(weights)
        if run.step == spec.task.steps and spec.phase == "final":
            scores |= evaluator.test(weights)
        if math.isfinite(scores["val_loss"]):
            # A diagnostic may not take the place of a measurement.
            taken = {*METRIC_COLUMNS, *scores}
            own = {f"optimizer_{k}" if k in taken else k: v for k, v in diagnostics.items()}
            reported = {**scores, **(own if run.step else {})}
            row |= {name: finite(value) for name, value in reported.items()}
    return row


@cache
def _commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5)
        return done.stdout.strip() or None
    return None


def inputs_of(run: Run) -> dict[str, str]:
    return run.compiled.chains.inputs.now() | numerics.described()


def record_of(run: Run, status: Status, rows: list[Evaluation], earlier: Record | None) -> Record:
    """`earlier` is a resumed run's record, whose hardware and libraries had a part in it too."""
    chains, placement = run.compiled.chains, run.placement
    count = chains.sample.optimizer.gradient_evaluations
    # Passes that an optimizer makes without declaring them cannot be counted.
    evaluations = None if chains.calls else run.step
    exceptions = list(chains.sample.exceptions)
    if "device_mean" in chains.calls:
        devices = placement.replicas if placement.axis else 1
        exceptions.append(f"depends on the number of devices in a run, here {devices}")
    hardware, versions = (earlier.device, earlier.versions) if earlier else ([], [])
    libraries = [Version(x.__name__, x.__version__) for x in (optbench, jax, optax, flax)]
    libraries += map(Version._make, chains.inputs.versions.items())
    # A resumed run keeps the variables that it began with, so that a change is still named.
    variables = chains.inputs.variables | (earlier.variables if earlier else {})
    job = run.spec.model_dump(include={"run_id", "task", "optimizer", "identity", "seed"})
    return Record(
        status=status,
        steps=run.step,
        wall_seconds=run.seconds,
        gradient_evaluations=float(count(run.step)) if count else evaluations,
        skipped_steps=int(run.tally.skipped),
        parameters=chains.task.parameters,
        state_bytes=run.state_bytes,
        peak_memory_bytes=run.compiled.steps.peak_bytes,
        exceptions=exceptions,
        averaging_factors=chains.averaging_factors,
        shares=chains.parts.shares,
        inputs=inputs_of(run),
        variables=variables,
        device=list(dict.fromkeys([*hardware, device_name(placement.devices[0])])),
        devices=len(placement.devices),
        placement=placement.name,
        versions=list(dict.fromkeys([*versions, *libraries])),
        commit=_commit(Path.cwd()),
        job=job | {"final": run.spec.phase == "final"},
        metrics=rows,
    )
