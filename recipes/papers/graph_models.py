"""GCN (Kipf and Welling, 2017) and GCNII (Chen et al., 2020), on the graph that cora.py gives.

Axes: B graphs, N nodes, D width.
"""

import functools
import math
from typing import Any

import flax.linen as nn
import jax

NODES, FEATURES = 2708, 1433
Graphs = dict[str, jax.Array]


@jax.vmap
def _product(rows: jax.Array, columns: jax.Array, values: jax.Array, dense: jax.Array) -> jax.Array:
    """A sparse matrix times a dense one, for each graph."""
    terms = values[:, None] * dense[columns]
    return jax.ops.segment_sum(terms, rows, NODES, indices_are_sorted=True)


def _propagated(graphs: Graphs, h_BxNxD: jax.Array) -> jax.Array:
    return _product(graphs["edge_rows"], graphs["edge_columns"], graphs["edge_values"], h_BxNxD)


def _like_torch(fan_in: int) -> Any:
    return functools.partial(jax.random.uniform, minval=-(fan_in**-0.5), maxval=fan_in**-0.5)


class FromFeatures(nn.Module):
    """A dense layer on the sparse features. Dropping a zero changes nothing, so none is drawn."""

    width: int
    dropout: float
    init_kernel: Any
    bias: bool

    @nn.compact
    def __call__(self, graphs: Graphs, train: bool) -> jax.Array:
        values = nn.Dropout(self.dropout, deterministic=not train)(graphs["feature_values"])
        kernel = self.param("kernel", self.init_kernel, (FEATURES, self.width))
        kernels = jax.lax.broadcast(kernel, (len(values),))
        h_BxNxD = _product(graphs["feature_rows"], graphs["feature_columns"], values, kernels)
        if self.bias:
            h_BxNxD += self.param("bias", self.init_kernel, (self.width,))[None, None]
        return h_BxNxD


class GCN(nn.Module):
    num_classes: int
    width: int = 16
    dropout: float = 0.5

    @nn.compact
    def __call__(self, graphs: Graphs, train: bool = False) -> jax.Array:
        glorot = nn.initializers.glorot_uniform()
        h = FromFeatures(self.width, self.dropout, glorot, False, name="input")(graphs, train)
        h = nn.Dropout(self.dropout, deterministic=not train)(nn.relu(_propagated(graphs, h)))
        head = nn.Dense(self.num_classes, False, kernel_init=glorot, name="head")
        return _propagated(graphs, head(h))


class GCNII(nn.Module):
    """Each layer mixes in the first one's output by `alpha`, and stays near the identity."""

    num_classes: int
    layers: int = 8
    width: int = 64
    alpha: float = 0.1
    lamda: float = 0.5
    dropout: float = 0.6

    @nn.compact
    def __call__(self, graphs: Graphs, train: bool = False) -> jax.Array:
        drop, init = nn.Dropout(self.dropout, deterministic=not train), _like_torch(self.width)
        features = FromFeatures(self.width, self.dropout, _like_torch(FEATURES), True, name="input")
        h = first = nn.relu(features(graphs, train))
        for layer in range(self.layers):
            beta = math.log(self.lamda / (layer + 1) + 1)
            mixed = (1 - self.alpha) * _propagated(graphs, drop(h)) + self.alpha * first
            conv = nn.Dense(self.width, False, kernel_init=init, name=f"layer_{layer}")
            h = nn.relu((1 - beta) * mixed + beta * conv(mixed))
        return nn.Dense(self.num_classes, kernel_init=init, bias_init=init, name="head")(drop(h))
