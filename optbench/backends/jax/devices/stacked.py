"""Several runs on one device, as one program under `vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from optbench.backends.jax.devices.branches import skipping_untaken_branches
from optbench.backends.jax.devices.placement import Placement
from optbench.common.errors import logger


class Stacked(Placement):
    """Each run's arrays are one row of the stack's. Rows without a run repeat the first."""

    name = "stack"

    def __init__(self, alone: Placement, width: int) -> None:
        super().__init__(alone.devices, alone.traits)
        self.width = width

    def join(self, trees: Sequence[Any]) -> Any:
        spare_rows = self.width - len(trees)
        rows = list(trees) + [trees[0]] * spare_rows
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    def split(self, tree: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(tree)
        trees = []
        for row in range(self.width):
            trees.append(jax.tree.unflatten(structure, [leaf[row, ...] for leaf in leaves]))
        return trees

    def _over_runs(self, function: Callable[..., Any], common: Sequence[int]) -> Callable[..., Any]:
        @functools.wraps(function)
        def stacked(*args: Any) -> Any:
            axes: list[int | None] = [0] * len(args)
            for place in common:
                axes[place] = None
            try:
                return jax.vmap(skipping_untaken_branches(function), axes)(*args)
            except Exception:  # a fault of the function itself is raised again just below
                logger.debug("a stack's program could not be rewritten", exc_info=True)
            results = jax.vmap(function, axes)(*args)
            _warn_of_plain_vmap()
            return results

        return stacked


@functools.cache
def _warn_of_plain_vmap() -> None:
    logger.warning("with this JAX, stacked runs compute every branch of a step, which is slower")
