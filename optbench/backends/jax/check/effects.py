"""Finding the hyperparameters that an optimizer takes and then ignores."""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args, get_origin

import jax
import numpy as np

from optbench.backends.jax.check.rig import Rig
from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.backends.jax.training.chains import seed_key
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
    named, bridged = parameters(function), is_pytorch(function)
    values = {name: p.default for name, p in named.items() if name not in SUPPLIED}
    values |= {"learning_rate": rig.settings.learning_rate, "weight_decay": 0.1}
    values |= rig.settings.arguments
    # With a momentum of zero, `nesterov` would seem idle.
    base = {
        name: 0.1 if value == 0 and isinstance(value, float) else value
        for name, value in values.items()
    }
    base = {k: v for k, v in base.items() if isinstance(v, int | float | str)}

    def weights(changes: dict[str, Any]) -> bytes:
        params = rig.start(changes).advance_to(_STEPS).state.params
        return b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(params))

    def program(changes: dict[str, Any]) -> str:
        # Comparing programs is much quicker than compiling one for each value of a switch.
        chains = rig.chains(changes)
        rehearse = jax.jit(lambda key, params: chains.rehearse(key, {}, params, []))
        return str(rehearse.lower(seed_key(0), chains.task.shapes).as_text())

    references: dict[Callable[..., Any], Any] = {weights: weights(base), program: program(base)}
    verdicts: dict[str, bool | None] = {}
    for name, value in ({**values, **base}).items():
        if name in named:
            annotation = named[name].annotation
        else:
            annotation = inspect.Parameter.empty
        if isinstance(value, float) and math.isfinite(value):
            observe = weights
        else:
            observe = program
        if bridged and observe is program:  # such as `foreach`, which rightly changes nothing
            verdicts[name] = None
            continue
        start, reference = base, references[observe]
        if name == "learning_rate":
            # The runner's decay uses the rate, and would hide an optimizer that does not.
            start = {**base, "weight_decay": 0.0}
            reference = observe(start)
        verdict = None
        for other in _alternatives(value, annotation):
            try:
                verdict = observe({**start, name: other}) != reference
            except Exception:  # a value that the optimizer refuses says nothing
                continue
            if verdict:
                break
        verdicts[name] = verdict
    return verdicts
