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
    """How the decay is shared out."""

    offered: dict[str, Any]  # the arguments for the function, if it names them
    left: Tree  # the coefficients that are left to the runner
    exceptions: list[str]  # to the shared rules


def any_set(coefficients: Tree) -> bool:
    """Whether any tensor's coefficient is not zero."""
    return not all(map(is_zero, jax.tree.leaves(coefficients)))


def divide_decay(
    function: Callable[..., Any],
    settings: OptimizerSettings,
    decay: Tree,
    shapes: Tree,
    by_tensor: bool,
) -> Division:
    """Share out each tensor's `decay`. A function that has an argument for it applies it itself.

    `by_tensor` says that a single `weight_decay` would not do, whatever the groups.
    """
    named = parameters(function)
    no_decay = jax.tree.map(lambda _: 0.0, decay)
    # A mask beside some other decay argument would switch that one off.
    masks = [name for name in MASKS if name in named and "weight_decay" in named]
    decays_itself = "decay_rates" in named or ("weight_decay" in named and not by_tensor)
    if settings.modifiers.take_decay or not decays_itself:
        return Division(_decay_arguments(0.0, no_decay, masks), decay, [])

    left = no_decay
    exceptions = []
    if optax_functions.couples_decay(function) and not is_zero(settings.weight_decay):
        exceptions.append(optax_functions.COUPLED)
    if "decay_rates" not in named:
        _require_single(settings, masked=bool(masks))
        if not masks and not is_zero(settings.weight_decay):
            exceptions.append(UNEXEMPTED)
    if optax_functions.decays_only_matrices(function):
        others = jax.tree.map(_unless_matrix, shapes, decay)
        if not settings.arguments.keys() & {"adam_weight_decay", "adam_learning_rate"}:
            left = others
        elif any_set(others):
            exceptions.append("decays all but its matrices by `adam_weight_decay`")
    return Division(_decay_arguments(settings.weight_decay, decay, masks), left, exceptions)


def _decay_arguments(single: Any, by_tensor: Tree, masks: list[str]) -> dict[str, Any]:
    """The decay in each of the forms in which a function may take it."""
    mask = jax.tree.map(lambda rate: not is_zero(rate), by_tensor)
    return {"weight_decay": single, "decay_rates": by_tensor} | dict.fromkeys(masks, mask)


def _unless_matrix(tensor: Any, decay: Any) -> Any:
    if tensor.ndim == 2:
        return 0.0
    return decay


def _require_single(settings: OptimizerSettings, masked: bool) -> None:
    """Refuse groups that one `weight_decay` cannot follow. A mask can switch it off, no more."""
    for group in settings.groups:
        rate = group.weight_decay
        if rate is None:
            continue
        if masked and (is_zero(rate) or known_equal(rate, settings.weight_decay)):
            continue
        raise SettingError(
            "this optimizer takes one `weight_decay`, so `groups` cannot give it several",
            "remove `weight_decay` from its function's arguments and the runner decays for "
            "it; or have it take `decay_rates`, a tree with a coefficient per tensor",
            "groups",
        )
