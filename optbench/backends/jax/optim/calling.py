"""Calling an optimizer's function and its update as they need, which no signature tells."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax
import optax

from optbench.backends.jax.optim.interface import Optimizer, Tree
from optbench.backends.jax.optim.schedules import LearningRate
from optbench.common.errors import OptbenchError
from optbench.recipe.arguments import parameters, takes_any_keyword

Result = TypeVar("Result")


class Manner(NamedTuple):
    """What an optimizer's function needs that most do not."""

    number: bool = False  # as its rate, in place of a schedule
    typed_key: bool = False  # in place of a raw one
    two_weights: bool = False  # fast and slow ones, as optax's Lookahead has


class FastAndSlow(NamedTuple):
    inner: Any
    slow: Tree


def find_manner(function: Callable[..., Any], attempt: Callable[[Manner], Result]) -> Result:
    """Call `attempt` with each manner, from the plainest, until it raises nothing."""
    # Lookahead warns of plain weights, which it gets only while this search lasts.
    logging.getLogger("absl").addFilter(_not_of_fast_weights)
    takes_key = "key" in parameters(function)
    failures: list[Exception] = []
    for two_weights, typed_key, number in itertools.product((False, True), repeat=3):
        if typed_key and not takes_key:
            continue
        try:
            return attempt(Manner(number, typed_key, two_weights))
        except OptbenchError:
            raise
        except Exception as error:
            failures.append(error)
    with_schedule, with_number = failures[:2]
    # A complaint about the schedule would hide a fault that remains with a number.
    needs_schedule = "not callable" in str(with_number) or isinstance(with_number, AttributeError)
    if LearningRate.__name__ in str(with_schedule) and not needs_schedule:
        raise with_number
    raise with_schedule


def _not_of_fast_weights(record: logging.LogRecord) -> bool:
    return "no attribute `fast`" not in record.getMessage()


def build(
    function: Callable[..., Any], manner: Manner, schedule: LearningRate, given: dict[str, Any]
) -> Optimizer:
    """Call an optimizer's function with the schedule, or its peak, as `learning_rate`."""
    if manner.typed_key:
        given = given | {"key": jax.random.wrap_key_data(given["key"])}
    if manner.number:
        built = function(learning_rate=schedule.peak, **given)
    else:
        built = function(learning_rate=schedule, **given)
    if isinstance(built, Optimizer):
        optimizer = built
    else:
        optimizer = Optimizer(built)
    if not all(hasattr(optimizer.transformation, name) for name in ("init", "update")):
        raise TypeError(f"expected an optax transformation, got {type(built).__name__}")
    if manner.two_weights:
        return _with_slow_weights(optimizer)
    return optimizer


def _with_slow_weights(optimizer: Optimizer) -> Optimizer:
    """The runner trains the fast weights. The slow ones are part of the state, and are scored."""
    inner = optimizer.transformation
    report = optimizer.diagnostics

    def init(params: Tree) -> FastAndSlow:
        return FastAndSlow(inner.init(optax.LookaheadParams.init_synced(params)), params)

    def update(grads: Tree, state: FastAndSlow, params: Tree, **extras: Any) -> Any:
        both = optax.LookaheadParams(fast=params, slow=state.slow)
        updates, after = with_extras(inner.update, (grads, state.inner, both), extras)
        return updates.fast, FastAndSlow(after, optax.apply_updates(state.slow, updates.slow))

    return replace(
        optimizer,
        transformation=optax.GradientTransformationExtraArgs(init, update),  # type: ignore[arg-type]
        eval_params=lambda state, _: state.slow,
        diagnostics=report and (lambda state: report(state.inner)),
    )


def with_extras(update: Callable[..., Any], usual: tuple[Any, ...], extras: dict[str, Any]) -> Any:
    """Call `update` with those extra arguments that it takes.

    An `optax.chain` takes any, and hands them all to parts that may not. Only those that an error
    names as unexpected are left out, so that no other fault can switch a part of a method off.
    """
    if not takes_any_keyword(update):
        extras = {name: value for name, value in extras.items() if name in parameters(update)}
    while True:
        try:
            return update(*usual, **extras)
        except TypeError as error:
            _, _, complaint = str(error).lower().partition("unexpected keyword")
            named, _, _ = complaint.partition("did you mean")
            kept = {name: value for name, value in extras.items() if f"'{name}'" not in named}
            if len(kept) == len(extras):
                raise
            extras = kept
