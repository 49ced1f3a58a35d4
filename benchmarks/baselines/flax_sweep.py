"""A sweep as a researcher would write it in Flax and optax: a jitted step per trial."""

import sys
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

LAYERS, WIDTH, HEADS, CONTEXT, BATCH, STEPS, TRIALS = 2, 64, 2, 32, 16, 600, 16
EVAL_EVERY, EVAL_WINDOWS = 100, 256


class GPT(nn.Module):
    vocabulary: int

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        init = nn.initializers.normal(0.02)
        embed = nn.Embed(self.vocabulary, WIDTH, embedding_init=init)
        x = embed(tokens) + nn.Embed(CONTEXT, WIDTH, embedding_init=init)(jnp.arange(CONTEXT))[None]
        for _ in range(LAYERS):
            qkv = nn.Dense(3 * WIDTH, False, kernel_init=init)(nn.LayerNorm(use_bias=False)(x))
            q, k, v = jnp.split(qkv.reshape(*x.shape[:2], 3 * HEADS, -1), 3, axis=2)
            mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
            x += nn.Dense(WIDTH, False, kernel_init=init)(mixed)
            hidden = nn.Dense(4 * WIDTH, False, kernel_init=init)(nn.LayerNorm(use_bias=False)(x))
            x += nn.Dense(WIDTH, False, kernel_init=init)(nn.gelu(hidden))
        return embed.attend(nn.LayerNorm(use_bias=False)(x))


def main(path: str) -> None:
    with open(path, "rb") as file:
        symbols, tokens = np.unique(np.frombuffer(file.read(), np.uint8), return_inverse=True)
    cut = int(0.9 * len(tokens))
    train, val = tokens[:cut], tokens[cut:]
    span = np.arange(CONTEXT + 1)
    val_windows = val[CONTEXT * np.arange(EVAL_WINDOWS)[:, None] + span]
    model = GPT(len(symbols))
    init = jax.jit(model.init)

    @jax.jit
    def loss(params: Any, windows: jax.Array) -> jax.Array:
        logits = model.apply(params, windows[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, windows[:, 1:]).mean()

    def trial(rate: float) -> list[float]:
        params = init(jax.random.key(0), val_windows[:1, :-1])
        schedule = optax.warmup_cosine_decay_schedule(0, rate, STEPS // 10, STEPS, rate / 10)
        matrices = jax.tree.map(lambda p: p.ndim > 1, params)
        adamw = optax.adamw(schedule, b2=0.95, weight_decay=0.1, mask=matrices)
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), adamw)
        state, rng = optimizer.init(params), np.random.default_rng(0)

        @jax.jit
        def step(params: Any, state: Any, windows: jax.Array) -> tuple[Any, Any]:
            updates, state = optimizer.update(jax.grad(loss)(params, windows), state, params)
            return optax.apply_updates(params, updates), state

        curve = [float(loss(params, val_windows))]
        for done in range(1, STEPS + 1):
            offsets = rng.integers(len(train) - CONTEXT, size=(BATCH, 1))
            params, state = step(params, state, train[offsets + span])
            if done % EVAL_EVERY == 0:
                curve.append(float(loss(params, val_windows)))
        return curve

    for rate in np.geomspace(1e-3, 3e-2, TRIALS):
        print(f"{rate:.4f} {trial(float(rate))[-1]:.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
