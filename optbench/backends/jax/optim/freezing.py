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
    """The tensors that a recipe's groups freeze. It is false if there are none."""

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
        """The tree with `change` applied to its frozen tensors alone."""
        if not self:
            return tree

        def if_frozen(frozen: bool, tensor: Any, *others: Any) -> Any:
            if frozen:
                return change(tensor, *others)
            return tensor

        return jax.tree.map(if_frozen, self._flags, tree, *more)

    def without_gradient(self, params: Tree) -> Tree:
        return self._changed(jax.lax.stop_gradient, params)

    def shrunk(self, tree: Tree) -> Tree:
        """The tree as the optimizer sees it, with one element of each frozen tensor."""
        return self._changed(lambda tensor: tensor[(slice(1),) * tensor.ndim], tree)

    def restored(self, tree: Tree, params: Tree) -> Tree:
        """A shrunk tree of weights, with the frozen tensors of `params` put back."""
        return self._changed(lambda _, whole: whole, tree, params)

    def unmoved(self, updates: Tree, params: Tree) -> Tree:
        """The updates, with zeros of full size for the frozen tensors."""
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
            "obj_fn": loss(extras["obj_fn"]),
            "value_fn": loss(extras["value_fn"]),
            "grad_fn": gradient(extras["grad_fn"]),
            "sampled_grad_fn": gradient(extras["sampled_grad_fn"]),
            "grad": self.shrunk(extras["grad"]),
            "device_mean": device_mean,
        }
