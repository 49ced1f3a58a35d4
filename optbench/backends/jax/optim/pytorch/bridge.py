"""A PyTorch class on one model. The class takes the middle stage of the chain's update."""

from dataclasses import replace
from typing import Any

import jax
import torch

from optbench.backends.jax.optim.chain import RUNNER_KEYS, Chain, ChainState
from optbench.backends.jax.optim.decay import any_set
from optbench.backends.jax.optim.groups import coefficients, first_matches, tensor_paths
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.optim.optax_functions import COUPLED
from optbench.backends.jax.optim.pytorch import fusing
from optbench.backends.jax.optim.pytorch.building import (
    Setup,
    Treatment,
    by_own_rule,
    wrapped_class,
)
from optbench.backends.jax.optim.pytorch.compatibility import check_compatibility
from optbench.backends.jax.optim.pytorch.function import (
    count_arguments,
    default_arguments,
    function_of,
)
from optbench.backends.jax.optim.pytorch.layout import Layout
from optbench.backends.jax.optim.pytorch.signature import STEP_COUNTS, Signature
from optbench.backends.jax.optim.pytorch.stepper import Stepper
from optbench.recipe.arguments import SettingError
from optbench.recipe.plugin_inputs import gather
from optbench.recipe.schema import Group, OptimizerSettings
from optbench.recipe.spaces import is_number
from optbench.recipe.validation import suggest_key


class Bridge:
    """Making one probes the class on the model's tensors, and refuses one that cannot work.

    Attributes:
        function: For the chain, whose part is all that comes before and after the class's step.
        form: How the class must be called.
        layout: The model's weights as PyTorch holds them.
        finishes: Whether anything comes after the class's step.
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
        self.signature = signature
        self._shapes = shapes
        self._roles = roles
        self._counts = {}
        for name in count_arguments(signature):
            if name in STEP_COUNTS:
                self._counts[name] = steps
            else:
                self._counts[name] = examples
        self.fused = fusing.is_fused(signature.kind, settings)
        self.layout = Layout(shapes, roles, vectors_last=self.fused)
        self.inputs = gather("optimizer", {}, [], ["torch"], {})

        modifiers = settings.modifiers
        has_decay = any_set(coefficients(settings, shapes, roles).weight_decay)
        self._runner_decays = has_decay and (modifiers.take_decay or not signature.decays)
        modified = modifiers.change_step or modifiers.average is not None
        self.finishes = self._runner_decays or modified

        setup = self.setup(settings)
        _check_keys(setup, settings)
        if has_decay and not signature.decays and signature.has_modes:
            message = "it takes no `weight_decay`, and decay from outside would corrupt its average"
            raise SettingError(message, "set `weight_decay: 0`", "weight_decay")
        schedule = settings.schedule
        scheduled = bool(schedule and (schedule.type != "constant" or schedule.warmup))
        self.form, self.exceptions = check_compatibility(setup, scheduled)
        self.function = function_of(
            signature, self._by_own_rule(setup), takes_scales=not self._runner_decays
        )

    def _by_own_rule(self, setup: Setup) -> Tree | None:
        """For each of the model's tensors, whether the class's rule trains it; None if all are."""
        if not self.signature.routes_itself and self.form.takes == "all":
            return None
        structure: Any = jax.tree.structure(self._shapes)
        flags = [False] * structure.num_leaves
        for piece, own in zip(self.layout.pieces, by_own_rule(setup, self.form), strict=True):
            flags[piece.leaf] = flags[piece.leaf] or own
        return jax.tree.unflatten(structure, flags)

    def setup(self, settings: OptimizerSettings) -> Setup:
        """A run's settings in PyTorch's terms: its rate, its arguments and each tensor's group."""
        found = coefficients(settings, self._shapes, self._roles)
        decays = jax.tree.leaves(found.weight_decay)
        scales = jax.tree.leaves(found.learning_rate_scale)
        paths = tensor_paths(self._shapes)
        groups = first_matches(settings.groups, paths, jax.tree.leaves(self._roles))
        tensors = []
        for piece in self.layout.pieces:
            decay = decays[piece.leaf]
            scale = scales[piece.leaf]
            if self._runner_decays:  # it scales the step too, so the class learns only of freezing
                decay = 0.0
                scale = float(bool(scale))
            group = groups[piece.leaf]
            keys = {}
            if group:
                keys = dict(group.model_extra or {})
            tensors.append(Treatment(piece, decay, scale, keys))
        arguments = self._counts | settings.arguments
        return Setup(self.signature, tensors, settings.learning_rate, arguments)

    @property
    def makes_passes(self) -> bool:
        """Whether its step needs more of the model than one gradient."""
        return self.form.closure or self.form.graph or self.signature.samples_labels

    @property
    def description(self) -> list[str]:
        """Sentences on how it is called, and on its exceptions."""
        facts = []
        if self.form.closure:
            facts.append("it gets a closure")
        if self.form.graph:
            facts.append("it gets Hessian products")
        if self.signature.has_modes:
            facts.append("it is scored after `eval()`")
        if self.form.takes != "all":
            facts.append("AdamW trains the tensors that it cannot take")
        if self.form.skips_zero:
            facts.append("a step at a rate of zero is left out")
        if not facts:
            facts.append("it takes a plain step")
        return facts + [f"it {exception}" for exception in self.exceptions]

    @property
    def decay_is_l2(self) -> bool:
        """Whether the class adds its `weight_decay` to the gradient."""
        return COUPLED in self.exceptions

    @staticmethod
    def share(chain: Chain, count: Any) -> Any:
        """The share of each group's peak rate that the schedule gives after `count` updates."""
        return chain.learning_rate.with_peak(1.0)(count)  # type: ignore[attr-defined]

    def finish(
        self, chain: Chain, state: ChainState, before: Any, moved: Any, grads: Any
    ) -> tuple[jax.Array, ChainState]:
        """The weights and the chain's state after its last stage, given the state from before.

        The class's step took the weights from `before` to `moved`. All three are flat vectors.
        """
        as_tree = self.layout.tree
        change = moved - before
        _, inner = chain.optimizer.transformation.update(as_tree(grads), state.inner)
        updates, after = chain.finished(as_tree(change), as_tree(grads), state, as_tree(before))
        # So written, a step that the runner leaves alone keeps its last bits.
        weights = moved + (self.layout.flat(updates) - change)
        return weights, after._replace(inner=inner)

    def start(self, settings: OptimizerSettings, weights: torch.Tensor, seed: int) -> Stepper:
        """A run's optimizer, with a copy of these weights. Its settings must be resolved."""
        setup = self.setup(settings)
        if self.fused:
            arguments = setup.arguments | {"fused": True}
            setup = replace(setup, tensors=fusing.merged(setup.tensors), arguments=arguments)
        return Stepper(setup, self.form, weights, seed)


