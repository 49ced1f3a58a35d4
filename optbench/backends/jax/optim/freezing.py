"""Hiding frozen tensors from an optimizer, so that they cost it neither time nor state.

It sees one element of each. The trees keep their structure, which roles and masks rely on.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from optbench.backends.jax.optim.groups import first_matches, tensor_paths
from optbench.backends.jax.optim.interface import Tree
from optbench.recipe.schema import Group


class Frozen:
    def __init__(self, groups: list[Group], roles: Tree) -> None:
        chosen = first_matches(groups, tensor_paths(roles), jax.tree.leaves(roles))
        flags = [bool(group and group.frozen) for group in chosen]
        if any(flags):
            self._flags = jax.tree.unflatten(jax.tree.structure(roles), flags)
        else:
            self._flags = None

    def __bool__(self) -> bool:
        return self._flags is not None

    def _changed(self, change: Callable[..., Any], tree: Tree, *more: Tree) -> Tree:
        if not self:
            return tree
        return jax.tree.map(
            lambda frozen, x, *rest: change(x, *rest) if frozen else x, self._flags, tree, *more
        )

    def without_gradient(self, params: Tree) -> Tree:
        return self._changed(jax.lax.stop_gradient, params)

    def shrunk(self, tree: Tree) -> Tree:
        return self._changed(lambda x: x[(slice(1),) * x.ndim], tree)

    def restored(self, tree: Tree, params: Tree) -> Tree:
        return self._changed(lambda _, whole: whole, tree, params)

    def unmoved(self, updates: Tree, params: Tree) -> Tree:
        return self._changed(lambda _, whole: jnp.zeros_like(whole), updates, params)

    def extras(self, extras: dict[str, Any], params: Tree) -> dict[str, Any]:
        """An update's extra arguments, for shrunk trees."""
        if not self or not extras:
            return extras

        def loss(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda at, *more: function(self.restored(at, params), *more)

        def gradient(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *given: self.shrunk(loss(function)(*given))

        def device_mean(function: Callable[..., Any]) -> Any:
            return extras["device_mean"](lambda own, index: function(loss(own), index))

        return extras | {
            **{name: loss(extras[name]) for name in ("obj_fn", "value_fn")},
            **{name: gradient(extras[name]) for name in ("grad_fn", "sampled_grad_fn")},
            "grad": self.shrunk(extras["grad"]),
            "device_mean": device_mean,
        }
