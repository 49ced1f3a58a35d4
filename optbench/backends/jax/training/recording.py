"""What is written down about a run: a row per evaluation, its costs, and what it was made with."""

import contextlib
import math
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import flax
import jax
import optax

from optbench.backends.jax.devices import numerics
from optbench.backends.jax.training.memory import Fit
from optbench.backends.jax.training.stack import Run, Stack
from optbench.backends.jax.training.task import Variables
from optbench.common.credentials import Secrets
from optbench.common.metrics import finite
from optbench.common.version import __version__
from optbench.store.records import Evaluation, Fingerprint, Record, Status, Version
from optbench.store.tables import METRIC_COLUMNS


def running_mean(run: Run, total: Any) -> float | None:
    """One of the tally's sums, over the updates since the last evaluation."""
    applied = int(run.tally.applied)
    if applied and not run.tally.diverged:
        return finite(float(total) / applied)
    return None


def evaluate(stack: Stack, runs: Sequence[Run]) -> tuple[list[Evaluation], Variables]:
    """The rows for these runs as they stand, and the weights that were scored.

    A run has diverged if its `val_loss` is None.
    """
    rows = {run: _progress(run) for run in runs}
    sound = [run for run in runs if not run.tally.diverged]
    if not sound:
        return list(rows.values()), {}
    weights, diagnostics = stack.readout()
    validation = stack.compiled.shared.evaluator.validate(weights)
    for run in sound:
        scores = validation[run.row]
        if not math.isfinite(scores["val_loss"]):
            continue
        if run.step:
            scores = scores | _renamed_if_taken(diagnostics[run.row], scores)
        rows[run] |= {name: finite(value) for name, value in scores.items()}
    return list(rows.values()), weights


def _renamed_if_taken(diagnostics: dict[str, Any], scores: dict[str, float]) -> dict[str, Any]:
    """The diagnostics under names at which none takes the place of a measurement."""
    test_names = [name.replace("val", "test", 1) for name in scores]
    taken = {*METRIC_COLUMNS, *scores, *test_names}
    renamed = {}
    for name, value in diagnostics.items():
        if name in taken:
            name = f"optimizer_{name}"
        renamed[name] = value
    return renamed


def _progress(run: Run) -> Evaluation:
    """A run's row before it is scored."""
    learning_rate = None
    if run.step:
        learning_rate = finite(run.tally.learning_rate)
    return {
        "step": run.step,
        "examples": run.step * run.spec.task.train.batch_size,
        "wall_seconds": run.seconds,
        "learning_rate": learning_rate,
        "grad_norm": running_mean(run, run.tally.grad_norm_sum),
        "train_loss": running_mean(run, run.tally.loss_sum),
        "val_loss": None,
    }


@cache
def _commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5)
        return done.stdout.strip() or None
    return None


def inputs_of(stack: Stack) -> dict[str, str]:
    return stack.compiled.chains.inputs.now() | numerics.described()


def fingerprints_of(stack: Stack) -> dict[str, Fingerprint]:
    """They are taken at the first call, which should come before the first step."""
    return {name: probe.fingerprint() for name, probe in stack.compiled.chains.probes.items()}


def has_changed(stack: Stack, record: Record) -> bool:
    """Whether a checkpoint with this record was trained with other inputs or other code."""
    if record.inputs not in (None, inputs_of(stack)):
        return True
    probes = stack.compiled.chains.probes
    stored = record.fingerprints or {}
    return any(probes[name].compare(stored[name]) == "changed" for name in probes.keys() & stored)


def record_of(
    stack: Stack,
    alone: Fit,
    run: Run,
    status: Status,
    rows: list[Evaluation],
    earlier: Record | None,
    selected_step: int | None,
) -> Record:
    """A run's record. If it was resumed, the hardware and libraries in `earlier` count too."""
    chains = stack.compiled.chains
    placement = stack.placement
    hardware = []
    versions = []
    if earlier:
        hardware = earlier.device
        versions = earlier.versions
    libraries = [Version("optbench", __version__)]
    for library in (jax, optax, flax):
        libraries.append(Version(library.__name__, library.__version__))
    for name, version in chains.inputs.versions.items():
        libraries.append(Version(name, version))
    job = run.spec.model_dump(include={"run_id", "task", "optimizer", "identity", "seed"})
    return Record(
        status=status,
        steps=run.step,
        selected_step=selected_step,
        wall_seconds=run.seconds,
        gradient_evaluations=stack.gradient_evaluations(run),
        skipped_steps=int(run.tally.skipped),
        parameters=chains.task.parameters,
        state_bytes=stack.state_bytes,
        peak_memory_bytes=alone.step_bytes,
        exceptions=stack.exceptions,
        averaging_factors=chains.averaging_factors,
        shares=chains.parts.shares,
        inputs=inputs_of(stack),
        fingerprints=fingerprints_of(stack),
        device=list(dict.fromkeys([*hardware, placement.device_name])),
        devices=len(placement.devices),
        placement=placement.name,
        versions=list(dict.fromkeys([*versions, *libraries])),
        commit=_commit(Path.cwd()),
        job=Secrets(job).hidden(job) | {"final": run.spec.phase == "final"},
        metrics=rows,
    )
