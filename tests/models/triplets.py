"""A plug-in: one network in linen, NNX and Equinox, with the same weights."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

SHAPES = {
    "conv": (3, 2, 1, 4),
    "blocks_0": (36, 6),  # narrowing, and then widening, where Muon's scale is not 1
    "blocks_1": (6, 20),
    "head": (20, 10),
}


def kernel(name):
    shape = SHAPES[name]
    drawn = np.random.default_rng(shape).normal(size=shape) / np.sqrt(np.prod(shape[:-1]))
    return jnp.asarray(drawn, jnp.float32)


def fixed(name):
    return {"kernel_init": lambda *_: kernel(name)}


CONV = {"kernel_size": (3, 2), "strides": (2, 3), "padding": "VALID", **fixed("conv")}


class Linen(nn.Module):
    num_classes: int
    norm: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x, train):
        x = jnp.tanh(nn.Conv(4, **CONV, name="conv")(x))
        if self.norm:
            x = nn.BatchNorm(not train, momentum=0.9, name="norm")(x)
        x = x.reshape(len(x), -1)
        for name in ("blocks_0", "blocks_1"):
            x = jnp.tanh(nn.Dense(SHAPES[name][1], **fixed(name), name=name)(x))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.num_classes, **fixed("head"), name="head")(x)


class Nnx(nnx.Module):
    """It takes no `train`, and so relies on `train()` and `eval()`."""

    def __init__(self, num_classes: int, norm=False, dropout=0.0, *, rngs: nnx.Rngs):
        self.head = nnx.Linear(20, num_classes, **fixed("head"), rngs=rngs)
        self.conv = nnx.Conv(1, 4, **CONV, rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.9, rngs=rngs) if norm else None
        names = ("blocks_0", "blocks_1")
        self.blocks = nnx.List([nnx.Linear(*SHAPES[x], **fixed(x), rngs=rngs) for x in names])
        self.drop = nnx.Dropout(dropout, rngs=rngs)

    def __call__(self, x):
        x = jnp.tanh(self.conv(x))
        x = (self.norm(x) if self.norm else x).reshape(len(x), -1)
        for block in self.blocks:
            x = jnp.tanh(block(x))
        return self.head(self.drop(x))


def holding(layer, weight):
    return eqx.tree_at(lambda x: (x.weight, x.bias), layer, (weight, 0 * layer.bias))


class Equinox(eqx.Module):
    head: eqx.nn.Linear
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm | None
    blocks: list
    drop: eqx.nn.Dropout

    def __init__(self, num_classes: int, norm=False, dropout=0.0, mode="batch", *, key):
        def linear(name):
            return holding(eqx.nn.Linear(*SHAPES[name], key=key), kernel(name).T)

        conv = eqx.nn.Conv2d(1, 4, (3, 2), (2, 3), key=key)
        self.conv = holding(conv, kernel("conv").transpose(3, 2, 0, 1))
        self.norm = eqx.nn.BatchNorm(4, "batch", momentum=0.9, mode=mode) if norm else None
        self.blocks, self.head = [linear("blocks_0"), linear("blocks_1")], linear("head")
        self.drop = eqx.nn.Dropout(dropout)

    def __call__(self, x, state, *, key):
        x = jnp.tanh(self.conv(x.transpose(2, 0, 1)))
        if self.norm:
            x, state = self.norm(x, state)
        x = x.transpose(1, 2, 0).ravel()
        for block in self.blocks:
            x = jnp.tanh(block(x))
        return self.head(self.drop(x, key=key)), state


class Batched(Equinox):
    """Its own `vmap` has the name of the devices' axis."""

    def __call__(self, x, state, train, key):
        def one(x, key):
            return Equinox.__call__(self, x, state, key=key)

        keys = jax.random.split(key, len(x))
        return jax.vmap(one, out_axes=(0, None), axis_name="batch")(x, keys)
