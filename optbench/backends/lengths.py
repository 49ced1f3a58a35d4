"""A run's length in steps, from whichever unit the recipe gives."""

import math
from collections.abc import Callable

from optbench.common.errors import InputError
from optbench.recipe.resolved import Workload
from optbench.store.ids import content_id
from optbench.store.spec import TaskSpec

# What a run with `seconds` is checked and timed at, before its own length is known. It is
# long, so that any warm-up fits.
_UNTIMED_STEPS = 10**6


def steps_of(workload: Workload, task: TaskSpec, count_parameters: Callable[[], int]) -> float:
    """The recipe's length in steps. The model's size is asked for only if that depends on it."""
    train = workload.train
    if train.epochs:
        return round(train.epochs * task.steps_per_epoch)
    if train.examples:
        return math.ceil(train.examples / train.batch_size)
    if train.steps:
        return train.steps
    if train.seconds:
        return _UNTIMED_STEPS
    if not task.tokens_per_example:
        key = "tokens" if train.tokens else "tokens_per_parameter"
        message = f"`train.{key}` needs text, and this data has no tokens"
        hint = "give the length in `steps`, `epochs` or `examples`"
        raise InputError(message, hint, workload.source.where("train", key))
    tokens = train.tokens or round((train.tokens_per_parameter or 0) * count_parameters())
    return math.ceil(tokens / (train.batch_size * task.tokens_per_example))


def lasting(workload: Workload, task: TaskSpec, steps: float) -> TaskSpec:
    """The task with so many whole steps, at least one, and with the id that follows from them."""
    if steps >= 2**31:
        where = workload.source.where("train")
        raise InputError(f"{int(steps):,} steps are too many", "shorten the run", where)
    whole_steps = max(int(steps), 1)
    task_id = content_id(task.family, whole_steps, task.train.eval_interval(whole_steps))
    return task.model_copy(update={"id": task_id, "steps": whole_steps})
