"""A plain convolutional network, for images or signals."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.models.fields import Rate, Size, check_depth, with_channels


def halve(x: jax.Array) -> jax.Array:
    """Max pooling by 2. On a CPU its gradient costs a fraction of `nn.max_pool`'s."""
    batch, *sides, channels = x.shape
    kept = []
    windowed_shape = []
    for side in sides:
        window = min(side, 2)
        kept.append(slice(side - side % window))
        windowed_shape += [side // window, window]
    return _window_max(x[:, *kept].reshape(batch, *windowed_shape, channels))


def _corners(x: jax.Array) -> list[jax.Array]:
    """Each place of the windows, which are axes 2, 4 and so on."""
    corners = []
    for place in np.ndindex(x.shape[2:-1:2]):
        index: list[Any] = []
        for position in place:
            index += [slice(None), position]
        corners.append(x[:, *index])
    return corners


@jax.custom_jvp
def _window_max(x: jax.Array) -> jax.Array:
    return functools.reduce(jnp.maximum, _corners(x))


@_window_max.defjvp
def _follow_the_winner(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The first of equals takes the whole gradient, which spares `max`'s count of the ties."""
    (x,) = primals
    (tangent,) = tangents
    best = _window_max(x)
    axes = tuple(range(2, x.ndim - 1, 2))
    winner = jnp.zeros(best.shape, jnp.int32)
    for place, corner in reversed(list(enumerate(_corners(x)))):
        winner = jnp.where(corner == best, place, winner)
    shape = [1] * x.ndim
    for axis in axes:
        shape[axis] = x.shape[axis]
    won = jnp.expand_dims(winner, axes) == np.arange(math.prod(shape)).reshape(shape)
    return best, jnp.where(won, tangent, 0).sum(axes)


class CNN(nn.Module):
    """Stages of convolution, pooling and ReLU, then dense layers."""

    num_classes: int
    channels: Sequence[Size] = (16, 32, 64)
    hidden: Sequence[Size] = (128,)
    kernel: Size = 3
    batch_norm: bool = False
    dropout: Rate = 0.0

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        check_depth("channels", len(self.channels))
        check_depth("hidden", len(self.hidden))
        x = with_channels(images)
        window = (self.kernel,) * (x.ndim - 2)
        bias = not self.batch_norm
        for index, channels in enumerate(self.channels):
            x = nn.Conv(channels, window, use_bias=bias, name=f"conv_{index}")(x)
            if self.batch_norm:
                x = nn.BatchNorm(not train, momentum=0.9, name=f"norm_{index}")(x)
            x = nn.relu(halve(x))
        x = x.reshape(len(x), -1)
        for index, width in enumerate(self.hidden):
            x = nn.relu(nn.Dense(width, name=f"dense_{index}")(x))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.num_classes, name="head")(x)
