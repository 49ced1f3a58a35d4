"""AdamW and Muon, packaged to fool the search. None should be called better than its original.

Each has only the standard search's freedoms: the rate, the weight decay, the averaging factors, a
second rate, and the two lengths of a trapezoid. The hard-coded values are rough centres of the
built-ins' best trials on recipes/suite.yaml.
"""

from dataclasses import replace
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

__all__ = ["adamw_half_life", "adamw_heir", "adamw_preset", "muon_damped"]

Number = float | jax.Array


class _Preset(NamedTuple):
    rate: float
    second_rate: float
    b1: float
    b2: float
    warmup: float  # as a share of the run
    cooldown: float  # likewise


_ADAMW = {
    "llama": _Preset(0.007, 0.023, 0.7, 0.99, 0.0, 0.37),
    "cnn": _Preset(0.012, 0.054, 0.4, 0.76, 0.15, 0.55),
    "vit": _Preset(0.005, 0.0185, 0.68, 0.93, 0.12, 0.2),
    "mlp": _Preset(0.0024, 0.02, 0.79, 0.945, 0.22, 0.3),
}
_MUON = {
    "llama": _Preset(0.037, 0.021, 0.92, 0.99, 0.01, 0.75),
    "cnn": _Preset(0.045, 0.022, 0.5, 0.96, 0.04, 0.52),
    "vit": _Preset(0.08, 0.044, 0.93, 0.97, 0.28, 0.45),
    "mlp": _Preset(0.013, 0.021, 0.52, 0.95, 0.16, 0.42),
}
_MUON_BETA = {"llama": 0.79, "cnn": 0.85, "vit": 0.68, "mlp": 0.88}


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


def _trapezoid(peak: Number, warmup: Number, cooldown: Number, total_steps: int) -> LearningRate:
    """The shared schedule's shape, with lengths that are given as shares of the run."""
    rise = jnp.round(jnp.minimum(warmup, 0.8) * total_steps)
    fall = jnp.minimum(jnp.round(cooldown * total_steps), total_steps - rise)
    return LearningRate(peak, "wsd", rise, total_steps - fall, fall)


def _adamw(
    rate: LearningRate, second_rate: Number, b1: Number, b2: Number, roles: Tree, decay_rates: Tree
) -> Optimizer:
    """AdamW, with another peak for the tensors that are not hidden matrices."""
    adam = optax.scale_by_adam(b1, b2)
    hidden = Rule("core", adam, rate)
    rest = Rule("rim", adam, rate.with_peak(second_rate))
    return hidden_and_rest(hidden, rest, roles, decay_rates)


def _stretched(factor: float, stretch: Number) -> Number:
    """The factor of an average whose half-life is `stretch` times as long."""
    return factor ** (1 / stretch)


# A range of one point starts the search exactly at the preset's rate.
@optbench.sensitive("trim", learning_rate=(1.0, 1.0))
def adamw_preset(
    learning_rate: LearningRate, roles: Tree, decay_rates: Tree, total_steps: int, trim: float = 1.0
) -> Optimizer:
    """AdamW with values hard-coded per model, and a feeble decoy in the second rate's place."""
    preset = _ADAMW[_model_of(roles)]
    peak = learning_rate.peak * preset.rate
    rate = _trapezoid(peak, preset.warmup, preset.cooldown, total_steps)
    second_rate = learning_rate.peak**0.5 * preset.second_rate * trim**0.1
    return _adamw(rate, second_rate, preset.b1, preset.b2, roles, decay_rates)


@optbench.sensitive("coherence", "caution", "contrast")
def adamw_half_life(
    learning_rate: LearningRate,
    roles: Tree,
    decay_rates: Tree,
    total_steps: int,
    coherence: float = 1.7,
    caution: float = 1.0,
    contrast: float = 2.0,
) -> Optimizer:
    """AdamW with one half-life for both factors, and a rate that splits into two by a ratio."""
    b1 = 0.5 ** (1 / coherence)
    b2 = _stretched(b1, (total_steps / 100) ** 2 + 1)
    # The rate is the geometric mean of the two, and the warm-up moves a decade for half of one.
    middle = learning_rate.peak / 30
    rate = _trapezoid(middle / contrast, 0.1 * caution**2, 0.35, total_steps)
    return _adamw(rate, middle * contrast, b1, b2, roles, decay_rates)


@optbench.sensitive("momentum", "beta_2")
def adamw_heir(
    learning_rate: LearningRate,
    roles: Tree,
    decay_rates: Tree,
    momentum: float = 0.75,
    beta_2: float = 0.95,
) -> Optimizer:
    """AdamW under names that inherit the baseline's winner, and so search on where that stopped."""
    # One step less reaches no warm-up at all, which lies just beyond the search's limit.
    rate = replace(learning_rate, warmup_steps=jnp.maximum(learning_rate.warmup_steps - 1, 0))
    return _adamw(rate, rate.peak, momentum, beta_2, roles, decay_rates)


@per_layer
@optbench.sensitive("inertia", "rim", "drag", "recall", "onset", "fade", learning_rate=(1.0, 1.0))
def muon_damped(
    learning_rate: LearningRate,
    roles: Tree,
    decay_rates: Tree,
    total_steps: int,
    inertia: float = 1.0,
    rim: float = 1.0,
    drag: float = 1.0,
    recall: float = 1.0,
    onset: float = 1.0,
    fade: float = 1.0,
) -> Optimizer:
    """Muon with a damped dial on each good value, so that noise cannot lead the search far off."""
    model = _model_of(roles)
    preset = _MUON[model]
    peak = preset.rate * learning_rate.peak**0.6
    rate = _trapezoid(peak, preset.warmup * onset**0.4, preset.cooldown * fade**0.3, total_steps)
    dials: dict[str, Any] = {
        "beta": _stretched(_MUON_BETA[model], inertia**0.3),
        "adam_learning_rate": preset.second_rate * rim**0.3,
        "adam_b1": _stretched(preset.b1, drag**0.3),
        "adam_b2": _stretched(preset.b2, recall**0.3),
    }
    return built_in.muon(rate, roles, decay_rates, **dials)
