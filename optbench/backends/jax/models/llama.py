"""The Llama decoder.

Axes: B batch, L positions, N = B × L, D width, H heads, K head size, V vocabulary.
"""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from optbench.backends.jax.models.fields import Size, check_depth, check_heads, check_tokens
from optbench.backends.jax.models.kernels import recomputed
from optbench.backends.jax.models.transformer import attend, mup_temperature
from optbench.recipe.arguments import SettingError
from optbench.recipe.schema import Positive

_SCALE = 0.02


def _frequencies(size: int, base: float, scaling: Sequence[float] | None) -> np.ndarray:
    """Radians per position for each pair. Llama 3's scaling slows the longest waves."""
    frequencies = base ** (-np.arange(0, size, 2) / size)
    if scaling is None:
        return frequencies
    factor, low, high, context = scaling
    kept = np.interp(context * frequencies / (2 * np.pi), (low, high), (0, 1))
    return frequencies * (kept + (1 - kept) / factor)


def _rotated(x_BxLxHxK: jax.Array, frequencies: Sequence[float]) -> jax.Array:
    """Element j pairs with j + K/2, as in Hugging Face's weights."""
    angles = np.outer(np.arange(x_BxLxHxK.shape[1]), frequencies)[None, :, None]
    cos = np.cos(angles).astype(np.float32)
    sin = np.sin(angles).astype(np.float32)
    a, b = jnp.split(x_BxLxHxK.astype(jnp.float32), 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x_BxLxHxK.dtype)


class LlamaBlock(nn.Module):
    """Query, key and value are three matrices, since Muon and SOAP would treat one otherwise."""

    heads: int
    kv_heads: int
    frequencies: tuple[float, ...]
    mlp_width: int
    norm_eps: float
    qkv_bias: bool
    fused_attention: bool
    output_scale: float
    temperature: float

    @nn.compact
    def __call__(self, x_NxD: jax.Array, length: int) -> jax.Array:
        width = x_NxD.shape[-1]
        size = 2 * len(self.frequencies)

        def dense(name: str, features: int, scale: float = _SCALE, bias: bool = False) -> Any:
            return nn.Dense(features, bias, kernel_init=nn.initializers.normal(scale), name=name)

        def heads(name: str, count: int, x: jax.Array) -> jax.Array:
            return dense(name, count * size, bias=self.qkv_bias)(x).reshape(-1, length, count, size)

        x = nn.RMSNorm(self.norm_eps, name="attention_norm")(x_NxD)
        q = _rotated(heads("query", self.heads, x), self.frequencies)
        k = _rotated(heads("key", self.kv_heads, x), self.frequencies)
        shared = functools.partial(jnp.repeat, repeats=self.heads // self.kv_heads, axis=2)
        qkv = jnp.stack([q, shared(k), shared(heads("value", self.kv_heads, x))], 2)
        mixed = attend(qkv, True, self.fused_attention, self.temperature)
        x_NxD += dense("attention_out", width, self.output_scale)(mixed)

        x = nn.RMSNorm(self.norm_eps, name="mlp_norm")(x_NxD)
        hidden = nn.silu(dense("mlp_gate", self.mlp_width)(x)) * dense("mlp_in", self.mlp_width)(x)
        return x_NxD + dense("mlp_out", width, self.output_scale)(hidden)


class Llama(nn.Module):
    """Llama's architecture: RMSNorm, rotary positions, SwiGLU and grouped key heads."""

    num_classes: int
    layers: Size = 2
    width: Size = 64
    heads: Size = 2
    context: Size = 32
    kv_heads: Size | None = None
    head_size: Size | None = None
    mlp_width: Size | None = None
    tie_embeddings: bool = True
    norm_eps: Positive = 1e-5
    rope_base: Positive = 10_000
    rope_scaling: Annotated[tuple[Positive, ...], Field(min_length=4, max_length=4)] | None = None
    qkv_bias: bool = False
    fused_attention: bool = False
    mup_base: dict[str, Any] | None = None
    recomputes_blocks = True

    def _head_size(self) -> int:
        if not self.head_size:
            check_heads(self.heads, self.width)
        if self.heads % (self.kv_heads or self.heads):
            message = f"{self.heads} heads cannot share {self.kv_heads} key heads equally"
            raise SettingError(message, "make `kv_heads` a divisor of `heads`", "kv_heads")
        size = self.head_size or self.width // self.heads
        if size % 2:
            message = f"a head of size {size} cannot be rotated in pairs"
            raise SettingError(message, "make `width` / `heads` an even number", "heads")
        return size

    @nn.compact
    def __call__(self, tokens_BxL: jax.Array, train: bool = False) -> jax.Array:
        check_depth("layers", self.layers)
        check_tokens("llama", tokens_BxL)
        frequencies = _frequencies(self._head_size(), self.rope_base, self.rope_scaling)
        base = self.clone(parent=None, **(self.mup_base or {}))
        temperature = mup_temperature(self._head_size(), base._head_size())
        # Rounding to 256 is the custom, but would give all small models the same layer.
        multiple = 8
        if self.width >= 512:
            multiple = 256
        mlp_width = self.mlp_width or math.ceil(8 * self.width // 3 / multiple) * multiple
        normal = nn.initializers.normal(_SCALE)

        embed = nn.Embed(self.num_classes, self.width, embedding_init=normal, name="tokens")
        x_NxD = embed(tokens_BxL.reshape(-1))
        for layer in range(self.layers):
            x_NxD = recomputed(LlamaBlock, static=(2,))(
                heads=self.heads,
                kv_heads=self.kv_heads or self.heads,
                frequencies=tuple(frequencies),
                mlp_width=mlp_width,
                norm_eps=self.norm_eps,
                qkv_bias=self.qkv_bias,
                fused_attention=self.fused_attention,
                output_scale=_SCALE / math.sqrt(2 * self.layers),
                temperature=temperature,
                name=f"block_{layer}",
            )(x_NxD, tokens_BxL.shape[1])
        x_NxD = nn.RMSNorm(self.norm_eps, name="final_norm")(x_NxD)
        if self.tie_embeddings:
            logits_NxV = embed.attend(x_NxD)
        else:
            logits_NxV = nn.Dense(self.num_classes, False, kernel_init=normal, name="head")(x_NxD)
        return logits_NxV.reshape(*tokens_BxL.shape, self.num_classes)
