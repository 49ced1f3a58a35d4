"""Muon (Jordan et al., 2024): orthogonalised momentum for hidden weights, AdamW for the rest."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.optim.declarations import Beta, Count, NonNegative, Positive, sensitive
from optbench.optim.interface import Optimizer, Tree, add_decay
from optbench.optim.schedules import LearningRate
from optbench.optim.stacks import per_layer

# The authors' quintic. It trades exact convergence for speed: singular values end near 1.
_A, _B, _C = 3.4445, -4.7750, 2.0315


class MuonState(NamedTuple):
    updates: jax.Array
    inner: Any


def orthogonalize(matrix: jax.Array, steps: int) -> jax.Array:
    """Newton-Schulz iteration toward the nearest semi-orthogonal matrix."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (jnp.linalg.norm(x) + 1e-7)

    def iterate(_: int, x: jax.Array) -> jax.Array:
        gram = x @ x.T
        return _A * x + (_B * gram + _C * gram @ gram) @ x

    x = jax.lax.fori_loop(0, steps, iterate, x)
    return x.T if tall else x


def inputs_of(shape: tuple[int, ...], role: str) -> int:
    """The number of rows when a kernel is read as inputs × outputs."""
    if role == "conv":
        return math.prod(shape[:-1])
    # Flax's attention splits either side into heads; the squarest reading undoes that.
    sides = [math.prod(shape[:cut]) for cut in range(1, len(shape))]
    return min(sides, key=lambda rows: max(rows, math.prod(shape) // rows))


@per_layer
@sensitive("beta", learning_rate=(1e-3, 1e-1), adam_learning_rate=(3e-4, 1e-1))
def muon(
    learning_rate: LearningRate,
    roles: Tree,
    decay_rates: Tree,
    beta: Beta = 0.95,
    nesterov: bool = True,
    ns_steps: Count = 5,
    adam_learning_rate: NonNegative = 3e-4,
    adam_b1: Beta = 0.9,
    adam_b2: Beta = 0.95,
    eps: Positive = 1e-8,
) -> Optimizer:
    """Orthogonalised momentum on `linear` and `conv` weights, AdamW on all else.

    The step is `orthogonalize(momentum) * sqrt(max(1, outputs / inputs))`. Both parts follow
    the same schedule, each from its own peak, and each decays at its own rate. The iteration
    runs in float32, where the authors use bfloat16.
    """
    routes = jax.tree.map(lambda role: "muon" if role in ("linear", "conv") else "adamw", roles)
    rates = {"muon": learning_rate, "adamw": learning_rate.with_peak(adam_learning_rate)}
    moments = optax.partition(
        {"muon": optax.trace(beta, nesterov), "adamw": optax.scale_by_adam(adam_b1, adam_b2, eps)},
        routes,
    )

    def direction(moment: jax.Array, role: str, route: str) -> jax.Array:
        if route == "adamw":
            return moment
        matrix = moment.reshape(inputs_of(moment.shape, role), -1)
        gain = math.sqrt(max(1, matrix.shape[1] / matrix.shape[0]))
        return gain * orthogonalize(matrix, ns_steps).reshape(moment.shape)

    def init(params: Tree) -> MuonState:
        return MuonState(jnp.zeros((), jnp.int32), moments.init(params))

    def update(grads: Tree, state: MuonState, params: Tree) -> tuple[Tree, MuonState]:
        smoothed, inner = moments.update(grads, state.inner, params)
        steps = add_decay(jax.tree.map(direction, smoothed, roles, routes), params, decay_rates)
        now = {route: schedule(state.updates) for route, schedule in rates.items()}
        updates = jax.tree.map(lambda step, route: -now[route] * step, steps, routes)
        return updates, MuonState(state.updates + 1, inner)

    return Optimizer(optax.GradientTransformation(init, update), routes=routes)  # type: ignore[arg-type]
