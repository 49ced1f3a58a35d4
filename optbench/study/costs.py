"""One workload's step costs, measured in one sitting."""

import math
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING

from optbench.store.records import StepCost
from optbench.store.spec import RunSpec

if TYPE_CHECKING:
    from optbench.launchers.executor import Executor


def measure_costs(
    subjects: Mapping[str, RunSpec], executor: "Executor", runs: int
) -> dict[str, StepCost]:
    """By cost id. The bridge slows a PyTorch class, so PyTorch's AdamW is timed beside it."""
    from optbench.backends.jax.training.timing import adamw_like

    specs = list(subjects.values())
    bridges = [executor.compiler.chains(spec).bridge for spec in specs]
    pairs = zip(specs, bridges, strict=True)
    yardsticks = {bridge.fused: adamw_like(x, executor.compiler) for x, bridge in pairs if bridge}
    seconds, hardware, error = executor.time([*specs, *yardsticks.values()], runs)
    adamw = dict(zip(yardsticks, seconds[len(specs) :], strict=True))
    untimed, costs = StepCost(timed_on=hardware, timing_id=uuid.uuid4().hex), {}
    doubt = {}
    if error:
        doubt = {"timing_error": error}
    for (cost_id, spec), bridge, cost in zip(subjects.items(), bridges, seconds, strict=False):
        own = _rates(spec, cost) | {"bridge_step_seconds": adamw[bridge.fused] if bridge else None}
        costs[cost_id] = untimed.model_copy(update=own | doubt if math.isfinite(cost) else {})
    return costs


def measure_or_scale(
    subjects: Mapping[str, RunSpec],
    shipped: Mapping[str, StepCost | None],
    baseline: str | None,
    executor: "Executor",
    runs: int,
) -> dict[str, StepCost]:
    """The same, but a shipped cost keeps its ratio to the one with the id `baseline`.

    That spares compiling every baseline. A CPU's ratios say nothing of an accelerator's.
    """
    there = {
        key: cost.step_seconds
        for key, cost in shipped.items()
        if cost and cost.step_seconds and ("CPU" in cost.timed_on) != executor.on_accelerators
        if not cost.bridge_step_seconds
    }
    if baseline is None or baseline not in there:
        return measure_costs(subjects, executor, runs)
    ratios = {key: cost / there[baseline] for key, cost in there.items() if key != baseline}
    costs = measure_costs({k: x for k, x in subjects.items() if k not in ratios}, executor, runs)
    for key, ratio in ratios.items():
        seconds = costs[baseline].step_seconds
        own = {}
        if seconds:
            own = _rates(subjects[key], ratio * seconds) | {"shipped_cost_ratio": ratio}
        costs[key] = costs[baseline].model_copy(update=own)
    return costs


def _rates(spec: RunSpec, seconds: float) -> dict[str, float | None]:
    examples, tokens = spec.task.train.batch_size, spec.task.tokens_per_example
    return {
        "step_seconds": seconds,
        "examples_per_second": examples / seconds,
        "tokens_per_second": tokens and tokens * examples / seconds,
    }
