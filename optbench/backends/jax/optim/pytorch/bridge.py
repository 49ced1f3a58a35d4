"""A PyTorch class as an optimizer's function, which recipes, searches and the chain can use."""

import functools
import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import optax
import torch

from optbench.backends.jax.optim.chain import RUNNER_KEYS, SUPPLIED, Chain, ChainState
from optbench.backends.jax.optim.decay import any_set
from optbench.backends.jax.optim.declarations import sensitive_settings
from optbench.backends.jax.optim.groups import coefficients, first_matches, tensor_paths
from optbench.backends.jax.optim.interface import Optimizer, OwnRates, Tree
from optbench.backends.jax.optim.optax_functions import COUPLED
from optbench.backends.jax.optim.pytorch import fusing, generators
from optbench.backends.jax.optim.pytorch.building import (
    Setup,
    Treatment,
    by_own_rule,
    wrapped_class,
)
from optbench.backends.jax.optim.pytorch.compatibility import examine
from optbench.backends.jax.optim.pytorch.layout import Layout, Piece
from optbench.backends.jax.optim.pytorch.probe import HINT, Rehearsal
from optbench.backends.jax.optim.pytorch.signature import (
    EXAMPLE_COUNTS,
    MODULES,
    SECOND_RATE,
    STEP_COUNTS,
    TWO_LISTS,
    USUAL_SECOND_RATE,
    Signature,
)
from optbench.backends.jax.optim.pytorch.stepper import Stepper
from optbench.recipe.arguments import SettingError
from optbench.recipe.plugin_inputs import gather
from optbench.recipe.schema import Group, OptimizerSettings
from optbench.recipe.spaces import is_number
from optbench.recipe.validation import suggest_key

_SECOND_RATES = (3e-4, 1e-1)  # where the built-in Muon's search starts


def _counts(signature: Signature) -> list[str]:
    """The arguments that the runner fills in."""
    named = signature.named.items()
    required = [name for name, given in named if given.default is given.empty or name in SUPPLIED]
    return [name for name in required if name in (*STEP_COUNTS, *EXAMPLE_COUNTS)]


@functools.cache
def _needs_second_rate(signature: Signature) -> bool:
    """Whether Adam trains some tensors at a rate for which the class has no argument."""
    if signature.routes_itself:
        return signature.second_rate == SECOND_RATE and not signature.takes_two_lists
    return _holds(signature, lambda rehearsal: rehearsal.find_form().takes != "all")


def _holds(signature: Signature, question: Callable[[Rehearsal], bool]) -> bool:
    """Of a class at its defaults, on one layer."""
    pieces = [Piece("a.weight", (8, 8), "linear", 0), Piece("a.bias", (8,), "bias", 1)]
    setup = Setup(signature, [Treatment(piece, 0.0, 1.0, {}) for piece in pieces], 0.01, {})
    try:
        with warnings.catch_warnings(action="ignore"), generators.borrowed():
            return question(Rehearsal(setup))
    except Exception:  # the rehearsal with its real arguments will say why
        return False


def _arguments(signature: Signature) -> dict[str, Any]:
    """The defaults of those that a recipe may give. The class checks their values itself."""
    given = {signature.rate, signature.decay, "params", *TWO_LISTS, *SUPPLIED, *_counts(signature)}
    given |= {signature.first} - {signature.wraps}
    defaults = {name: x.default for name, x in signature.named.items() if name not in given}
    for name, default in defaults.items():
        real = signature.named[name].annotation in (float, "float") or name == "momentum"
        if real and is_number(default):
            defaults[name] = float(default)
        else:
            defaults[name] = default
    return ({SECOND_RATE: USUAL_SECOND_RATE} if _needs_second_rate(signature) else {}) | defaults


def _momenta(arguments: dict[str, Any]) -> list[str]:
    """As for the built-ins, a second moment's factor is left alone. `eps` gives that away."""
    betas = arguments.get("betas")
    places = [
        n for n, x in enumerate(betas if isinstance(betas, tuple | list) else ()) if is_number(x)
    ]
    keys = [f"betas.{n}" for n in places if n != 1 or "eps" not in arguments]
    lowest = {"momentum": 0, "beta": 0.5, "beta1": 0.5, "b1": 0.5}
    numbers = {name: arguments[name] for name in lowest if is_number(arguments.get(name))}
    return keys + [name for name, value in numbers.items() if lowest[name] <= value < 1]


