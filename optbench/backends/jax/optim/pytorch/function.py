"""A PyTorch class as an optimizer's function, which recipes, searches and the chain can use.

The function's signature lists the class's settings, so they are checked and searched like any
others. The class takes its step outside the chain, so the function's transformation does nothing.
"""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax
import optax

from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.declarations import sensitive_settings
from optbench.backends.jax.optim.interface import Optimizer, OwnRates, Tree
from optbench.backends.jax.optim.pytorch import generators
from optbench.backends.jax.optim.pytorch.building import Setup, Treatment
from optbench.backends.jax.optim.pytorch.layout import Piece
from optbench.backends.jax.optim.pytorch.probe import HINT, ClassProbe
from optbench.backends.jax.optim.pytorch.signature import (
    EXAMPLE_COUNTS,
    MODULES,
    SECOND_RATE,
    STEP_COUNTS,
    TWO_LISTS,
    USUAL_SECOND_RATE,
    Signature,
)
from optbench.recipe.arguments import SettingError
from optbench.recipe.setting_kinds import MOMENTA, looks_like_factor
from optbench.recipe.spaces import is_number

_SECOND_RATES = (3e-4, 1e-1)  # where the built-in Muon's search starts


@functools.cache
def as_function(kind: type) -> Callable[..., Optimizer]:
    """The function that stands for this class, before its model is known."""
    signature = Signature(kind)
    needs_model = any(signature.requires(name) for name in MODULES)
    if needs_model and "params" in signature.named:
        message = "it needs a PyTorch model beside its tensors, and the model is JAX's here"
        raise SettingError(message, HINT, "type")
    if signature.routes_itself and not signature.takes_two_lists:
        signature.routes_itself = not _holds_on_one_layer(signature, ClassProbe.ignores_use_muon)
    return function_of(signature)


def function_of(
    signature: Signature, by_own_rule: Tree | None = None, takes_scales: bool = True
) -> Callable[..., Optimizer]:
    """A function whose `Optimizer` tells the chain of the class's rates, routes and average.

    `by_own_rule` says of each tensor whether the class's rule trains it, if Adam trains the others.
    Without `takes_scales` the runner scales the step, as it must where it adds a decay to that.
    """
    defaults = default_arguments(signature)
    eval_params = None
    if signature.has_modes:
        eval_params = _copied

    def function(learning_rate: Any, **given: Any) -> Optimizer:
        if by_own_rule is None:
            return Optimizer(optax.identity(), eval_params)
        second_peak = (defaults | given).get(signature.second_rate, learning_rate.peak)
        schedules = {True: learning_rate, False: learning_rate.with_peak(second_peak)}
        names = {True: signature.kind.__name__.lower(), False: "adamw"}
        return OwnRates(
            optax.scale_by_schedule(lambda _: 1.0),  # which counts the updates
            eval_params,
            routes=jax.tree.map(names.get, by_own_rule),
            rates=lambda state: jax.tree.map(lambda own: schedules[own](state.count), by_own_rule),
        )

    supplied = ["learning_rate"]
    if takes_scales:
        supplied.append("rate_scales")
    if signature.decays:
        supplied.append("decay_rates")
    if by_own_rule is not None:
        supplied.append("roles")
    vars(function).update(
        __signature__=_python_signature(supplied, defaults, takes_any=signature.open),
        torch_class=signature,
        sensitive_settings=_searched(signature, defaults),
    )
    return function


def _copied(opt_state: Any, params: Tree) -> Tree:
    """A new tree of the same weights, which tells the chain that an average is evaluated."""
    return jax.tree.map(lambda tensor: tensor, params)


def _python_signature(
    required: list[str], defaults: dict[str, Any], takes_any: bool
) -> inspect.Signature:
    listed = []
    for name, default in (dict.fromkeys(required, inspect.Parameter.empty) | defaults).items():
        listed.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
    if takes_any:
        listed.append(inspect.Parameter("others", inspect.Parameter.VAR_KEYWORD))
    return inspect.Signature(listed)


def count_arguments(signature: Signature) -> list[str]:
    """The constructor's arguments that the runner fills with the number of steps or examples."""
    found = []
    for name in signature.named:
        is_count = name in STEP_COUNTS or name in EXAMPLE_COUNTS
        if is_count and (signature.requires(name) or name in SUPPLIED):
            found.append(name)
    return found


def default_arguments(signature: Signature) -> dict[str, Any]:
    """The arguments that a recipe may give, with their defaults. The class checks their values."""
    from_runner = {signature.rate, signature.decay, "params", *TWO_LISTS, *SUPPLIED}
    from_runner.update(count_arguments(signature))
    if signature.first != signature.wraps:  # the first argument takes the tensors
        from_runner.add(signature.first)
    defaults: dict[str, Any] = {}
    if _needs_second_rate(signature):
        defaults[SECOND_RATE] = USUAL_SECOND_RATE
    for name, parameter in signature.named.items():
        if name in from_runner:
            continue
        defaults[name] = parameter.default
        is_real = parameter.annotation in (float, "float") or name == "momentum"
        if is_real and is_number(parameter.default):
            defaults[name] = float(parameter.default)
    return defaults


@functools.cache
def _needs_second_rate(signature: Signature) -> bool:
    """Whether Adam trains some tensors at a rate for which the class has no argument."""
    if signature.routes_itself:
        return signature.second_rate == SECOND_RATE and not signature.takes_two_lists
    return _holds_on_one_layer(signature, lambda probe: probe.find_form().takes != "all")


def _holds_on_one_layer(signature: Signature, question: Callable[[ClassProbe], bool]) -> bool:
    """The answer for the class at its defaults, on one dense layer. False if the class fails."""
    pieces = [Piece("a.weight", (8, 8), "linear", 0), Piece("a.bias", (8,), "bias", 1)]
    tensors = [Treatment(piece, decay=0.0, scale=1.0, keys={}) for piece in pieces]
    setup = Setup(signature, tensors, rate=0.01, arguments={})
    try:
        with warnings.catch_warnings(action="ignore"), generators.borrowed():
            return question(ClassProbe(setup))
    except Exception:  # the probe with its real arguments will say why
        return False


def _searched(signature: Signature, defaults: dict[str, Any]) -> dict[str, Any]:
    """What the standard search tunes, as `sensitive` would have declared it."""
    searched: dict[str, Any] = {}
    rate = signature.default(signature.rate)
    if is_number(rate) and rate > 0:
        # Defaults suit large models. A rate near 1 multiplies the class's own estimate.
        searched["learning_rate"] = (rate, rate)
        if rate < 0.01:
            searched["learning_rate"] = (rate, rate * 10)
    if signature.second_rate in defaults:
        searched[signature.second_rate] = _SECOND_RATES
    betas = defaults.get("betas")
    if isinstance(betas, tuple | list):
        searched |= {f"betas.{place}": None for place, beta in enumerate(betas) if is_number(beta)}
    for name, default in defaults.items():
        if name in MOMENTA and is_number(default) and looks_like_factor(name, default, default):
            searched[name] = None
    return searched | sensitive_settings(signature.kind)
