"""Finding the hyperparameters that an optimizer takes and then ignores."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args, get_origin

import jax
import numpy as np

from optbench.backends.jax.check.rig import Rig
from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.backends.jax.training.chain_factory import seed_key
from optbench.recipe.arguments import parameters

_STEPS = 25


def _alternatives(value: Any, annotation: Any) -> Iterator[Any]:
    """Other values to try, from near to far: a threshold may only matter a long way off."""
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (value + 1, 2, 1, 16, 10 * value)
    elif isinstance(value, float):
        yield from (value / 2, 0.01, value * 1e4, value * 1e-4, 0.7, 100.0)
    for option in (annotation, *get_args(annotation)):
        if get_origin(option) is Literal:
            yield from get_args(option)
        elif value is None and float in (option, *get_args(option)):
            yield 0.5


def effects(rig: Rig) -> dict[str, bool | None]:
    """Whether each hyperparameter changes anything; None if no other value could be tried."""
    function = optimizer_function(rig.settings.type)
    named = parameters(function)
    values = {name: given.default for name, given in named.items() if name not in SUPPLIED}
    values |= {"learning_rate": rig.settings.learning_rate, "weight_decay": 0.1}
    values |= rig.settings.arguments
    for name, value in values.items():
        if isinstance(value, float) and value == 0:
            values[name] = 0.1  # with a momentum of zero, `nesterov` would seem idle
    base = {name: value for name, value in values.items() if isinstance(value, int | float | str)}

    weights = functools.partial(_weights, rig)
    program = functools.partial(_program, rig)
    base_weights = weights(base)
    base_program = program(base)
    found: dict[str, bool | None] = {}
    for name, value in values.items():
        annotation = None
        if name in named:
            annotation = named[name].annotation
        others = _alternatives(value, annotation)
        if name == "learning_rate":
            # The runner's decay uses the rate, and would hide an optimizer that does not.
            no_decay = {**base, "weight_decay": 0.0}
            found[name] = _has_effect(weights, no_decay, weights(no_decay), name, others)
        elif isinstance(value, float) and math.isfinite(value):
            found[name] = _has_effect(weights, base, base_weights, name, others)
        elif is_pytorch(function):
            found[name] = None  # such as `foreach`, which rightly changes nothing
        else:
            found[name] = _has_effect(program, base, base_program, name, others)
    return found


def _has_effect(
    observe: Callable[[dict[str, Any]], object],
    settings: dict[str, Any],
    reference: object,
    name: str,
    others: Iterator[Any],
) -> bool | None:
    """Whether another value of a setting changes what is observed. None if all are refused."""
    verdict = None
    for other in others:
        try:
            observed = observe({**settings, name: other})
        except Exception:  # a value that the optimizer refuses says nothing
            continue
        if observed != reference:
            return True
        verdict = False
    return verdict


def _weights(rig: Rig, changes: dict[str, Any]) -> bytes:
    """The weights after a short run with these settings."""
    params = rig.start(changes).advance_to(_STEPS).state.params
    return b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(params))


def _program(rig: Rig, changes: dict[str, Any]) -> str:
    """The text of an update's program, which is much quicker to compare than to compile."""
    chains = rig.chains(changes)
    update = jax.jit(lambda key, params: chains.probe_update(key, {}, params, []))
    return str(update.lower(seed_key(0), chains.task.shapes).as_text())
