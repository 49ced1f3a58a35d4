"""Whether this JAX lets the gradients that an optimizer takes itself be counted.

`gradient_count` is built on JAX's interpreters, which any release may change. So it is imported
only for an optimizer that needs it, and is used only once it has counted a known program rightly.
Otherwise the run trains the same, and is stored without a count.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from optbench.backends.jax.optim.interface import Tree
from optbench.common.errors import logger

_GRADIENTS_IN_TRIAL = 12


class GradientCounter(NamedTuple):
    """The functions of `gradient_count`."""

    marked_weights: Callable[[Tree], Tree]
    marked_gradient: Callable[[Tree], Tree]
    with_count: Callable[[Callable[[], Any]], tuple[Any, jax.Array]]


@functools.cache
def gradient_counter() -> GradientCounter | None:
    """The counter, or None if it does not work with this JAX."""
    try:
        from optbench.backends.jax.training.gradient_count import (
            marked_gradient,
            marked_weights,
            with_count,
        )

        counter = GradientCounter(marked_weights, marked_gradient, with_count)
        if int(jax.jit(functools.partial(_trial, counter))(1.0)) == _GRADIENTS_IN_TRIAL:
            return counter
    except Exception:
        logger.debug("gradients could not be counted", exc_info=True)
    logger.warning("with this JAX, the gradients that an optimizer takes itself are not counted")
    return None


def _trial(counter: GradientCounter, start: jax.Array) -> jax.Array:
    """The count of a program that takes gradients in each kind of loop, branch and call."""
    gradient = jax.grad(lambda weight: jax.nn.relu(counter.marked_weights(weight)) ** 2)

    def counted_turn(carry: tuple[int, jax.Array]) -> tuple[int, jax.Array]:
        turns, weight = carry
        return turns + 1, gradient(weight)

    def program() -> jax.Array:
        weight = jax.jit(gradient)(start)  # 1
        weight = jax.checkpoint(gradient)(weight)  # 1
        weight = jax.lax.cond(weight > 0, gradient, jnp.negative, weight)  # 1
        weight, _ = jax.lax.scan(lambda at, _: (gradient(at), None), weight, length=2)  # 2
        _, weight = jax.lax.while_loop(lambda carry: carry[0] < 3, counted_turn, (0, weight))  # 3
        weight = jax.vmap(gradient)(jnp.full(2, weight)).sum()  # 2
        _, product = jax.jvp(gradient, (weight,), (weight,))  # 2
        return product

    _, count = counter.with_count(program)
    return count
