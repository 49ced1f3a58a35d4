"""Who applies the decoupled weight decay: the optimizer's function, or the runner."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from optbench.backends.jax.optim import optax_functions
from optbench.backends.jax.optim.interface import Tree, is_zero, known_equal
from optbench.recipe.arguments import SettingError, parameters
from optbench.recipe.schema import OptimizerSettings

MASKS = ("mask", "weight_decay_mask")
UNEXEMPTED = "applies its own weight decay, without the shared exemptions"


class Division(NamedTuple):
    offered: dict[str, Any]  # to the function, if it names them
    left: Tree  # the runner's coefficients
    exceptions: list[str]


def any_set(coefficients: Tree) -> bool:
    return not all(map(is_zero, jax.tree.leaves(coefficients)))


def divide_decay(
    function: Callable[..., Any],
    settings: OptimizerSettings,
    decay: Tree,
    shapes: Tree,
    by_tensor: bool,
) -> Division:
    """`by_tensor` says that a single `weight_decay` would not do, whatever the groups."""
    named, nothing = parameters(function), jax.tree.map(lambda _: 0.0, decay)
    # A mask beside some other decay argument would switch that one off.
    masks = [name for name in MASKS if name in named and "weight_decay" in named]

    def offer(single: Any, each: Tree) -> dict[str, Any]:
        mask = jax.tree.map(lambda rate: not is_zero(rate), each)
        return {"weight_decay": single, "decay_rates": each, **dict.fromkeys(masks, mask)}

    decays_itself = "decay_rates" in named or ("weight_decay" in named and not by_tensor)
    if settings.modifiers.take_decay or not decays_itself:
        return Division(offer(0.0, nothing), decay, [])
    left, exceptions = nothing, list[str]()
    if optax_functions.couples_decay(function) and not is_zero(settings.weight_decay):
        exceptions.append(optax_functions.COUPLED)
    if "decay_rates" not in named:
        _require_single(settings, masked=bool(masks))
        if not masks and not is_zero(settings.weight_decay):
            exceptions.append(UNEXEMPTED)
    if optax_functions.decays_only_matrices(function):
        others = jax.tree.map(lambda x, rate: 0.0 if x.ndim == 2 else rate, shapes, decay)
        if not settings.arguments.keys() & {"adam_weight_decay", "adam_learning_rate"}:
            left = others
        elif any_set(others):
            exceptions.append("decays all but its matrices by `adam_weight_decay`")
    return Division(offer(settings.weight_decay, decay), left, exceptions)


def _require_single(settings: OptimizerSettings, masked: bool) -> None:
    """A function that takes one `weight_decay` cannot follow every pattern of decay."""
    stated = [group.weight_decay for group in settings.groups if group.weight_decay is not None]
    same = settings.weight_decay
    if any(not masked or not (is_zero(rate) or known_equal(rate, same)) for rate in stated):
        raise SettingError(
            "this optimizer takes one `weight_decay`, so `groups` cannot give it several",
            "remove `weight_decay` from its function's arguments and the runner decays for "
            "it; or have it take `decay_rates`, a tree with a coefficient per tensor",
            "groups",
        )
