"""One workload's step costs, measured together so that they can be compared."""

import math
import uuid
from collections.abc import Mapping

from optbench.store.records import StepCost
from optbench.store.spec import RunSpec
from optbench.study.dispatch import Dispatcher


def measure_costs(
    subjects: Mapping[str, RunSpec], dispatcher: Dispatcher, phase_size: int
) -> dict[str, StepCost]:
    """The cost of each subject's step, by cost id."""
    timing = dispatcher.time(list(subjects.values()), phase_size)
    untimed = StepCost(timed_on=timing.hardware, timing_id=uuid.uuid4().hex)
    costs = {}
    for place, (cost_id, spec) in enumerate(subjects.items()):
        measured = {}
        if math.isfinite(timing.seconds[place]):
            measured = _rates(spec, timing.seconds[place])
            measured["bridge_step_seconds"] = timing.yardsticks.get(place)
            if timing.error:
                measured["timing_error"] = timing.error
        costs[cost_id] = untimed.model_copy(update=measured)
    return costs


def measure_or_scale(
    subjects: Mapping[str, RunSpec],
    shipped: Mapping[str, StepCost | None],
    baseline: str | None,
    dispatcher: Dispatcher,
    phase_size: int,
) -> dict[str, StepCost]:
    """The same, but a shipped cost keeps its ratio to the one with the id `baseline`.

    That spares compiling every baseline. A CPU's ratios say nothing of an accelerator's.
    """
    on_cpu = not dispatcher.resources(phase_size).on_accelerators
    shipped_seconds = {}
    for cost_id, cost in shipped.items():
        if not cost or not cost.step_seconds or cost.bridge_step_seconds:
            continue
        if ("CPU" in cost.timed_on) == on_cpu:
            shipped_seconds[cost_id] = cost.step_seconds
    if baseline is None or baseline not in shipped_seconds:
        return measure_costs(subjects, dispatcher, phase_size)
    baseline_there = shipped_seconds.pop(baseline)
    to_time = {key: spec for key, spec in subjects.items() if key not in shipped_seconds}
    costs = measure_costs(to_time, dispatcher, phase_size)
    baseline_here = costs[baseline].step_seconds
    for cost_id, seconds in shipped_seconds.items():
        ratio = seconds / baseline_there
        scaled = {}
        if baseline_here:
            scaled = _rates(subjects[cost_id], ratio * baseline_here)
            scaled["shipped_cost_ratio"] = ratio
        costs[cost_id] = costs[baseline].model_copy(update=scaled)
    return costs


def _rates(spec: RunSpec, seconds: float) -> dict[str, float | None]:
    """The fields of a `StepCost` that follow from its seconds."""
    examples = spec.task.train.batch_size
    tokens = spec.task.tokens_per_example
    return {
        "step_seconds": seconds,
        "examples_per_second": examples / seconds,
        "tokens_per_second": tokens and tokens * examples / seconds,
    }