def _searched(signature: Signature, arguments: dict[str, Any]) -> dict[str, Any]:
    default, found = signature.default(signature.rate), dict[str, Any]()
    if is_number(default) and default > 0:
        # Defaults suit large models. A rate near 1 multiplies the class's own estimate.
        found["learning_rate"] = (default, default * (10 if default < 0.01 else 1))
    if signature.second_rate in arguments:
        found[signature.second_rate] = _SECOND_RATES
    return found | dict.fromkeys(_momenta(arguments)) | sensitive_settings(signature.kind)


def _function(
    signature: Signature, own: Tree | None = None, scales: bool = True
) -> Callable[..., Optimizer]:
    """The class's step is taken outside the chain, so this one's transformation does nothing.

    `own` says of each tensor whether the class's rule trains it, if Adam trains the others.
    Without `scales` the runner scales the step, as it must where it adds a decay to that.
    """
    arguments, second = _arguments(signature), signature.second_rate

    def function(learning_rate: Any, **given: Any) -> Optimizer:
        def copied(opt_state: Any, params: Any) -> Any:
            return jax.tree.map(lambda x: x, params)

        averages = copied if signature.has_modes else None
        if own is None:
            return Optimizer(optax.identity(), averages)
        peak = given.get(second, arguments.get(second, learning_rate.peak))
        rates = jax.tree.map(lambda x: learning_rate if x else learning_rate.with_peak(peak), own)
        return OwnRates(
            optax.scale_by_schedule(lambda _: 1.0),  # which counts the updates
            averages,
            routes=jax.tree.map(lambda x: signature.kind.__name__.lower() if x else "adamw", own),
            rates=lambda state: jax.tree.map(lambda rate: rate(state.count), rates),
        )

    supplied = ["learning_rate", *["rate_scales"] * scales, *["decay_rates"] * signature.decays]
    supplied += ["roles"] * (own is not None)
    named = dict.fromkeys(supplied, inspect.Parameter.empty) | arguments
    listed = [
        inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=v) for k, v in named.items()
    ]
    listed += [inspect.Parameter("others", inspect.Parameter.VAR_KEYWORD)] * signature.open
    vars(function).update(
        __signature__=inspect.Signature(listed),
        torch_class=signature,
        sensitive_settings=_searched(signature, arguments),
    )
    return function


@functools.cache
def as_function(kind: type) -> Callable[..., Optimizer]:
    signature = Signature(kind)
    models = [given for name, given in signature.named.items() if name in MODULES]
    if "params" in signature.named and any(x.default is x.empty for x in models):
        message = "it needs a PyTorch model beside its tensors, and the model is JAX's here"
        raise SettingError(message, HINT, "type")
    if signature.routes_itself and not signature.takes_two_lists:
        signature.routes_itself = not _holds(signature, Rehearsal.ignores_use_muon)
    return _function(signature)


