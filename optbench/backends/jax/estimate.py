"""How long some runs would take on this machine, from a few timed steps."""

import math
import time
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.devices.hardware import cpu_cores
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.preflight import first_accepted
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.task import Task
from optbench.backends.jax.training.timing import Stopwatch
from optbench.backends.jobs import RemainingRuns
from optbench.backends.running import trying
from optbench.common.grouping import grouped
from optbench.store.spec import RunSpec

_MOST_OPERATIONS = 1e10  # in a step that is worth waiting for on a CPU
_ACCELERATION = 100  # of that limit, on an accelerator
_BACKWARD = 3  # a step costs about so many forward passes
_MATRIX = 1024
_PRODUCTS = 5


class _Cost(NamedTuple):
    """A step's size, and the seconds of the whole machine that it takes to run and to compile."""

    operations: float
    step: float
    compiling: float


def seconds_for(remaining: Sequence[RemainingRuns], compiler: Compiler) -> float:
    """Of like workloads, the smallest and the largest are timed, and the others interpolated."""
    specs = {runs.workload: runs.task for runs in remaining}
    tasks = {name: compiler.task(spec) for name, spec in specs.items()}
    operations = {name: _operations(task) for name, task in tasks.items()}
    limit = _MOST_OPERATIONS
    if not _on_cpu():
        limit *= _ACCELERATION
    by_size = sorted(remaining, key=lambda runs: operations[runs.workload])
    total = 0.0
    for alike in grouped(by_size, _kind):
        small = [runs for runs in alike if operations[runs.workload] <= limit]
        ends = {operations[runs.workload]: runs for runs in small[:1] + small[-1:]}
        costs = []
        for size, runs in ends.items():
            costs.append(_timed(first_accepted(compiler, runs.examples), compiler, size))
        for runs in alike:
            steps = _steps_with_evaluations(tasks[runs.workload], runs.task.steps)
            total += runs.number * steps * _step_cost(costs, operations[runs.workload])
            total += max((cost.compiling for cost in costs), default=0)
    return total


def _kind(runs: RemainingRuns) -> tuple[str, str, str]:
    return runs.label, runs.task.model.type, runs.task.data.type


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _machine_clock() -> float:
    """Seconds of the whole machine, since the runs will share it."""
    if _on_cpu():
        return time.process_time() / cpu_cores()
    return time.perf_counter() / jax.local_device_count()


def _operations(task: Task) -> float:
    """About how many floating-point operations a training step has."""
    inputs, _ = task.dataset.train.take(np.zeros(1, np.int64))
    counted = jax.jit(task.predict).lower(task.variables, inputs).cost_analysis() or {}
    # The count has a loop's body only once.
    least = 2 * task.parameters * task.predictions_per_example
    return float(_BACKWARD * task.train.batch_size * max(counted.get("flops", 0), least))


def _steps_with_evaluations(task: Task, steps: int) -> float:
    """A run's steps, with its evaluations counted as the steps that would cost as much."""
    examples = min(task.train.eval_examples or len(task.dataset.val), len(task.dataset.val))
    evaluations = 1 + steps / task.train.eval_interval(steps)
    return steps + evaluations * examples / task.train.batch_size / _BACKWARD


def _timed(spec: RunSpec, compiler: Compiler, operations: float) -> _Cost:
    began = _machine_clock()
    with trying(spec):
        stopwatch = Stopwatch(spec, compiler.step(spec, Placement(jax.local_devices()[:1])))
    stopwatch.read()  # this one compiles
    compiled = _machine_clock()
    wall = time.perf_counter()
    seconds = stopwatch.read()
    share_of_machine = (_machine_clock() - compiled) / (time.perf_counter() - wall)
    if math.isnan(seconds):  # a run that diverges at once takes no time
        seconds = 0
    return _Cost(operations, seconds * share_of_machine, compiled - began)


def _step_cost(timed: list[_Cost], operations: float) -> float:
    """The machine's seconds for a step of that size."""
    if timed and operations <= timed[-1].operations:
        sizes = [cost.operations for cost in timed]
        return float(np.interp(operations, sizes, [cost.step for cost in timed]))
    # What is too large to time is mostly matrix products.
    largest = max(timed, default=_Cost(0, 0, 0))
    return largest.step + (operations - largest.operations) * _seconds_per_operation()


@cache
def _seconds_per_operation() -> float:
    matrix = jnp.ones((_MATRIX, _MATRIX))
    (matrix @ matrix).block_until_ready()
    began = _machine_clock()
    for _ in range(_PRODUCTS):
        (matrix @ matrix).block_until_ready()
    return (_machine_clock() - began) / (_PRODUCTS * 2 * _MATRIX**3)
