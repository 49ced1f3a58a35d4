"""GCN (Kipf and Welling, 2017) and GCNII (Chen et al., 2020), on the graph that cora.py gives.

A batch of graphs is joined into one, as is usual. Axes: N nodes of all the graphs, D width.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

NODES, FEATURES = 2708, 1433
Graphs = dict[str, jax.Array]


class Sparse(NamedTuple):
    """A matrix with a row per node."""

    rows: jax.Array
    columns: jax.Array
    values: jax.Array
    height: int

    def __matmul__(self, dense: jax.Array) -> jax.Array:
        terms = self.values[:, None] * dense[self.columns]
        return jax.ops.segment_sum(terms, self.rows, self.height, indices_are_sorted=True)


def _joined(graphs: Graphs, name: str) -> Sparse:
    rows, columns, values = (graphs[f"{name}_{part}"] for part in ("rows", "columns", "values"))
    first = NODES * jnp.arange(len(rows))[:, None]
    columns += first if name == "edge" else 0
    return Sparse((rows + first).ravel(), columns.ravel(), values.ravel(), NODES * len(rows))


def _like_torch(fan_in: int) -> Any:
    return functools.partial(jax.random.uniform, minval=-(fan_in**-0.5), maxval=fan_in**-0.5)


class Dropout(nn.Module):
    """With two draws from each random word, since drawing is a third of a step on a CPU."""

    rate: float
    train: bool

    def __call__(self, x: jax.Array) -> jax.Array:
        if not self.train:
            return x
        words = jax.random.bits(self.make_rng("dropout"), (len(x) // 2, *x.shape[1:]))
        kept = jnp.concatenate([words & 0xFFFF, words >> 16]) >= round(self.rate * 2**16)
        return jnp.where(kept, x / (1 - self.rate), 0)


class Input(nn.Module):
    """A dense layer on the sparse features. Dropping a zero changes nothing, so none is drawn."""

    width: int
    initialiser: Any
    bias: bool

    @nn.compact
    def __call__(self, graphs: Graphs, drop: Dropout) -> jax.Array:
        features = _joined(graphs, "feature")
        kernel = self.param("kernel", self.initialiser, (FEATURES, self.width))
        h_NxD = features._replace(values=drop(features.values)) @ kernel
        if self.bias:
            h_NxD += self.param("bias", self.initialiser, (self.width,))[None]
        return h_NxD


class GCN(nn.Module):
    num_classes: int
    width: int = 16
    dropout: float = 0.5

    @nn.compact
    def __call__(self, graphs: Graphs, train: bool = False) -> jax.Array:
        glorot, drop = nn.initializers.glorot_uniform(), Dropout(self.dropout, train)
        edges = _joined(graphs, "edge")
        h_NxD = nn.relu(edges @ Input(self.width, glorot, False, name="input")(graphs, drop))
        head = nn.Dense(self.num_classes, False, kernel_init=glorot, name="head")
        return (edges @ head(drop(h_NxD))).reshape(-1, NODES, self.num_classes)


class Layer(nn.Module):
    """It mixes in the first layer's output by `alpha`, and departs from the identity by `beta`."""

    alpha: float
    dropout: float
    train: bool

    @nn.compact
    def __call__(
        self, h_NxD: jax.Array, beta: jax.Array, first_NxD: jax.Array, graphs: Graphs
    ) -> tuple[jax.Array, None]:
        width, dropped = h_NxD.shape[-1], Dropout(self.dropout, self.train)(h_NxD)
        mixed = (1 - self.alpha) * (_joined(graphs, "edge") @ dropped) + self.alpha * first_NxD
        kernel = self.param("kernel", _like_torch(width), (width, width))
        matrix = (1 - beta) * jnp.eye(width) + beta * kernel
        return nn.relu(mixed @ matrix.astype(kernel.dtype)), None


class GCNII(nn.Module):
    num_classes: int
    layers: int = 8
    width: int = 64
    alpha: float = 0.1
    lamda: float = 0.5
    dropout: float = 0.6

    @nn.compact
    def __call__(self, graphs: Graphs, train: bool = False) -> jax.Array:
        drop, uniform = Dropout(self.dropout, train), _like_torch(self.width)
        first = nn.relu(Input(self.width, _like_torch(FEATURES), True, name="input")(graphs, drop))
        betas = jnp.log(self.lamda / jnp.arange(1, self.layers + 1) + 1)
        stack = nn.scan(  # so that 64 layers compile as fast as 8
            Layer,
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            in_axes=(0, nn.broadcast, nn.broadcast),
        )
        layers = stack(self.alpha, self.dropout, train, name="layers")
        h_NxD, _ = layers(first, betas, first, graphs)
        head = nn.Dense(self.num_classes, kernel_init=uniform, bias_init=uniform, name="head")
        return head(drop(h_NxD)).reshape(-1, NODES, self.num_classes)
