"""How long a study's missing runs would take here, from a few timed steps."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.devices.hardware import cpu_cores
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.start import start_stack
from optbench.backends.jax.training.task import Task
from optbench.backends.running import trying
from optbench.store.spec import RunSpec
from optbench.study.plan import Key, Plan

_MOST_OPERATIONS = 1e10  # in a step that is worth waiting for, or 100 times that on an accelerator
_BACKWARD = 3  # a step costs about so many forward passes
_CYCLE, _SECONDS = 10, 0.2
_MATRIX = 1024


class _Cost(NamedTuple):
    operations: float
    step: float
    compiling: float


def seconds_left(plan: Plan, compiler: Compiler, runs: Mapping[Key, int]) -> float:
    """Of like workloads, the smallest and the largest are timed, and the others interpolated."""
    tasks = {name: compiler.task(plan.task((name, x))) for (name, x), n in runs.items() if n}
    operations = {name: _operations(task) for name, task in tasks.items()}
    alike = defaultdict(list)
    for name, label in sorted((key for key in runs if runs[key]), key=lambda k: operations[k[0]]):
        alike[label, tasks[name].spec.model.type, tasks[name].spec.data.type].append(name)
    limit, total = _MOST_OPERATIONS * (1 if _on_cpu() else 100), 0.0
    for (label, *_), names in alike.items():
        small = [name for name in names if operations[name] <= limit]
        ends = {
            operations[name]: plan.backend.first_accepted(plan.examples((name, label)))
            for name in small[:1] + small[-1:]
        }
        costs = [_timed(spec, compiler, size) for size, spec in ends.items()]
        for name in names:
            steps = _steps_with_evaluations(tasks[name], plan.task((name, label)).steps)
            total += runs[name, label] * steps * _step_cost(costs, operations[name])
            total += max((cost.compiling for cost in costs), default=0)
    return total


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _clock() -> float:
    """Seconds of the whole machine, since the runs will share it."""
    if _on_cpu():
        return time.process_time() / cpu_cores()
    return time.perf_counter() / jax.local_device_count()


def _operations(task: Task) -> float:
    inputs, _ = task.dataset.train.take(np.zeros(1, np.int64))
    counted = jax.jit(task.predict).lower(task.variables, inputs).cost_analysis() or {}
    # The count has a loop's body only once.
    least = 2 * task.parameters * task.predictions_per_example
    return float(_BACKWARD * task.train.batch_size * max(counted.get("flops", 0), least))


def _steps_with_evaluations(task: Task, steps: int) -> float:
    examples = min(task.train.eval_examples or len(task.dataset.val), len(task.dataset.val))
    evaluations = 1 + steps / task.train.eval_interval(steps)
    return steps + evaluations * examples / task.train.batch_size / _BACKWARD


def _each(work: Callable[[int], object]) -> float:
    """The seconds of one call, over enough of them for the clock."""
    began, wall, calls = _clock(), time.perf_counter(), 0
    while time.perf_counter() - wall < _SECONDS:
        work(calls := calls + 1)
    return (_clock() - began) / calls


def _timed(spec: RunSpec, compiler: Compiler, operations: float) -> _Cost:
    began, placement = _clock(), Placement(jax.local_devices()[:1])
    with trying(spec):
        stack = start_stack([spec], compiler.step(spec, placement)).advance_to(1)
        compiling = _clock() - began
        cycle = _each(lambda n: stack.advance_to(1 + n * _CYCLE))
    return _Cost(operations, cycle / _CYCLE, compiling)


def _step_cost(timed: list[_Cost], operations: float) -> float:
    if timed and operations <= timed[-1].operations:
        return float(np.interp(operations, [x.operations for x in timed], [x.step for x in timed]))
    # What is too large to time is mostly matrix products.
    if timed:
        last = timed[-1]
    else:
        last = _Cost(0, 0, 0)
    return last.step + (operations - last.operations) * _product_seconds() / (2 * _MATRIX**3)


@cache
def _product_seconds() -> float:
    matrix = jnp.ones((_MATRIX, _MATRIX))
    (matrix @ matrix).block_until_ready()
    return _each(lambda _: (matrix @ matrix).block_until_ready())
