"""What an optimizer's function may return, built in or plug-in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import optax

Tree = Any  # a pytree shaped like the parameters


@dataclass(frozen=True)
class Optimizer:
    """An optax transformation, with what the runner cannot know about it.

    Attributes:
        transformation: Turns gradients into the updates that are added to the parameters.
        eval_params: `(opt_state, params) -> params`, the weights to evaluate and export.
        diagnostics: `opt_state -> {name: scalar}`, logged at every evaluation.
        learning_rate: The schedule really applied, if it is not the one that was handed in.
        gradient_evaluations: `updates -> total`, for an optimizer that makes passes of its own.
        period: The updates between its costly ones, so that whole cycles are timed.
        routes: A word per parameter that says which rule updates it, or `shapes -> words`.
    """

    transformation: optax.GradientTransformation
    eval_params: Callable[[Any, Tree], Tree] | None = None
    diagnostics: Callable[[Any], Mapping[str, jax.Array]] | None = None
    learning_rate: optax.Schedule | None = None
    gradient_evaluations: Callable[[int], float] | None = None
    period: int = 1
    routes: Tree | Callable[[Tree], Tree] | None = None


@dataclass(frozen=True, kw_only=True)
class OwnRates(Optimizer):
    """One that decays at rates of its own, which a modifier must use when it takes that over.

    `rates` gives each tensor's rate in an update, from the state before it.
    """

    rates: Callable[[Any], Tree]


def routes_of(optimizer: Optimizer, shapes: Tree) -> Tree | None:
    """The name of the rule that trains each of these tensors, if the optimizer says."""
    if callable(optimizer.routes):
        return optimizer.routes(shapes)
    return optimizer.routes


def is_pytorch(function: Callable[..., Any]) -> bool:
    """Whether an optimizer's function stands for a PyTorch class."""
    return hasattr(function, "torch_class")


def is_zero(value: Any) -> bool:
    """Whether a hyperparameter is switched off. A zero is never traced."""
    return value is None or (isinstance(value, int | float) and value == 0)


def known_equal(a: Any, b: Any) -> bool:
    """Whether two hyperparameters are equal, and neither is traced."""
    return isinstance(a, float) and isinstance(b, float) and a == b


def add_decay(tree: Tree, params: Tree, rates: Tree) -> Tree:
    """`tree + rates * params`, tensor by tensor."""

    def added(tensor: jax.Array, param: jax.Array, rate: Any) -> jax.Array:
        if is_zero(rate):
            return tensor
        return tensor + rate * param

    return jax.tree.map(added, tree, params, rates)


def decay_factors(decay_rates: Tree, learning_rates: Tree) -> Tree:
    """`-learning_rate * decay` for each tensor, for `add_decay`. A zero stays an untraced zero."""

    def factor(decay: Any, learning_rate: Any) -> Any:
        if is_zero(decay):
            return 0.0
        return -learning_rate * decay

    return jax.tree.map(factor, decay_rates, learning_rates)
