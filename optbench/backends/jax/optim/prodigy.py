"""Prodigy (Mishchenko and Defazio, arXiv:2306.06101): optax's, with decay per tensor."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, Positive, sensitive
from optbench.backends.jax.optim.interface import (
    Optimizer,
    OwnRates,
    Tree,
    add_decay,
    decay_factors,
)


@sensitive("b1", "b2", learning_rate=(0.1, 10))
def prodigy(
    learning_rate: optax.Schedule,
    decay_rates: Tree,
    b1: Beta = 0.9,
    b2: Beta = 0.999,
    eps: Positive = 1e-8,
    estim_lr0: Positive = 1e-6,
    estim_lr_coef: Positive = 1.0,
    safeguard_warmup: bool = False,
) -> Optimizer:
    """Adam that estimates its own step size; `learning_rate` multiplies the estimate.

    It has bias correction, which the authors' code leaves off by default. The decay is
    multiplied by the estimated step size, as theirs is.
    """
    inner = optax.contrib.prodigy(
        learning_rate,
        (b1, b2),
        eps=eps,
        estim_lr0=estim_lr0,
        estim_lr_coef=estim_lr_coef,
        safeguard_warmup=safeguard_warmup,
    )

    def step_size(state: Any) -> jax.Array:
        t = state.count + 1
        return state.estim_lr * learning_rate(state.count) * jnp.sqrt(1 - b2**t) / (1 - b1**t)

    def update(grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        updates, new = inner.update(grads, state, params)
        rate = step_size(state)
        shrink = decay_factors(decay_rates, jax.tree.map(lambda _: rate, decay_rates))
        # optax divides 0 by 0 while the gradients or the rate have all been zero, as on the
        # first step of a warm-up. Nothing has moved then, so the estimate stands.
        idle = optax.tree.norm(new.grad_sum, ord=1) == 0
        updates = jax.tree.map(lambda u: jnp.where(idle, 0, u), updates)
        new = new._replace(estim_lr=jnp.where(idle, state.estim_lr, new.estim_lr))
        return add_decay(updates, params, shrink), new

    return OwnRates(
        optax.GradientTransformation(inner.init, update),  # type: ignore[arg-type]
        diagnostics=lambda state: {"estimated_rate": state.estim_lr},
        rates=lambda state: jax.tree.map(lambda _: step_size(state), decay_rates),
    )
