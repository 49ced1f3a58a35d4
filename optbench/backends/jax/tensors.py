"""How an optimizer treats each of the model's tensors, for a dry run."""

from typing import Any

import jax

from optbench.backends.jax.optim.groups import Coefficients, coefficients, tensor_paths
from optbench.backends.jax.training.chain_factory import ChainFactory
from optbench.recipe.optimizers import OptimizerEntry


def tensor_rows(chains: ChainFactory, entry: OptimizerEntry) -> list[dict[str, Any]]:
    """A row for each tensor. A coefficient that the search moves says `searched`."""
    task = chains.task
    columns = {
        "path": tensor_paths(task.shapes),
        "shape": [list(leaf.shape) for leaf in jax.tree.leaves(task.shapes)],
        "role": jax.tree.leaves(task.roles),
        "rule": chains.parts.routes,
    }
    low_point, high_point = _two_points(entry)
    at_low = coefficients(entry.at(low_point), task.shapes, task.roles)
    at_high = coefficients(entry.at(high_point), task.shapes, task.roles)
    for name in Coefficients._fields:
        lows = jax.tree.leaves(getattr(at_low, name))
        highs = jax.tree.leaves(getattr(at_high, name))
        pairs = zip(lows, highs, strict=True)
        columns[name] = [low if low == high else "searched" for low, high in pairs]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _two_points(entry: OptimizerEntry) -> tuple[dict[str, Any], dict[str, Any]]:
    """Two points of the search that differ in every searched setting."""
    low = next(entry.extremes())
    high = {}
    for key, space in entry.space.items():
        high[key] = space.values[-1]
        # Where `auto` has one value, any other shows which tensors it reaches.
        if space.kind == "auto" and isinstance(low[key], float):
            high[key] = low[key] / 2 or 0.1
    return low, high
