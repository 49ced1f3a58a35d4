"""Scion (Pethick et al., arXiv:2502.07529): steepest descent in a norm that suits each layer."""

import optax

from optbench.backends.jax.optim.declarations import Beta, Count, NonNegative, sensitive
from optbench.backends.jax.optim.interface import OwnRates, Tree
from optbench.backends.jax.optim.muon import orthogonal_momentum
from optbench.backends.jax.optim.schedules import LearningRate
from optbench.backends.jax.optim.stacks import per_layer
from optbench.backends.jax.optim.two_rules import Rule, hidden_and_rest


@per_layer
@sensitive("beta", learning_rate=(1e-3, 1e-1), sign_rate_ratio=(0.04, 1))
def scion(
    learning_rate: LearningRate,
    roles: Tree,
    decay_rates: Tree,
    beta: Beta = 0.95,
    ns_steps: Count = 5,
    sign_rate_ratio: NonNegative = 0.2,
    sign_beta: Beta | None = None,
) -> OwnRates:
    """Orthogonalised momentum on `linear` and `conv` weights, the momentum's sign on all else.

        m = beta m + g
        step = orthogonalize(m) sqrt(max(1, outputs / inputs))    for hidden weights
        step = sign_rate_ratio sign(m)                            for the rest

    This is the form that Marin compared (Wen et al., arXiv:2509.02046). The paper scales a matrix
    by sqrt(outputs / inputs) with no floor, divides the sign by the width, normalises a bias by
    its RMS, and has an initialisation of its own. Its norm constraint is `weight_decay` here,
    which each part applies at its own rate. `sign_beta` defaults to `beta`. The iteration runs in
    float32, where the authors use bfloat16.
    """
    hidden = Rule("scion", orthogonal_momentum(roles, beta, False, ns_steps), learning_rate)
    if sign_beta is None:
        sign_beta = beta
    sign = optax.chain(optax.trace(sign_beta), optax.scale_by_sign())
    rest = Rule("signum", sign, learning_rate.with_peak(sign_rate_ratio * learning_rate.peak))
    return hidden_and_rest(hidden, rest, roles, decay_rates)
