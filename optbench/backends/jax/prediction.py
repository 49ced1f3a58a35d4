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
from optbench.recipe.resolved import Recipe, Workload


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
    if not isinstance(recipe, Recipe):
        recipe = load_recipe(recipe)
    chosen = _workload(recipe, workload)
    plugins.forget()
    backend = JaxBackend()
    task = backend.compiler.task(backend.task(chosen))
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, task.shapes):
        raise InputError("these weights are not this model's", "pass the recipe that trained them")
    variables = {"params": params}
    if task.has_stats:
        if batch_stats is None:
            hint = 'pass `batch_stats=load_params(..., collection="batch_stats")`'
            raise InputError("the model has batch statistics", hint)
        variables["batch_stats"] = batch_stats
    example, _ = task.dataset.train.take(np.zeros(1, np.int64))
    return np.asarray(jax.jit(task.predict)(variables, _batch(inputs, example)))


def _workload(recipe: Recipe, name: str | None) -> Workload:
    """The workload of this name, or the recipe's only one."""
    names = list(recipe.workloads)
    if name is None:
        if len(names) > 1:
            hint = f"pass `workload=`, one of {', '.join(names)}"
            raise InputError("the recipe has several workloads", hint)
        name = names[0]
    if name not in names:
        raise InputError(f"the recipe has no workload `{name}`", suggest(name, names))
    return recipe.workloads[name]


def _batch(inputs: Any, example: Any) -> Any:
    """The inputs as one array or as a dictionary of them, whichever the data's `example` is."""
    if not isinstance(example, dict):
        return _like("inputs", inputs, example)
    if not isinstance(inputs, Mapping) or inputs.keys() != example.keys():
        raise InputError("the inputs are not the data's", f"pass a dictionary of {list(example)}")
    return {key: _like(f"inputs `{key}`", inputs[key], example[key]) for key in example}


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
