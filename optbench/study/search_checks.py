"""Search spaces that do not suit a workload's length."""

from optbench.common.errors import InputError
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.resolved import Workload
from optbench.recipe.schema import OptimizerSettings
from optbench.recipe.spaces import Space
from optbench.store.spec import TaskSpec


def warmup_fits(entry: OptimizerEntry, task: TaskSpec, tuned_on: TaskSpec) -> bool:
    """Whether any warm-up that wins on `tuned_on` is short enough for `task`."""
    warmup = entry.space.get("schedule.warmup")
    if warmup is None or all(isinstance(value, str) or value < 1 for value in warmup.values):
        return True  # a share of the run fits any length
    length = (task.steps, task.train.seconds or 0)
    tuned_length = (tuned_on.steps, tuned_on.train.seconds or 0)
    return length >= tuned_length


def check_equal_step_costs(workload: Workload, label: str, entry: OptimizerEntry) -> None:
    """Under `train.seconds` all of an optimizer's trials get the same steps, so must cost alike."""
    if not workload.train.seconds:
        return
    for name, space in entry.space.items():
        is_runners = name.partition(".")[0] in OptimizerSettings.model_fields
        if not is_runners and not _has_only_real_numbers(space):
            raise InputError(
                f"`{name}` may change the cost of {label}'s step, so it cannot be searched "
                "under `train.seconds`",
                "give each value a label of its own; write a real number as 10.0",
                workload.source.where("optimizers", label, *name.split(".")),
            )


def _has_only_real_numbers(space: Space) -> bool:
    if space.integer:
        return False
    if space.kind.endswith("uniform"):
        return True
    return all(type(value) is float or value == 0 for value in space.values)
