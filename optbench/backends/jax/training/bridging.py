"""Whether a PyTorch class can train a task, which is settled before any run begins."""

from typing import Any

from optbench.backends.jax.optim.pytorch.bridge import Bridge
from optbench.backends.jax.training.task import Task
from optbench.recipe.arguments import SettingError
from optbench.recipe.schema import OptimizerSettings


def bridge_on(task: Task, function: Any, settings: OptimizerSettings) -> Bridge:
    """The bridge from a PyTorch class's function to this task. One that cannot work is refused."""
    signature = function.torch_class
    hint = "set `train.precision` to bfloat16 or float32"
    if task.train.precision == "pure_float16":
        message = "`pure_float16` halves an optimizer's state, and a PyTorch class keeps its own"
        raise SettingError(message, hint, "type")
    if signature.samples_labels:
        task.check_sampling("its `update_hessian`")
    examples = len(task.dataset.train)
    bridge = Bridge(signature, settings, task.shapes, task.roles, task.spec.steps, examples)
    if task.train.scaling and bridge.makes_passes:
        message = "it makes passes of its own, and its step cannot be undone if one overflows"
        raise SettingError(message, f"{hint}, without a loss scale", "type")
    return bridge
