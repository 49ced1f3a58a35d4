"""A decoder-only Transformer. Axes: B batch, L positions, N = B × L, D width, V vocabulary."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.models.fields import Rate, Size, check_depth, check_tokens
from optbench.backends.jax.models.kernels import recomputed
from optbench.backends.jax.models.transformer import Activation, Block, mup_temperature


def _sinusoids(length: int, width: int) -> np.ndarray:
    angles = np.arange(length)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, -1)[:, :width]


def _uniform(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
    return jax.random.uniform(key, shape, dtype, -0.1, 0.1)


class GPT(nn.Module):
    """GPT-2's architecture; `style: fairscale` is that benchmark's post-norm Transformer.

    `style: sophia` is GPT-2 with the attention scores of layer l, from 1, divided by l.
    """

    num_classes: int
    layers: Size = 2
    width: Size = 64
    heads: Size = 2
    context: Size = 32
    mlp_width: Size | None = None
    activation: Activation | None = None
    dropout: Rate = 0.0
    bias: bool | None = None
    tie_embeddings: bool | None = None
    style: Literal["gpt2", "fairscale", "sophia"] = "gpt2"
    fused_attention: bool = False
    mup_base: dict[str, Any] | None = None
    recomputes_blocks = True

    @nn.compact
    def __call__(self, tokens_BxL: jax.Array, train: bool = False) -> jax.Array:
        check_depth("layers", self.layers)
        check_tokens("gpt", tokens_BxL)
        length = tokens_BxL.shape[1]
        gpt2 = self.style != "fairscale"
        if self.bias is None:
            bias = not gpt2
        else:
            bias = self.bias
        if self.tie_embeddings is None:
            tied = gpt2
        else:
            tied = self.tie_embeddings
        base = {"width": self.width, "heads": self.heads, **(self.mup_base or {})}
        temperature = mup_temperature(self.width / self.heads, base["width"] / base["heads"])
        outer: Any  # the initialiser of the embeddings and the head
        activation: Activation
        if gpt2:
            outer = kernel_init = nn.initializers.normal(0.02)
            output_init = nn.initializers.normal(0.02 / math.sqrt(2 * self.layers))
            activation = self.activation or "gelu"
        else:
            outer = _uniform
            kernel_init = output_init = nn.initializers.glorot_uniform()
            activation = self.activation or "relu"

        embed = nn.Embed(self.num_classes, self.width, embedding_init=outer, name="tokens")
        x_BxLxD = embed(tokens_BxL)
        if gpt2:
            positions = nn.Embed(length, self.width, embedding_init=outer, name="positions")
            x_BxLxD += positions(jnp.arange(length))
        else:
            waves = jnp.asarray(_sinusoids(length, self.width), x_BxLxD.dtype)
            x_BxLxD = x_BxLxD * math.sqrt(base["width"]) + waves
        x_NxD = nn.Dropout(self.dropout, deterministic=not train)(x_BxLxD.reshape(-1, self.width))
        for layer in range(self.layers):
            layer_temperature = temperature
            if self.style == "sophia":
                layer_temperature = temperature * (layer + 1)
            x_NxD = recomputed(Block, static=(2, 3))(
                heads=self.heads,
                mlp_width=self.mlp_width or 4 * self.width,
                causal=True,
                post_norm=not gpt2,
                bias=bias,
                activation=activation,
                dropout=self.dropout,
                kernel_init=kernel_init,
                output_init=output_init,
                fused_attention=self.fused_attention,
                temperature=layer_temperature,
                name=f"block_{layer}",
            )(x_NxD, length, train)
        if gpt2:
            x_NxD = nn.LayerNorm(1e-5, use_bias=bias, name="final_norm")(x_NxD)
        if tied:
            logits_NxV = embed.attend(x_NxD)
        else:
            logits_NxV = nn.Dense(self.num_classes, bias, kernel_init=outer, name="head")(x_NxD)
        return logits_NxV.reshape(*tokens_BxL.shape, self.num_classes)
