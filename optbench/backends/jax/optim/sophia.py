"""Sophia (Liu et al., arXiv:2305.14342): momentum over a Hessian diagonal, clipped per element."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, Count, Positive, sensitive
from optbench.backends.jax.optim.interface import Optimizer, Tree, is_zero


class SophiaState(NamedTuple):
    updates: jax.Array
    mu: Tree
    hessian: Tree
    unclipped_share: jax.Array


def _init(params: Tree, mu: Tree) -> SophiaState:
    hessian = optax.tree.zeros_like(params)
    return SophiaState(jnp.zeros((), jnp.int32), mu, hessian, jnp.zeros((), jnp.float32))


def _clipped_step(ratios: Tree, limit: Any, rate: Any) -> tuple[Tree, jax.Array]:
    """The updates, and the share of elements that the clip left alone."""
    if limit is None:
        return optax.tree.scale(-rate, ratios), jnp.ones((), jnp.float32)
    inside = sum(jnp.sum(jnp.abs(r) < limit, dtype=jnp.float32) for r in jax.tree.leaves(ratios))
    updates = jax.tree.map(lambda r: -rate * jnp.clip(r, -limit, limit), ratios)
    return updates, jnp.asarray(inside / float(optax.tree.size(ratios)), jnp.float32)


def _refreshed(due: jax.Array, hessian: Tree, estimate: Callable[[], Tree], b2: float) -> Tree:
    # A conditional, so that the steps between refreshes do not pay for the estimate.
    return jax.lax.cond(
        due, lambda: optax.tree.update_moment(estimate(), hessian, b2, 1), lambda: hessian
    )


def _diagnostics(state: SophiaState) -> dict[str, jax.Array]:
    return {"unclipped_share": state.unclipped_share}


def rademacher_like(key: jax.Array, tree: Tree) -> Tree:
    """Random signs. One draw of packed bits compiles and runs far faster than one per tensor."""
    leaves, structure = jax.tree.flatten(tree)
    words = [math.ceil(leaf.size / 32) for leaf in leaves]
    bits = jax.random.bits(key, (sum(words), 1), jnp.uint32)
    signs = []
    start = 0
    for leaf, count in zip(leaves, words, strict=True):
        own = (bits[start : start + count] >> jnp.arange(32, dtype=jnp.uint32)) & 1
        signs.append(own.ravel()[: leaf.size].reshape(leaf.shape).astype(leaf.dtype) * 2 - 1)
        start += count
    return jax.tree.unflatten(structure, signs)


def hutchinson(obj_fn: Callable[[Tree], jax.Array], params: Tree, key: jax.Array, n: int) -> Tree:
    """The mean of u * (H @ u) over `n` random sign vectors u, which estimates H's diagonal."""

    def sample(index: Any) -> Tree:
        probe = rademacher_like(jax.random.fold_in(key, index), params)
        _, product = jax.jvp(jax.grad(obj_fn), (params,), (probe,))
        return jax.tree.map(lambda u, hu: u * hu / n, probe, product)

    if n == 1:
        return sample(0)
    zeros = optax.tree.zeros_like(params)
    return jax.lax.fori_loop(0, n, lambda i, total: optax.tree.add(total, sample(i)), zeros)


