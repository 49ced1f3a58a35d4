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
    bridged = [spec for spec in specs if executor.compiler.chains(spec).bridge]
    seconds, hardware = executor.time(specs + [adamw_like(x, True) for x in bridged[:1]], runs)
    examples, tokens = specs[0].task.train.batch_size, specs[0].task.tokens_per_example
    untimed, costs = StepCost(timed_on=hardware, sitting=uuid.uuid4().hex), {}
    for (cost_id, spec), cost in zip(subjects.items(), seconds, strict=False):
        rates = {
            "step_seconds": cost,
            "examples_per_second": examples / cost,
            "tokens_per_second": tokens and tokens * examples / cost,
            "bridge_step_seconds": seconds[-1] if spec in bridged else None,
        }
        costs[cost_id] = untimed.model_copy(update=rates if math.isfinite(cost) else {})
    return costs
