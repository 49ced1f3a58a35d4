"""A model's weights as PyTorch's layers hold them, end to end in one vector.

One vector crosses between the libraries far faster than a tensor at a time. The rearranging is
part of the compiled program, so PyTorch sees contiguous tensors.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from optbench.backends.jax.models.roles import stacked_axes
from optbench.backends.jax.optim.groups import tensor_paths
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.optim.muon import inputs_of
from optbench.backends.jax.optim.stacks import layers_of

# In elements. A matrix product's rounding can depend on where its operands lie in memory.
_ALIGNMENT = 16


class Piece(NamedTuple):
    """One of PyTorch's tensors. A tensor of stacked layers gives one for each layer."""

    name: str
    shape: tuple[int, ...]
    role: str
    leaf: int  # its place in the model's tree

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def padding(self) -> int:
        return -self.size % _ALIGNMENT


def _as_in_pytorch(tensor: jax.Array, role: str, path: str) -> jax.Array:
    """One layer's tensor in PyTorch's layout, which has the outputs first."""
    if role == "bias":  # Flax's attention splits it by heads
        return tensor.reshape(-1)
    if tensor.ndim < 2 or not (role in ("linear", "head", "conv") or path.endswith("kernel")):
        return tensor
    if role in ("linear", "head"):
        return tensor.reshape(inputs_of(tensor.shape, role), -1).T
    return jnp.moveaxis(tensor, (-1, -2), (0, 1))


class Layout:
    """With `vectors_last`, the tensors that are usually decayed lie side by side."""

    def __init__(self, shapes: Tree, roles: Tree, vectors_last: bool = False) -> None:
        self._shapes = shapes
        self._roles = jax.tree.leaves(roles)
        self._paths = tensor_paths(shapes)
        pieces = []
        for leaf, layers in enumerate(jax.eval_shape(self._layers, shapes)):
            role = str(self._roles[leaf])
            for layer, tensor in enumerate(layers):
                pieces.append(Piece(self._name(leaf, layer), tensor.shape, role, leaf))
        self._order = list(range(len(pieces)))
        if vectors_last:
            self._order.sort(key=lambda place: len(pieces[place].shape) < 2)
        self.pieces = [pieces[place] for place in self._order]

    def _name(self, leaf: int, layer: int) -> str:
        """The name that PyTorch would give this tensor, such as `blocks.0.query.weight`."""
        *owner, name = self._paths[leaf].replace(".", "_").split("/")
        number = []
        if stacked_axes(self._roles[leaf]):
            number = [str(layer)]
        if name in ("kernel", "embedding", "scale") and owner:
            name = "weight"
        return ".".join([*owner, *number, name])

    def _layers(self, tree: Tree) -> list[list[jax.Array]]:
        found = []
        for x, role, path in zip(jax.tree.leaves(tree), self._roles, self._paths, strict=True):
            layers = layers_of(x, stacked_axes(role))
            found.append([_as_in_pytorch(layer, role, path) for layer in layers])
        return found

    def flat(self, tree: Tree) -> jax.Array:
        """A tree shaped like the parameters, as one vector."""
        layers = jax.tree.leaves(self._layers(tree))
        padded = []
        for place, piece in zip(self._order, self.pieces, strict=True):
            padded.append(jnp.pad(layers[place].ravel(), (0, piece.padding)))
        return jnp.concatenate(padded)

    def tree(self, flat: jax.Array) -> Any:
        """The inverse of `flat`. That only moves elements, so its transpose moves them back."""
        return jax.linear_transpose(self.flat, self._shapes)(flat)[0]
