"""`predict`: a recipe's model at stored weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from optbench.backends.jax.backend import JaxBackend
from optbench.common.errors import InputError, suggest
from optbench.recipe import plugins
from optbench.recipe.load import load_recipe
from optbench.recipe.resolved import Recipe


def predict(
    recipe: Recipe | str | Path,
    params: dict[str, Any],
    inputs: ArrayLike | Mapping[str, ArrayLike],
    *,
    batch_stats: dict[str, Any] | None = None,
    workload: str | None = None,
) -> np.ndarray:
    """The model's outputs in evaluation mode, for one batch of inputs as the data holds them.

    It takes the recipe, not the results, because it runs the plug-ins' code.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    names = list(recipe.workloads)
    if workload is None and len(names) > 1:
        hint = f"pass `workload=`, one of {', '.join(names)}"
        raise InputError("the recipe has several workloads", hint)
    if workload is not None and workload not in names:
        raise InputError(f"the recipe has no workload `{workload}`", suggest(workload, names))
    plugins.forget()
    backend = JaxBackend()
    task = backend.compiler.task(backend.task(recipe.workloads[workload or names[0]]))
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, task.shapes):
        raise InputError("these weights are not this model's", "pass the recipe that trained them")
    if task.has_stats and batch_stats is None:
        hint = 'pass `batch_stats=load_params(..., collection="batch_stats")`'
        raise InputError("the model has batch statistics", hint)
    example, _ = task.dataset.train.take(np.zeros(1, np.int64))
    if not isinstance(example, dict):
        batch: Any = _like("inputs", inputs, example)
    elif isinstance(inputs, Mapping) and inputs.keys() == example.keys():
        batch = {key: _like(f"inputs `{key}`", inputs[key], x) for key, x in example.items()}
    else:
        raise InputError("the inputs are not the data's", f"pass a dictionary of {list(example)}")
    variables = {"params": params, **({"batch_stats": batch_stats} if task.has_stats else {})}
    return np.asarray(jax.jit(task.predict)(variables, batch))


def _like(name: str, inputs: Any, example: np.ndarray) -> np.ndarray:
    batch = np.asarray(inputs)
    # Pixels already scaled to floats would be standardised twice, and nothing would show it.
    whole = np.issubdtype(example.dtype, np.integer)
    if batch.shape[1:] != example.shape[1:] or whole != np.issubdtype(batch.dtype, np.integer):
        raise InputError(
            f"the {name} are {batch.dtype}{list(batch.shape)}",
            f"pass a batch of examples, each {example.dtype}{list(example.shape[1:])}",
        )
    return batch