@sensitive("b1", "b2", learning_rate=(1e-4, 3e-2), gamma=(0.01, 100))
def sophia_h(
    learning_rate: optax.Schedule,
    key: jax.Array,
    b1: Beta = 0.965,
    b2: Beta = 0.99,
    gamma: Positive = 0.01,
    eps: Positive = 1e-8,
    clip_threshold: Positive | None = 1.0,
    update_interval: Count = 10,
    num_probes: Count = 1,
    probe_per_device: bool = False,
    mu_dtype: Literal["float32", "bfloat16"] | None = None,
) -> Optimizer:
    """Sophia with Hutchinson's estimate of the Hessian diagonal.

        m = b1 m + (1 - b1) g
        step = clip(m / (1 - b1^t) / max(gamma h, eps), clip_threshold)

    After the steps 1, k + 1, ... the average h takes in a new estimate, made at the parameters
    from before that step. This is `optax.contrib.sophia`'s rule. The paper has Gaussian probes
    and no bias correction.
    """

    def init(params: Tree) -> SophiaState:
        mu = None
        if not is_zero(b1):
            mu = optax.tree.zeros_like(params, mu_dtype)
        return _init(params, mu)

    def update(
        grads: Tree, state: SophiaState, params: Tree, *, obj_fn: Any, device_mean: Any = None
    ) -> tuple[Tree, SophiaState]:
        count = state.updates
        mu = None
        smoothed = grads
        if not is_zero(b1):
            mu = jax.tree.map(lambda m, g: b1 * m.astype(g.dtype) + (1 - b1) * g, state.mu, grads)
            smoothed = optax.tree.bias_correction(mu, b1, count + 1)
        ratios = jax.tree.map(lambda m, h: m / jnp.maximum(gamma * h, eps), smoothed, state.hessian)
        updates, share = _clipped_step(ratios, clip_threshold, learning_rate(count))

        def estimate() -> Tree:
            now = jax.random.fold_in(key, count)
            if not probe_per_device or device_mean is None:
                return hutchinson(obj_fn, params, now, num_probes)

            def on_one_device(own_obj_fn: Any, device: Any) -> Tree:
                return hutchinson(own_obj_fn, params, jax.random.fold_in(now, device), num_probes)

            return device_mean(on_one_device)

        hessian = _refreshed(count % update_interval == 0, state.hessian, estimate, b2)
        return updates, SophiaState(count + 1, optax.tree.cast(mu, mu_dtype), hessian, share)

    return Optimizer(
        optax.GradientTransformationExtraArgs(init, update),  # type: ignore[arg-type]
        diagnostics=_diagnostics,
        period=update_interval,
        # A Hessian-vector product counts as two gradients.
        gradient_evaluations=lambda n: n + 2 * num_probes * math.ceil(n / update_interval),
    )


@sensitive("b1", "b2", learning_rate=(1e-4, 3e-2), rho=(0.01, 100))
def sophia_g(
    learning_rate: optax.Schedule,
    key: jax.Array,
    b1: Beta = 0.965,
    b2: Beta = 0.99,
    rho: Positive = 0.04,
    update_interval: Count = 10,
) -> Optimizer:
    """Sophia with the Gauss-Newton-Bartlett estimate, by the official rule.

        m = b1 m + (1 - b1) g
        step = clip(m / (rho B h + 1e-15), 1)

    B is the number of predictions in a batch: tokens, for a language model. After the steps
    k, 2k, ... h takes in the squared gradient for labels sampled from the model. That gradient
    is not norm-clipped, as in the official README; the official training script clips it.
    """

    def update(
        grads: Tree, state: SophiaState, params: Tree, *, sampled_grad_fn: Any, num_predictions: int
    ) -> tuple[Tree, SophiaState]:
        count = state.updates

        def estimate() -> Tree:
            return jax.tree.map(jnp.square, sampled_grad_fn(params, jax.random.fold_in(key, count)))

        # The start of this update is the end of the last one: new parameters, and a new batch.
        due = (count > 0) & (count % update_interval == 0)
        hessian = _refreshed(due, state.hessian, estimate, b2)
        mu = optax.tree.update_moment(grads, state.mu, b1, 1)
        ratios = jax.tree.map(lambda m, h: m / (rho * num_predictions * h + 1e-15), mu, hessian)
        updates, share = _clipped_step(ratios, 1.0, learning_rate(count))
        return updates, SophiaState(count + 1, mu, hessian, share)

    return Optimizer(
        optax.GradientTransformationExtraArgs(
            lambda params: _init(params, optax.tree.zeros_like(params)),  # type: ignore[arg-type]
            update,  # type: ignore[arg-type]
        ),
        diagnostics=_diagnostics,
        period=update_interval,
        gradient_evaluations=lambda n: n + max(n - 1, 0) // update_interval,
    )
