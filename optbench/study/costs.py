"""One workload's step costs, measured in one sitting."""

import math
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING

from optbench.store.records import StepCost
from optbench.training.spec import RunSpec

if TYPE_CHECKING:
    from optbench.execution.executor import Executor


def measure_costs(
    subjects: Mapping[str, RunSpec], executor: "Executor", runs: int
) -> dict[str, StepCost]:
    """By cost id. The bridge slows a PyTorch class, so PyTorch's AdamW is timed beside it."""
    from optbench.training.timing import adamw_like

    specs = list(subjects.values())
    bridges = [executor.compiler.chains(spec).bridge for spec in specs]
    pairs = zip(specs, bridges, strict=True)
    yardsticks = {bridge.fused: adamw_like(x, executor.compiler) for x, bridge in pairs if bridge}
    seconds, hardware = executor.time([*specs, *yardsticks.values()], runs)
    adamw = dict(zip(yardsticks, seconds[len(specs) :], strict=True))
    examples, tokens = specs[0].task.train.batch_size, specs[0].task.tokens_per_example
    untimed, costs = StepCost(timed_on=hardware, sitting=uuid.uuid4().hex), {}
    for cost_id, bridge, cost in zip(subjects, bridges, seconds, strict=False):
        rates = {
            "step_seconds": cost,
            "examples_per_second": examples / cost,
            "tokens_per_second": tokens and tokens * examples / cost,
            "bridge_step_seconds": adamw[bridge.fused] if bridge else None,
        }
        costs[cost_id] = untimed.model_copy(update=rates if math.isfinite(cost) else {})
    return costs
