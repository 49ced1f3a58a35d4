"""Muon (Jordan et al., 2024): orthogonalised momentum for hidden weights, AdamW for the rest."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, Count, NonNegative, Positive, sensitive
from optbench.backends.jax.optim.interface import OwnRates, Tree
from optbench.backends.jax.optim.schedules import LearningRate
from optbench.backends.jax.optim.stacks import per_layer
from optbench.backends.jax.optim.two_rules import Rule, hidden_and_rest, hidden_only

# The authors' quintic. It trades exact convergence for speed: singular values end near 1.
_A = 3.4445
_B = -4.7750
_C = 2.0315


def orthogonalize(matrix: jax.Array, steps: int) -> jax.Array:
    """Newton-Schulz iteration toward the nearest semi-orthogonal matrix."""
    tall = matrix.shape[0] > matrix.shape[1]
    if tall:
        x = matrix.T
    else:
        x = matrix
    x = x / (jnp.linalg.norm(x) + 1e-7)

    def iterate(_: int, x: jax.Array) -> jax.Array:
        gram = x @ x.T
        return _A * x + (_B * gram + _C * gram @ gram) @ x

    x = jax.lax.fori_loop(0, steps, iterate, x)
    if tall:
        return x.T
    return x


def inputs_of(shape: tuple[int, ...], role: str) -> int:
    """The number of rows when a kernel is read as inputs × outputs."""
    if role == "conv":
        return math.prod(shape[:-1])
    # Flax's attention splits either side into heads; the squarest reading undoes that.
    sides = [math.prod(shape[:cut]) for cut in range(1, len(shape))]
    return min(sides, key=lambda rows: max(rows, math.prod(shape) // rows))


def gain(inputs: float, outputs: float) -> float:
    return math.sqrt(max(1, outputs / inputs))


def as_matrix(kernel: jax.Array, role: str) -> jax.Array:
    return kernel.reshape(inputs_of(kernel.shape, role), -1)


def orthogonal_momentum(
    roles: Tree, beta: float, nesterov: bool, ns_steps: int
) -> optax.GradientTransformation:
    """Muon's direction, for the hidden matrices alone."""
    momentum = optax.trace(beta, nesterov)

    def direction(moment: jax.Array, role: str) -> jax.Array:
        matrix = as_matrix(moment, role)
        return gain(*matrix.shape) * orthogonalize(matrix, ns_steps).reshape(moment.shape)

    def update(grads: Tree, state: Any, params: Tree = None) -> tuple[Tree, Any]:
        moments, state = momentum.update(grads, state)
        return jax.tree.map(direction, moments, hidden_only(roles)), state

    # `optax.chain` would nest the state, and stored checkpoints have it as it is here.
    return optax.GradientTransformation(momentum.init, update)  # type: ignore[arg-type]


@per_layer
@sensitive(
    "beta", "adam_b1", "adam_b2", learning_rate=(1e-3, 1e-1), adam_learning_rate=(3e-4, 1e-1)
)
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
) -> OwnRates:
    """Orthogonalised momentum on `linear` and `conv` weights, AdamW on all else.

    The step is `orthogonalize(momentum) * sqrt(max(1, outputs / inputs))`. Both parts follow
    the same schedule, each from its own peak, and each decays at its own rate. The iteration
    runs in float32, where the authors use bfloat16.
    """
    hidden = Rule("muon", orthogonal_momentum(roles, beta, nesterov, ns_steps), learning_rate)
    adam = optax.scale_by_adam(adam_b1, adam_b2, eps)
    rest = Rule("adamw", adam, learning_rate.with_peak(adam_learning_rate))
    return hidden_and_rest(hidden, rest, roles, decay_rates)
