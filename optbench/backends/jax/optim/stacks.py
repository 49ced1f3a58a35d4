"""Layers that `nn.scan` or `nn.vmap` stacked in one tensor, for a rule that works on matrices."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.models.roles import stacked_axes
from optbench.backends.jax.optim.interface import Optimizer, OwnRates, Tree, routes_of

Function = TypeVar("Function", bound=Callable[..., Optimizer])


def per_layer(function: Function) -> Function:
    """Declare that an optimizer must see each layer apart."""
    vars(function)["per_layer"] = True
    return function


def is_per_layer(function: Callable[..., Any]) -> bool:
    return getattr(function, "per_layer", False)


def layers_of(tensor: jax.Array, axes: tuple[int, ...]) -> list[jax.Array]:
    """The layers that are stacked along these axes, or else the tensor alone."""
    stack_first = jnp.moveaxis(tensor, axes, range(len(axes)))
    if not axes:
        return [stack_first]
    layer_shape = stack_first.shape[len(axes) :]
    return list(stack_first.reshape(-1, *layer_shape))


class Stacks:
    """Between the model's trees and split ones, in which a stack is a list of its layers."""

    def __init__(self, shapes: Tree, roles: Tree) -> None:
        self._shapes = shapes
        self._roles = roles

    def _map(self, change: Callable[..., Any], tree: Tree) -> Tree:
        """The tree with `change(value, stacked axes, their sizes)` in the place of each stack."""

        def apply(role: str, tensor: Any, value: Any) -> Any:
            axes = stacked_axes(role)
            if not axes:
                return value
            sizes = tuple(tensor.shape[axis] for axis in axes)
            return change(value, axes, sizes)

        return jax.tree.map(apply, self._roles, self._shapes, tree)

    def repeated(self, tree: Tree) -> Tree:
        """A tree of settings, with a stack's repeated for each of its layers."""
        return self._map(lambda x, axes, sizes: [x] * math.prod(sizes), tree)

    def _split(self, tree: Tree) -> Tree:
        return self._map(lambda x, axes, _: layers_of(x, axes), tree)

    def _joined(self, tree: Tree) -> Tree:
        def stack(layers: list[jax.Array], axes: tuple[int, ...], sizes: tuple[int, ...]) -> Any:
            x = jnp.stack(layers).reshape(*sizes, *layers[0].shape)
            return jnp.moveaxis(x, range(len(axes)), axes)

        return self._map(stack, tree)

    def around(self, optimizer: Optimizer) -> Optimizer:
        """An optimizer of split trees, as one of the model's own."""
        inner = optimizer.transformation

        def update(grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
            updates, state = inner.update(self._split(grads), state, self._split(params))
            return self._joined(updates), state

        def init(params: Tree) -> Any:
            return inner.init(self._split(params))

        outer = optax.GradientTransformation(init, update)  # type: ignore[arg-type]
        routes = routes_of(optimizer, jax.eval_shape(self._split, self._shapes))
        if isinstance(optimizer, OwnRates):
            rates_by_layer = optimizer.rates
            optimizer = replace(optimizer, rates=lambda state: self._first(rates_by_layer(state)))
        return replace(optimizer, transformation=outer, routes=self._first(routes))

    def _first(self, tree: Tree) -> Tree:
        """A split tree of settings, with each stack's first layer standing for them all."""
        return self._map(lambda layers, *_: layers[0], tree)
