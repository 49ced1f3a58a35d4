"""A residual network with a 3 × 3 stem, as used on CIFAR."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from optbench.backends.jax.models.fields import Size, check_depth, with_channels
from optbench.backends.jax.models.kernels import recomputed


def _conv_norm(
    x: jax.Array, channels: int, size: int, stride: int, train: bool, name: str
) -> jax.Array:
    window = (size,) * (x.ndim - 2)
    init = nn.initializers.he_normal()
    conv = nn.Conv(channels, window, stride, size // 2, use_bias=False, kernel_init=init, name=name)
    return nn.BatchNorm(not train, momentum=0.9, name=f"{name}_norm")(conv(x))


class BasicBlock(nn.Module):
    channels: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        y = nn.relu(_conv_norm(x, self.channels, 3, self.stride, train, "conv_0"))
        y = _conv_norm(y, self.channels, 3, 1, train, "conv_1")
        if x.shape != y.shape:
            x = _conv_norm(x, self.channels, 1, self.stride, train, "shortcut")
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Stages of basic blocks, each twice as wide and half as large. The default is ResNet-18."""

    num_classes: int
    blocks: Sequence[Size] = (2, 2, 2, 2)
    width: Size = 64
    recomputes_blocks = True

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        check_depth("blocks", sum(self.blocks))
        x = nn.relu(_conv_norm(with_channels(images), self.width, 3, 1, train, "stem"))
        block = recomputed(BasicBlock, static=(2,))
        index = 0
        for stage, count in enumerate(self.blocks):
            for place in range(count):
                stride = 1
                if stage > 0 and place == 0:
                    stride = 2
                x = block(self.width * 2**stage, stride, name=f"block_{index}")(x, train)
                index += 1
        return nn.Dense(self.num_classes, name="head")(x.mean(range(1, x.ndim - 1)))
