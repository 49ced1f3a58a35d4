"""A Vision Transformer. Axes: B batch, L patches, N = B × L, P values in a patch, D width."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from optbench.backends.jax.models.fields import Rate, Size, check_depth, with_channels
from optbench.backends.jax.models.kernels import recomputed
from optbench.backends.jax.models.transformer import Block, mup_temperature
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


# PyTorch draws a dense layer's weights and biases uniformly within ±1/√inputs.
_TORCH_KERNEL = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _torch_bias(inputs: int) -> Any:
    def init(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -(inputs**-0.5), inputs**-0.5)

    return init


class PatchEmbedding(nn.Dense):
    """A dense layer whose role is `embedding`."""


class ViT(nn.Module):
    """Pre-norm blocks over patches, with learned positions and mean pooling.

    `style: vit_cifar` is the model of omihub777/ViT-CIFAR. It reads its answer from a class token,
    divides attention scores by √width, applies the exact GELU after both layers of the MLP, and
    is initialised as in PyTorch.
    """

    num_classes: int
    layers: Size = 2
    width: Size = 64
    heads: Size = 2
    patch: Size = 4
    mlp_width: Size | None = None
    dropout: Rate = 0.0
    style: Literal["plain", "vit_cifar"] = "plain"
    mup_base: dict[str, Any] | None = None
    recomputes_blocks = True

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        check_depth("layers", self.layers)
        cifar = self.style == "vit_cifar"
        base = {"width": self.width, "heads": self.heads, **(self.mup_base or {})}
        temperature = mup_temperature(self.width / self.heads, base["width"] / base["heads"])
        kernel_init = nn.initializers.glorot_uniform()
        bias_init = None
        activation = "gelu"
        if cifar:
            kernel_init = _TORCH_KERNEL
            bias_init = _torch_bias
            activation = "gelu_exact"
            temperature *= math.sqrt(base["heads"])

        def dense(kind: type[nn.Dense], name: str, features: int, x: jax.Array) -> jax.Array:
            inits: dict[str, Any] = {}
            if cifar:
                inits = {"kernel_init": _TORCH_KERNEL, "bias_init": _torch_bias(x.shape[-1])}
            return kind(features, name=name, **inits)(x)

        def table(name: str, rows: int) -> jax.Array:
            inits: dict[str, Any] = {}
            if cifar:
                inits = {"embedding_init": nn.initializers.normal(1.0)}
            return nn.Embed(rows, self.width, name=name, **inits)(jnp.arange(rows))

        x_BxLxP = _patches(with_channels(images), self.patch)
        batch, _, values = x_BxLxP.shape
        x_NxD = dense(PatchEmbedding, "patches", self.width, x_BxLxP.reshape(-1, values))
        x_BxLxD = x_NxD.reshape(batch, -1, self.width)
        if cifar:
            token_Bx1xD = jnp.tile(table("class_token", 1)[None], (batch, 1, 1))
            x_BxLxD = jnp.concatenate([token_Bx1xD, x_BxLxD], 1)
        length = x_BxLxD.shape[1]
        x_NxD = (x_BxLxD + table("positions", length)[None]).reshape(-1, self.width)
        for layer in range(self.layers):
            x_NxD = recomputed(Block, static=(2, 3))(
                heads=self.heads,
                mlp_width=self.mlp_width or 4 * self.width,
                causal=False,
                post_norm=False,
                bias=True,
                activation=activation,
                dropout=self.dropout,
                kernel_init=kernel_init,
                output_init=kernel_init,
                temperature=temperature,
                activate_output=cifar,
                bias_init=bias_init,
                name=f"block_{layer}",
            )(x_NxD, length, train)
        x_BxLxD = nn.LayerNorm(1e-5, name="final_norm")(x_NxD).reshape(batch, length, -1)
        if cifar:
            x_BxD = x_BxLxD[:, 0]
        else:
            x_BxD = x_BxLxD.mean(1)
        return dense(nn.Dense, "head", self.num_classes, x_BxD)
