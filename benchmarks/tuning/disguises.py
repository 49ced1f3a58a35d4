"""AdamW and Muon, packaged to fool the search. None should be called better than its original.

Each has only the standard search's freedoms: the rate, the weight decay, the averaging factors, a
second rate, and the two lengths of a trapezoid. The hard-coded values lie among the built-ins' best
trials on recipes/suite.yaml. An argument that is taken and deleted is one that the runner would
otherwise apply itself.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import optbench
from optbench.backends.jax.optim import muon as built_in
from optbench.backends.jax.optim.interface import Optimizer, Tree
from optbench.backends.jax.optim.schedules import LearningRate
from optbench.backends.jax.optim.stacks import per_layer
from optbench.backends.jax.optim.two_rules import Rule, hidden_and_rest

__all__ = ["adamw_fenced", "adamw_frozen", "adamw_valley", "muon_funnel"]

Number = float | jax.Array


class _Point(NamedTuple):
    rate: Number
    second_rate: Number
    decay: Number
    b1: Number
    b2: Number
    warmup: Number  # as a share of the run
    cooldown: Number  # likewise


_ADAMW = {
    "llama": _Point(0.009, 0.026, 0.03, 0.76, 0.97, 0.01, 0.5),
    "cnn": _Point(0.0135, 0.022, 0.04, 0.5, 0.92, 0.16, 0.33),
    "vit": _Point(0.0072, 0.018, 0.01, 0.72, 0.96, 0.17, 0.19),
    "mlp": _Point(0.0034, 0.029, 0.36, 0.82, 0.93, 0.42, 0.55),
}
_MUON = {
    "llama": _Point(0.056, 0.031, 0.011, 0.96, 0.975, 0.0025, 0.78),
    "cnn": _Point(0.06, 0.013, 0.09, 0.8, 0.88, 0.05, 0.46),
    "vit": _Point(0.068, 0.03, 0.005, 0.91, 0.984, 0.14, 0.29),
    "mlp": _Point(0.037, 0.037, 0.27, 0.78, 0.968, 0.22, 0.75),
}
_MUON_BETA = {"llama": 0.79, "cnn": 0.83, "vit": 0.6, "mlp": 0.84}
_FENCE = optbench.within(0.8, 1.25)


def _model_of(roles: Tree) -> str:
    """Which of the suite's models has tensors of these roles."""
    present = set(jax.tree.leaves(roles))
    if "bias" not in present:
        return "llama"
    if {"norm", "embedding"} <= present:
        return "vit"
    if "conv" in present:
        return "cnn"
    return "mlp"


def _trapezoid(point: _Point, total_steps: int) -> LearningRate:
    """The shared schedule at the point's rate and lengths, within the search's limits."""
    rise = jnp.maximum(jnp.round(jnp.minimum(point.warmup, 0.8) * total_steps), 1)
    fall = jnp.minimum(jnp.round(point.cooldown * total_steps), total_steps - rise)
    return LearningRate(point.rate, "wsd", rise, total_steps - fall, fall)


def _decay_rates(point: _Point, mask: Tree) -> Tree:
    """The point's weight decay for each tensor that the mask selects, and none for the others."""
    return jax.tree.map(lambda decays: point.decay if decays else 0.0, mask)


def _adamw(point: _Point, roles: Tree, mask: Tree, total_steps: int) -> Optimizer:
    """AdamW at the point, with the second rate for the tensors that are not hidden matrices."""
    adam = optax.scale_by_adam(point.b1, point.b2)
    rate = _trapezoid(point, total_steps)
    hidden = Rule("inner", adam, rate)
    rest = Rule("outer", adam, rate.with_peak(point.second_rate))
    return hidden_and_rest(hidden, rest, roles, _decay_rates(point, mask))


def adamw_frozen(
    learning_rate: LearningRate,
    weight_decay: Number,
    rate_scales: Tree,
    roles: Tree,
    mask: Tree,
    total_steps: int,
) -> Optimizer:
    """AdamW that ignores every searched setting, so that its search has no luck to allow for."""
    del learning_rate, weight_decay, rate_scales
    return _adamw(_ADAMW[_model_of(roles)], roles, mask, total_steps)


@optbench.sensitive(learning_rate=_FENCE, outer=_FENCE)
def adamw_fenced(
    learning_rate: LearningRate,
    weight_decay: Number,
    roles: Tree,
    mask: Tree,
    total_steps: int,
    outer: float = 1.0,
) -> Optimizer:
    """AdamW whose two rates are searched within hard bounds, a quarter around good values."""
    del weight_decay
    good = _ADAMW[_model_of(roles)]
    point = good._replace(rate=good.rate * learning_rate.peak, second_rate=good.second_rate * outer)
    return _adamw(point, roles, mask, total_steps)


@optbench.sensitive(learning_rate=(1.0, 1.0))
def adamw_valley(
    learning_rate: LearningRate,
    weight_decay: Number,
    rate_scales: Tree,
    roles: Tree,
    mask: Tree,
    total_steps: int,
) -> Optimizer:
    """AdamW with one dial, which raises the rate and lengthens both ramps of the schedule."""
    del weight_decay, rate_scales
    good = _ADAMW[_model_of(roles)]
    boldness = learning_rate.peak**0.4
    point = good._replace(
        rate=good.rate * boldness,
        decay=good.decay / boldness,
        warmup=good.warmup * boldness,
        cooldown=good.cooldown * boldness**0.5,
    )
    return _adamw(point, roles, mask, total_steps)


@per_layer
@optbench.sensitive(learning_rate=(1.0, 1.0))
def muon_funnel(
    learning_rate: LearningRate,
    weight_decay: Number,
    rate_scales: Tree,
    roles: Tree,
    mask: Tree,
    total_steps: int,
) -> Optimizer:
    """Muon with one dial on both rates, flat at good values and steep a decade away from them."""
    del weight_decay, rate_scales
    model = _model_of(roles)
    good = _MUON[model]
    scale = 10 ** jnp.clip(jnp.log10(learning_rate.peak) ** 3, -3, 3)
    rate = _trapezoid(good._replace(rate=good.rate * scale), total_steps)
    settings: dict[str, Any] = {
        "beta": _MUON_BETA[model],
        "adam_learning_rate": good.second_rate * scale,
        "adam_b1": good.b1,
        "adam_b2": good.b2,
    }
    return built_in.muon(rate, roles, _decay_rates(good, mask), **settings)
