"""A plain convolutional network, for images or signals."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from optbench.models.fields import Rate, Size, with_channels


def halve(x: jax.Array) -> jax.Array:
    """Max pooling by 2. A reshape has a far cheaper gradient on a CPU than `nn.max_pool`."""
    batch, *sides, channels = x.shape
    windows = [min(side, 2) for side in sides]
    x = x[:, *(slice(side - side % n) for side, n in zip(sides, windows, strict=True))]
    shape = [size for side, n in zip(sides, windows, strict=True) for size in (side // n, n)]
    return x.reshape(batch, *shape, channels).max(range(2, 2 * len(sides) + 1, 2))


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
        x = with_channels(images)
        window, bias = (self.kernel,) * (x.ndim - 2), not self.batch_norm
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
