"""NorMuon (Li et al., arXiv:2510.05491): Muon with each neuron's step brought to one size."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.declarations import Beta, Count, NonNegative, Positive, sensitive
from optbench.backends.jax.optim.interface import OwnRates, Tree
from optbench.backends.jax.optim.muon import as_matrix, orthogonal_momentum
from optbench.backends.jax.optim.schedules import LearningRate
from optbench.backends.jax.optim.stacks import per_layer
from optbench.backends.jax.optim.two_rules import Rule, hidden_and_rest, hidden_only

_FLOOR = 1e-10  # an idle neuron has a step of zero, which must stay zero


class NeuronState(NamedTuple):
    nu: Tree  # a row or a column for each matrix


def _scale_by_neuron(roles: Tree, b2: float, average_over: str) -> optax.GradientTransformation:
    def mean_square(step: jax.Array, role: str) -> jax.Array:
        matrix = as_matrix(step, role)
        inputs, outputs = matrix.shape
        axis = 0
        if average_over == "shorter" and outputs < inputs:
            axis = 1
        return jnp.mean(matrix**2, axis, keepdims=True)

    def evened(step: jax.Array, nu: jax.Array, role: str) -> jax.Array:
        scaled = as_matrix(step, role) / jnp.sqrt(jnp.maximum(nu, _FLOOR))
        restore = jnp.linalg.norm(step) / jnp.maximum(jnp.linalg.norm(scaled), _FLOOR)
        return restore * scaled.reshape(step.shape)

    def init(params: Tree) -> NeuronState:
        return NeuronState(optax.tree.zeros_like(jax.tree.map(mean_square, params, roles)))

    def update(steps: Tree, state: NeuronState, params: Tree = None) -> tuple[Tree, NeuronState]:
        nu = optax.tree.update_moment(jax.tree.map(mean_square, steps, roles), state.nu, b2, 1)
        return jax.tree.map(evened, steps, nu, roles), NeuronState(nu)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


@per_layer
@sensitive(
    "beta", "b2", "adam_b1", "adam_b2", learning_rate=(1e-3, 1e-1), adam_learning_rate=(3e-4, 1e-1)
)
def normuon(
    learning_rate: LearningRate,
    roles: Tree,
    decay_rates: Tree,
    beta: Beta = 0.95,
    b2: Beta = 0.95,
    average_over: Literal["shorter", "inputs"] = "shorter",
    nesterov: bool = True,
    ns_steps: Count = 5,
    adam_learning_rate: NonNegative = 3e-4,
    adam_b1: Beta = 0.9,
    adam_b2: Beta = 0.95,
    eps: Positive = 1e-8,
) -> OwnRates:
    """Muon with a second moment per neuron on `linear` and `conv` weights, AdamW on all else.

        u = Muon's step
        v = b2 v + (1 - b2) mean(u², over one axis)
        step = u / sqrt(max(v, 1e-10)), rescaled to the norm of u

    The mean is over the shorter axis, as in modded-nanogpt, because orthogonalisation leaves only
    the short rows or columns uneven. The authors have `average_over: inputs`, which differs where
    a layer has fewer outputs than inputs. The step keeps its norm, as in their code, so Muon's
    rates carry over; their paper sets its RMS to 0.2. They add 1e-10 to the root in place of the
    floor, and iterate in bfloat16 where this uses float32. `eps` is AdamW's.
    """
    direction = optax.chain(
        orthogonal_momentum(roles, beta, nesterov, ns_steps),
        _scale_by_neuron(hidden_only(roles), b2, average_over),
    )
    adam = optax.scale_by_adam(adam_b1, adam_b2, eps)
    rest = Rule("adamw", adam, learning_rate.with_peak(adam_learning_rate))
    return hidden_and_rest(Rule("normuon", direction, learning_rate), rest, roles, decay_rates)