def _check_keys(setup: Setup, settings: OptimizerSettings) -> None:
    """Refuse keys that the class would ignore. Nearly every class takes `**kwargs`."""
    signatures = [setup.signature]
    if setup.signature.wraps:
        base = Signature(wrapped_class(setup))
        if not base.decays and any(tensor.decay for tensor in setup.tensors):
            message = f"{base.kind.__name__} takes no `weight_decay`"
            raise SettingError(message, "set `weight_decay: 0`", "weight_decay")
        signatures.append(base)
    known: dict[str, Any] = {}
    for signature in signatures:
        known |= default_arguments(signature)
    if is_number(settings.arguments.get("betas")) and isinstance(known.get("betas"), tuple):
        message = f"`betas` should be a list of {len(known['betas'])} numbers"
        raise SettingError(message, f"write `betas: {list(known['betas'])}`", "betas")

    def check(key: str, place: str, also_valid: list[str]) -> None:
        from_runner = key in ("lr", "params", setup.signature.decay)
        has_effect = key in known or any(signature.reads(key) for signature in signatures)
        if from_runner or not has_effect:
            hint = suggest_key(key, [*known, *also_valid])
            raise SettingError(f"unknown key `{key}`", hint, place)

    for key in settings.arguments:
        check(key, key, list(RUNNER_KEYS))
    group_keys = list(Group.model_fields)
    if setup.signature.routes_itself:
        group_keys.append("use_muon")
    for number, group in enumerate(settings.groups):
        for key in group.model_extra or {}:
            check(key, f"groups.{number}.{key}", group_keys)
