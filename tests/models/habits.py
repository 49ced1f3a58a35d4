"""A plug-in: ways in which NNX and Equinox models get written, and miswritten."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx


class NnxBlock(nnx.Module):
    def __init__(self, rngs):
        self.norm, self.drop = nnx.LayerNorm(8, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        self.attend = nnx.MultiHeadAttention(2, 8, dropout_rate=0.1, decode=False, rngs=rngs)
        self.gain = nnx.Param(jnp.ones(8))
        self.signs = jnp.array([1, -1] * 4)

    def __call__(self, x, mask):
        return x + self.signs * self.gain * self.drop(self.attend(self.norm(x), mask=mask))


class NnxText(nnx.Module):
    def __init__(self, vocab_size, context, way="list", *, rngs):
        self.way, self.mask = way, jnp.tri(context, dtype=bool)
        sharded = nnx.with_partitioning(nnx.initializers.normal(), (None, "model"))
        self.embed = nnx.Embed(vocab_size, 8, embedding_init=sharded, rngs=rngs)
        self.head = self.embed if way == "tied" else nnx.Linear(8, vocab_size, rngs=rngs)
        if way == "scan":
            self.blocks = nnx.split_rngs(splits=2)(nnx.vmap(NnxBlock))(rngs)
        else:
            self.blocks = nnx.List([NnxBlock(rngs), NnxBlock(rngs)])

    def __call__(self, tokens, train):
        x = self.embed(tokens)
        if self.way == "scan":
            scan = nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
            return self.head(scan(lambda x, block: block(x, self.mask))(x, self.blocks))
        for block in self.blocks:
            x = nnx.remat(lambda block, x: block(x, self.mask))(block, x)
        return self.head.attend(x) if self.way == "tied" else self.head(x)


class EquinoxBlock(eqx.Module):
    norm: eqx.nn.LayerNorm
    attend: eqx.nn.MultiheadAttention
    gain: jax.Array

    def __init__(self, key):
        self.norm, self.gain = eqx.nn.LayerNorm(8), jnp.ones(8)
        self.attend = eqx.nn.MultiheadAttention(2, 8, qk_size=3, dropout_p=0.1, key=key)

    def __call__(self, x, mask, key):
        y = jax.vmap(self.norm)(x)
        return x + self.gain * self.attend(y, y, y, mask, key=key)


class EquinoxText(eqx.Module):
    ends: dict | eqx.nn.Shared
    blocks: list | EquinoxBlock
    mask: jax.Array
    way: str

    def __init__(self, vocab_size, context, way="list", *, key):
        self.way, self.mask = way, jnp.tri(context, dtype=bool)
        embed = eqx.nn.Embedding(vocab_size, 8, key=key)
        self.ends = {"embed": embed, "head": eqx.nn.Linear(8, vocab_size, False, key=key)}
        if way == "tied":
            ends = (lambda x: x["head"].weight, lambda x: x["embed"].weight)
            self.ends = eqx.nn.Shared(self.ends, *ends)
        keys = jax.random.split(key)
        stacked = way == "scan"
        self.blocks = eqx.filter_vmap(EquinoxBlock)(keys) if stacked else [*map(EquinoxBlock, keys)]

    def __call__(self, tokens, key=None):
        ends, blocks = self.ends() if self.way == "tied" else self.ends, self.blocks
        x = ends["embed"].weight[tokens]
        if isinstance(blocks, list) and self.way != "stacked late":
            for block in blocks:
                x = eqx.filter_checkpoint(block)(x, self.mask, key)
            return jax.vmap(ends["head"])(x)
        arrays, rest = eqx.partition(blocks, eqx.is_array)
        if self.way == "stacked late":
            arrays, rest = jax.tree.map(lambda *x: jnp.stack(x), *arrays), rest[0]
        x, _ = jax.lax.scan(lambda x, b: (eqx.combine(b, rest)(x, self.mask, key), 0), x, arrays)
        return jax.vmap(ends["head"])(x)


def flat(x):
    return x.reshape(len(x), -1)


def nnx_function(num_classes, rngs, width=8):
    layers = nnx.Linear(64, width, rngs=rngs), nnx.Linear(width, num_classes, rngs=rngs)
    return nnx.Sequential(flat, layers[0], nnx.Dropout(0.5), layers[1])


def equinox_function(num_classes, width=8, key=None):
    mlp = eqx.nn.MLP(64, num_classes, width, 1, key=key)
    return eqx.nn.Sequential([eqx.nn.Lambda(jnp.ravel), mlp])


def with_state(key, width=8):
    norm = eqx.nn.BatchNorm(width, "batch", mode="ema")
    layers = [equinox_function(width, width, key), norm, eqx.nn.Linear(width, 10, key=key)]
    return eqx.nn.make_with_state(eqx.nn.Sequential)(layers)


class Named(nn.Module):
    key: str = "dense"

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(10, name=self.key)(flat(x))


def linen_function(key="mine", rngs=None):
    assert rngs is None
    return Named(key)


def linen_without_default(key):
    return Named(key)


class Counting(nnx.Module):
    """It takes a dictionary, counts its steps, and has a random matrix that is not trained."""

    def __init__(self, rngs):
        self.head, self.steps = nnx.Linear(4, 10, rngs=rngs), nnx.Variable(0)
        self.features = jax.random.normal(rngs(), (64, 4))

    def __call__(self, inputs, train):
        self.steps[...] += train
        return self.head(flat(inputs["x"]) @ self.features)


class Noisy(eqx.Module):
    """It takes a dictionary, and a key to mean training."""

    head: eqx.nn.Linear

    def __init__(self, key):
        self.head = eqx.nn.Linear(64, 10, key=key)

    def __call__(self, inputs, key=None):
        return self.head(inputs["x"].ravel()) * (key is None)


class Frozen(nnx.Module):
    def __init__(self, axis_name=None):
        norm = nnx.BatchNorm(10, use_running_average=True, axis_name=axis_name, rngs=nnx.Rngs(0))
        self.norm = norm

    def __call__(self, x):
        return self.norm(flat(x)[:, :10])


class OwnAxis(Frozen):
    def __call__(self, x):
        return nnx.vmap(Frozen.__call__, in_axes=(None, 0), axis_name="mine")(self, x[None])[0]


class NeedsMask(Frozen):
    def __call__(self, x, mask):
        return x


class Pair(Frozen):
    def __call__(self, x):
        return x, x


def channels_first(key):
    return eqx.nn.Conv2d(1, 10, 3, key=key)


def reads_a_value(key):
    return equinox_function(10, int(jnp.sqrt(64)), key)


def closure(key):
    scale = jax.random.normal(key)
    return eqx.nn.Sequential([eqx.nn.Lambda(lambda x: x * scale), equinox_function(10, key=key)])


def no_module(key):
    return {"w": jnp.ones(3)}
