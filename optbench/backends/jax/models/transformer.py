"""The block that the GPT and the ViT share.

Axes: B batch, L positions, N = B × L, D width, H heads, K = D / H.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from optbench.backends.jax.models import kernels
from optbench.backends.jax.models.fields import check_heads

Activation = Literal["gelu", "gelu_exact", "relu"]
_ACTIVATIONS = {
    "gelu": nn.gelu,
    # Flax goes through erfc, which costs a CPU several times as much.
    "gelu_exact": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "relu": nn.relu,
}


@jax.custom_jvp
def _softmax(x: jax.Array) -> jax.Array:
    """Its derivative in closed form needs fewer passes over the scores than JAX's own."""
    powers = jnp.exp(x - x.max(-1, keepdims=True))
    return powers * (1 / powers.sum(-1, keepdims=True))


@_softmax.defjvp
def _softmax_derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (tangent,) = tangents
    y = _softmax(*primals)
    return y, y * (tangent - (y * tangent).sum(-1, keepdims=True))


def attend(
    qkv_BxLx3xHxK: jax.Array, causal: bool, fused: bool = False, temperature: float = 1
) -> jax.Array:
    """Attention whose scores are divided by √K × `temperature`, as N × D."""
    batch, length, _, heads, size = qkv_BxLx3xHxK.shape
    fuses = kernels.chosen().fuses
    cudnn = fuses and fuses(kernels.Attention(length, size, causal, qkv_BxLx3xHxK.dtype))
    if fused or cudnn:
        q, k, v = (qkv_BxLx3xHxK[:, :, part] for part in range(3))
        scale = 1 / (math.sqrt(size) * temperature)
        implementation: Literal["xla", "cudnn"] = "xla"
        if cudnn:
            implementation = "cudnn"
        mixed = jax.nn.dot_product_attention(
            q, k, v, scale=scale, is_causal=causal, implementation=implementation
        )
        return mixed.reshape(-1, heads * size)
    # A CPU runs products with three axes much faster than those with four.
    q, k, v = (
        x.reshape(batch, length, heads, size).swapaxes(1, 2).reshape(-1, length, size)
        for x in jnp.split(qkv_BxLx3xHxK.reshape(batch * length, -1), 3, 1)
    )
    scores = jnp.einsum("bqk,bpk->bqp", q * (size**-0.5 / temperature), k).astype(jnp.float32)
    if causal:
        scores = scores + jnp.where(jnp.tri(length, dtype=bool), 0.0, -1e30)
    mixed = jnp.einsum("bqp,bpk->bqk", _softmax(scores).astype(v.dtype), v)
    return mixed.reshape(batch, heads, length, size).transpose(0, 2, 1, 3).reshape(-1, heads * size)


def mup_temperature(head_size: float, base_head_size: float) -> float:
    """μP divides scores by K and not by √K, since queries and keys come to line up."""
    return math.sqrt(head_size / base_head_size)


class Block(nn.Module):
    """Self-attention and a feed-forward layer, on activations kept flat as N × D."""

    heads: int
    mlp_width: int
    causal: bool
    post_norm: bool
    bias: bool
    activation: Activation
    dropout: float
    kernel_init: Any
    output_init: Any
    fused_attention: bool = False
    temperature: float = 1
    activate_output: bool = False
    bias_init: Callable[[int], Any] | None = None  # given the layer's number of inputs

    @nn.compact
    def __call__(self, x_NxD: jax.Array, length: int, train: bool) -> jax.Array:
        width = x_NxD.shape[-1]
        check_heads(self.heads, width)

        def dense(name: str, features: int, init: Any, x: jax.Array) -> jax.Array:
            if self.bias_init:
                bias_init = self.bias_init(x.shape[-1])
            else:
                bias_init = nn.initializers.zeros
            layer = nn.Dense(features, self.bias, kernel_init=init, bias_init=bias_init, name=name)
            return layer(x)

        def attention(x: jax.Array) -> jax.Array:
            qkv = dense("qkv", 3 * width, self.kernel_init, x)
            qkv = qkv.reshape(-1, length, 3, self.heads, width // self.heads)
            mixed = attend(qkv, self.causal, self.fused_attention, self.temperature)
            return dense("attention_out", width, self.output_init, mixed)

        def mlp(x: jax.Array) -> jax.Array:
            activate = _ACTIVATIONS[self.activation]
            hidden = activate(dense("mlp_in", self.mlp_width, self.kernel_init, x))
            output = dense("mlp_out", width, self.output_init, hidden)
            if self.activate_output:
                return activate(output)
            return output

        for name, layer in (("attention_norm", attention), ("mlp_norm", mlp)):
            norm = nn.LayerNorm(1e-5, use_bias=self.bias, name=name)
            drop = nn.Dropout(self.dropout, deterministic=not train)
            if self.post_norm:
                x_NxD = norm(x_NxD + drop(layer(x_NxD)))
            else:
                x_NxD = x_NxD + drop(layer(norm(x_NxD)))
        return x_NxD
