"""The models of Greydanus and Kobak's MNIST-1D table, initialised as PyTorch would."""

from typing import Any

import flax.linen as nn
import jax


def _like_torch(fan_in: int) -> dict[str, Any]:
    def uniform(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return {"kernel_init": uniform, "bias_init": uniform}


def _dense(x: jax.Array, features: int) -> jax.Array:
    return nn.Dense(features, **_like_torch(x.shape[-1]))(x)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        return _dense(x, 10)


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = nn.relu(_dense(x, 100))
        return _dense(x + nn.relu(_dense(x, 100)), 10)


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = x[..., None]
        for size in (5, 3, 3):
            x = nn.relu(nn.Conv(25, (size,), 2, 1, **_like_torch(size * x.shape[-1]))(x))
        return _dense(x.reshape(len(x), -1), 10)
