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
        self._shapes, self._roles = shapes, jax.tree.leaves(roles)
        self._paths = tensor_paths(shapes)
        pieces = [
            Piece(self._name(leaf, layer), tensor.shape, str(self._roles[leaf]), leaf)
            for leaf, layers in enumerate(jax.eval_shape(self._layers, shapes))
            for layer, tensor in enumerate(layers)
        ]
        late = [vectors_last and len(piece.shape) < 2 for piece in pieces]
        self._order = sorted(range(len(pieces)), key=late.__getitem__)
        self.pieces = [pieces[place] for place in self._order]

    def _name(self, leaf: int, layer: int) -> str:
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
        layers = jax.tree.leaves(self._layers(tree))
        tensors = zip((layers[place] for place in self._order), self.pieces, strict=True)
        return jnp.concatenate([jnp.pad(x.ravel(), (0, piece.padding)) for x, piece in tensors])

    def tree(self, flat: jax.Array) -> Any:
        # `flat` only moves elements, so its transpose moves them back.
        return jax.linear_transpose(self.flat, self._shapes)(flat)[0]
