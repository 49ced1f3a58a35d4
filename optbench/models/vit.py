"""A Vision Transformer. Axes: B batch, L patches, N = B × L, P values in a patch, D width."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from optbench.models.fields import Rate, Size, with_channels
from optbench.models.transformer import Block
from optbench.recipe.arguments import SettingError


def _patches(x: jax.Array, size: int) -> jax.Array:
    """B × L × P, from images or signals."""
    batch, *sides, channels = x.shape
    if any(side % size for side in sides):
        message = f"patches of {size} do not tile inputs of {' × '.join(map(str, sides))}"
        raise SettingError(message, "choose a `patch` that divides each side", "patch")
    x = x.reshape(batch, *(n for side in sides for n in (side // size, size)), channels)
    x = x.transpose(0, *range(1, x.ndim - 1, 2), *range(2, x.ndim - 1, 2), x.ndim - 1)
    return x.reshape(batch, math.prod(sides) // size ** len(sides), -1)


class PatchEmbedding(nn.Dense):
    """A dense layer whose role is `embedding`."""


class ViT(nn.Module):
    """Pre-norm blocks over patches, with learned positions and mean pooling."""

    num_classes: int
    layers: Size = 2
    width: Size = 64
    heads: Size = 2
    patch: Size = 4
    mlp_width: Size | None = None
    dropout: Rate = 0.0

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        x_BxLxP = _patches(with_channels(images), self.patch)
        batch, length, _ = x_BxLxP.shape
        glorot = nn.initializers.glorot_uniform()
        x_NxD = PatchEmbedding(self.width, name="patches")(x_BxLxP.reshape(batch * length, -1))
        positions = nn.Embed(length, self.width, name="positions")(jnp.arange(length))
        x_NxD = (x_NxD.reshape(batch, length, -1) + positions).reshape(x_NxD.shape)
        for layer in range(self.layers):
            x_NxD = Block(
                heads=self.heads,
                mlp_width=self.mlp_width or 4 * self.width,
                causal=False,
                post_norm=False,
                bias=True,
                activation="gelu",
                dropout=self.dropout,
                kernel_init=glorot,
                output_init=glorot,
                name=f"block_{layer}",
            )(x_NxD, length, train)
        x_BxD = nn.LayerNorm(1e-5, name="final_norm")(x_NxD).reshape(batch, length, -1).mean(1)
        return nn.Dense(self.num_classes, name="head")(x_BxD)