class Bridge:
    """A class on one model. Making it rehearses the class, and refuses one that cannot work.

    Attributes:
        function: For the chain, whose part is all that comes before and after the class's step.
        finishes: Whether anything comes after it.
        fused: Whether it runs as PyTorch's fused kernel, though the recipe does not ask for that.
        exceptions: How it departs from the shared rules.
        inputs: PyTorch's version, which its numbers depend on.
    """

    def __init__(
        self,
        signature: Signature,
        settings: OptimizerSettings,
        shapes: Tree,
        roles: Tree,
        steps: int,
        examples: int,
    ) -> None:
        self.signature, self._shapes, self._roles = signature, shapes, roles
        self._counts = {x: steps if x in STEP_COUNTS else examples for x in _counts(signature)}
        group_keys = {key for group in settings.groups for key in group.model_extra or {}}
        self.fused = fusing.is_fused(signature.kind, settings.arguments, group_keys)
        self.layout = Layout(shapes, roles, vectors_last=self.fused)
        self.inputs = gather("optimizer", {}, [], ["torch"], {})
        schedule, chosen = settings.schedule, settings.modifiers
        decayed = any_set(coefficients(settings, shapes, roles).weight_decay)
        self._runner_decays = decayed and (chosen.take_decay or not signature.decays)
        self._check_keys(setup := self.setup(settings), settings)
        if decayed and not signature.decays and signature.has_modes:
            message = "it takes no `weight_decay`, and decay from outside would corrupt its average"
            raise SettingError(message, "set `weight_decay: 0`", "weight_decay")
        self.finishes = self._runner_decays or chosen.change_step or chosen.average is not None
        scheduled = bool(schedule and (schedule.type != "constant" or schedule.warmup))
        self.form, self.exceptions = examine(setup, scheduled)
        split = signature.routes_itself or self.form.takes != "all"
        leaves = (piece.leaf for piece in self.layout.pieces)
        own = dict(sorted(zip(leaves, by_own_rule(setup, self.form), strict=True)))
        tree = jax.tree.unflatten(jax.tree.structure(shapes), own.values())
        self.function = _function(signature, tree if split else None, not self._runner_decays)

    def setup(self, settings: OptimizerSettings) -> Setup:
        found = coefficients(settings, self._shapes, self._roles)
        decays, _, scales = map(jax.tree.leaves, found)
        paths, roles = tensor_paths(self._shapes), jax.tree.leaves(self._roles)
        groups = first_matches(settings.groups, paths, roles)
        keys = [dict(group.model_extra or {}) if group else {} for group in groups]
        if self._runner_decays:
            decays, scales = [0.0] * len(decays), [float(bool(scale)) for scale in scales]
        tensors = [
            Treatment(x, decays[x.leaf], scales[x.leaf], keys[x.leaf]) for x in self.layout.pieces
        ]
        return Setup(
            self.signature, tensors, settings.learning_rate, self._counts | settings.arguments
        )

    def _check_keys(self, setup: Setup, settings: OptimizerSettings) -> None:
        """Nearly every class takes `**kwargs`, and so would ignore a misspelt key."""
        signatures = [self.signature]
        if self.signature.wraps:
            signatures.append(base := Signature(wrapped_class(setup)))
            if not base.decays and any(tensor.decay for tensor in setup.tensors):
                message = f"{base.kind.__name__} takes no `weight_decay`"
                raise SettingError(message, "set `weight_decay: 0`", "weight_decay")
        known = {k: v for signature in signatures for k, v in _arguments(signature).items()}
        if is_number(settings.arguments.get("betas")) and isinstance(known.get("betas"), tuple):
            message = f"`betas` should be a list of {len(known['betas'])} numbers"
            raise SettingError(message, f"write `betas: {list(known['betas'])}`", "betas")
        places: list[tuple[str, str, list[str]]] = [
            (x, x, [*RUNNER_KEYS]) for x in settings.arguments
        ]
        for number, group in enumerate(settings.groups):
            valid = [*Group.model_fields, *["use_muon"] * self.signature.routes_itself]
            places += [(key, f"groups.{number}.{key}", valid) for key in group.model_extra or {}]
        for key, place, valid in places:
            ours = key in ("lr", "params", self.signature.decay)
            if ours or not (key in known or any(signature.reads(key) for signature in signatures)):
                raise SettingError(
                    f"unknown key `{key}`", suggest_key(key, [*known, *valid]), place
                )

    @property
    def makes_passes(self) -> bool:
        """Whether its step needs more of the model than one gradient."""
        return self.form.closure or self.form.graph or self.signature.samples_labels

    @property
    def description(self) -> list[str]:
        """How it is called, and its exceptions."""
        facts = {
            "it gets a closure": self.form.closure,
            "it gets Hessian products": self.form.graph,
            "it is scored after `eval()`": self.signature.has_modes,
            "AdamW trains the tensors that it cannot take": self.form.takes != "all",
            "a step at a rate of zero is left out": self.form.skips_zero,
        }
        found = [text for text, holds in facts.items() if holds] or ["it takes a plain step"]
        return found + [f"it {text}" for text in self.exceptions]

    @property
    def decay_is_l2(self) -> bool:
        return COUPLED in self.exceptions

    @staticmethod
    def share(chain: Chain, count: Any) -> Any:
        """Of each group's peak rate, after so many updates."""
        return chain.learning_rate.with_peak(1.0)(count)  # type: ignore[attr-defined]

    def finish(
        self, chain: Chain, state: ChainState, before: Any, moved: Any, grads: Any
    ) -> tuple[jax.Array, ChainState]:
        """The runner's part after the class's step, given the chain's state from before it."""
        tree, change = self.layout.tree, moved - before
        _, inner = chain.optimizer.transformation.update(tree(grads), state.inner)
        updates, after = chain.finished(tree(change), tree(grads), state, tree(before))
        # So written, a step that the runner leaves alone keeps its last bits.
        return moved + (self.layout.flat(updates) - change), after._replace(inner=inner)

    def start(self, settings: OptimizerSettings, weights: torch.Tensor, seed: int) -> Stepper:
        """A run's optimizer, with a copy of these weights. Its settings must be resolved."""
        setup = self.setup(settings)
        if self.fused:
            arguments = setup.arguments | {"fused": True}
            setup = replace(setup, tensors=fusing.merged(setup.tensors), arguments=arguments)
        return Stepper(setup, self.form, weights, seed)
