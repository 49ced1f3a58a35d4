"""Those of optax's own functions that a recipe cannot name as they are."""

from collections.abc import Callable
from typing import Any, Literal

import optax

from optbench.recipe.arguments import SettingError, parameters

COUPLED = "adds its weight decay to the gradient, as `l2` does"
EACH_EXAMPLE = "it needs a gradient for each example, and gets only their mean here"
NOISE_ALONE = "`optax:noisy_sgd` adds noise without clipping each example"
_COUPLING = {
    *(optax.adadelta, optax.lars, optax.contrib.cocob, optax.contrib.dog, optax.contrib.dowg),
    *(optax.contrib.madgrad, optax.contrib.schedule_free_sgd),
}


def polyak_sgd(
    learning_rate: float,
    scaling: float = 1.0,
    f_min: float = 0.0,
    eps: float = 0.0,
    variant: Literal["sps", "sps+"] = "sps",
) -> optax.GradientTransformation:
    """Its only rate is the most that a step may take."""
    return optax.polyak_sgd(learning_rate, scaling, f_min, eps, variant)


def usable(found: Callable[..., Any], kind: str) -> Callable[..., Any]:
    """The function to call for one that `kind` names, if that is an optimizer at all."""
    if not kind.startswith(("optax:", "optax.")):
        return found
    if found is optax.polyak_sgd:
        return polyak_sgd
    if found is optax.contrib.dpsgd:
        raise SettingError(EACH_EXAMPLE, NOISE_ALONE, "type")
    with_a_rate = optax.contrib.schedule_free, optax.scale_by_rprop
    if "learning_rate" not in parameters(found) or found in with_a_rate:
        hint = "assemble it in a function `make(learning_rate)`: see docs/reference/optax.md"
        raise SettingError(f"`{kind}` wraps an optimizer, or is a part of one", hint, "type")
    return found


def couples_decay(function: Callable[..., Any]) -> bool:
    return any(function is one for one in _COUPLING)


def decays_only_matrices(function: Callable[..., Any]) -> bool:
    return function is optax.contrib.muon
