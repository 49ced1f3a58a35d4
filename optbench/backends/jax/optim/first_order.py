"""Optimizers that optax has, set to the conventions of their authors or of PyTorch."""

from typing import TypeAlias

import optax

from optbench.backends.jax.optim.declarations import Beta, Count, NonNegative, Positive, sensitive
from optbench.backends.jax.optim.interface import Tree, add_decay, is_zero

Transformation: TypeAlias = optax.GradientTransformation


def _momentum(momentum: float, nesterov: bool = False) -> Transformation:
    if is_zero(momentum):
        return optax.identity()
    return optax.trace(momentum, nesterov)


@sensitive("momentum", learning_rate=(3e-3, 3))
def sgd(
    learning_rate: optax.Schedule, momentum: Beta = 0.0, nesterov: bool = False
) -> Transformation:
    """Gradient descent, with heavy-ball or Nesterov momentum and no dampening."""
    return optax.chain(_momentum(momentum, nesterov), optax.scale_by_learning_rate(learning_rate))


@sensitive("b1", "b2", learning_rate=(1e-4, 1e-1))
def adam(
    learning_rate: optax.Schedule, b1: Beta = 0.9, b2: Beta = 0.999, eps: Positive = 1e-8
) -> Transformation:
    """Adam. With `weight_decay` it is AdamW; with `l2`, the coupled original."""
    return optax.adam(learning_rate, b1, b2, eps)


@sensitive("b1", "b2", learning_rate=(1e-4, 1e-1))
def nadamw(
    learning_rate: optax.Schedule, b1: Beta = 0.9, b2: Beta = 0.999, eps: Positive = 1e-8
) -> Transformation:
    """Adam with Nesterov momentum, as in AlgoPerf: constant b1, unlike PyTorch's NAdam."""
    return optax.adam(learning_rate, b1, b2, eps, nesterov=True)


@sensitive("momentum", "decay", learning_rate=(3e-5, 3e-2))
def rmsprop(
    learning_rate: optax.Schedule,
    decay: Beta = 0.99,
    eps: Positive = 1e-8,
    momentum: Beta = 0.0,
    centered: bool = False,
) -> Transformation:
    """RMSprop as in PyTorch: eps outside the root, and momentum before the rate."""
    if centered:
        scale = optax.scale_by_stddev
    else:
        scale = optax.scale_by_rms
    return optax.chain(
        scale(decay, eps, eps_in_sqrt=False),
        _momentum(momentum),
        optax.scale_by_learning_rate(learning_rate),
    )


@sensitive(learning_rate=(1e-3, 1))
def adagrad(
    learning_rate: optax.Schedule,
    initial_accumulator_value: NonNegative = 0.0,
    eps: Positive = 1e-10,
) -> Transformation:
    """Adagrad with PyTorch's defaults."""
    # optax adds its eps inside the root.
    return optax.adagrad(learning_rate, initial_accumulator_value, eps**2)


@sensitive("momentum", learning_rate=(1e-3, 1))
def adafactor(
    learning_rate: optax.Schedule,
    decay_rate: Positive = 0.8,
    min_dim_size_to_factor: Count = 128,
    multiply_by_parameter_scale: bool = True,
    clipping_threshold: Positive | None = 1.0,
    momentum: Beta = 0.0,
    eps: Positive = 1e-30,
) -> Transformation:
    """Adafactor: a second moment factored into rows and columns."""
    momentum_or_none = None
    if not is_zero(momentum):
        momentum_or_none = momentum
    return optax.adafactor(
        learning_rate,
        min_dim_size_to_factor,
        decay_rate,
        multiply_by_parameter_scale=multiply_by_parameter_scale,
        clipping_threshold=clipping_threshold,
        momentum=momentum_or_none,
        eps=eps,
    )


@sensitive("b1", "b2", learning_rate=(1e-3, 3e-1))
def lamb(
    learning_rate: optax.Schedule,
    decay_rates: Tree,
    b1: Beta = 0.9,
    b2: Beta = 0.999,
    eps: Positive = 1e-6,
) -> Transformation:
    """LAMB: AdamW's direction, decay included, rescaled to each tensor's norm."""
    return optax.chain(
        optax.scale_by_adam(b1, b2, eps),
        optax.stateless(lambda updates, params: add_decay(updates, params, decay_rates)),
        optax.scale_by_trust_ratio(),
        optax.scale_by_learning_rate(learning_rate),
    )


@sensitive("b1", "b2", learning_rate=(3e-5, 1e-2))
def lion(learning_rate: optax.Schedule, b1: Beta = 0.9, b2: Beta = 0.99) -> Transformation:
    """Lion: the sign of a mix of momentum and gradient."""
    return optax.lion(learning_rate, b1, b2, weight_decay=0.0)


@sensitive("b1", "b2", "b3", learning_rate=(1e-4, 1e-1))
def ademamix(
    learning_rate: optax.Schedule,
    b1: Beta = 0.9,
    b2: Beta = 0.999,
    b3: Beta = 0.9999,
    alpha: NonNegative = 5.0,
    eps: Positive = 1e-8,
) -> Transformation:
    """AdEMAMix: Adam plus a slow second momentum, with constant alpha and b3."""
    return optax.contrib.ademamix(learning_rate, b1, b2, b3, alpha, eps)
