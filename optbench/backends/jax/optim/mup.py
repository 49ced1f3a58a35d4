"""μP's rates: how each family of optimizers follows a tensor's width.

The rules are those of Yang et al. (arXiv:2203.03466) and Qiu et al. (arXiv:2512.05620), in the
form that has no multipliers in the forward pass.
"""

import math
from typing import Any, NamedTuple

import jax

from optbench.backends.jax.models.roles import Role, stacked_axes
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.optim.modifiers import HIDDEN
from optbench.backends.jax.optim.muon import gain, inputs_of
from optbench.recipe.arguments import SettingError
from optbench.recipe.schema import MupRule, OptimizerSettings

_FAMILIES: dict[MupRule, tuple[str, ...]] = {
    "adam": (
        "adam",
        "adamw",
        "nadamw",
        "amsgrad",
        "rmsprop",
        "adagrad",
        "lion",
        "ademamix",
        "mars",
        "shampoo",
        "schedule_free_adamw",
        "optax:adam",
        "optax:adamw",
        "optax:lion",
        "torch.optim:Adam",
        "torch.optim:AdamW",
    ),
    "sgd": ("sgd", "optax:sgd", "torch.optim:SGD"),
    "muon": ("muon", "normuon", "scion"),
    "soap": ("soap",),
}
KNOWN_RULES = {kind: rule for rule, kinds in _FAMILIES.items() for kind in kinds}


class Fans(NamedTuple):
    """A tensor's inputs and outputs. An embedding or a vector has one input at any width."""

    inputs: float
    outputs: float


class Factors(NamedTuple):
    rate: float
    l2: float


def _both_fans(tensor: Any, role: Role) -> tuple[Fans, Fans]:
    """A tensor's fans in this model, and in its base."""
    own = _in_one_layer(tensor.shape, role)
    base = _in_one_layer(role.base or tensor.shape, role)
    input_axes = 0
    if role in (*HIDDEN, "head") and len(own) > 1:
        if role == "head":
            inputs = math.prod(own[:-1])
        else:
            inputs = inputs_of(own, role)
        input_axes = max(count for count in range(1, len(own)) if math.prod(own[:count]) == inputs)
    elif role == "head":
        input_axes = len(own)
    own_fans = Fans(math.prod(own[:input_axes]), math.prod(own[input_axes:]))
    base_fans = Fans(math.prod(base[:input_axes]), math.prod(base[input_axes:]))
    return own_fans, base_fans


def _in_one_layer(shape: tuple[int, ...], role: Role) -> tuple[int, ...]:
    return tuple(size for axis, size in enumerate(shape) if axis not in stacked_axes(role))


def growth(tensor: Any, role: Role) -> Fans:
    """Its fans as multiples of the base model's."""
    own, base = _both_fans(tensor, role)
    return Fans(own.inputs / base.inputs, own.outputs / base.outputs)


def applies(roles: Tree) -> bool:
    """Whether the model with these roles is trained under μP."""
    return any(isinstance(role, Role) and role.base is not None for role in jax.tree.leaves(roles))


def rule_of(settings: OptimizerSettings) -> MupRule:
    """The family whose rule this optimizer follows. One without a known rule is refused."""
    if settings.modifiers.hyperball is not None:
        message = "μP has no rule for the hyperball, whose steps follow each matrix's norm"
        raise SettingError(message, "remove `hyperball`, or `parametrization`", "with")
    rule = settings.modifiers.mup or KNOWN_RULES.get(settings.type)
    if rule:
        return rule
    raise SettingError(
        "no μP rule is known for this optimizer",
        "if its steps scale like those of adam, sgd, muon or soap, say which, as in "
        "`with: {mup: adam}`; `optbench check TYPE --mup --set with.mup=adam` tests that",
        "type",
    )


def _rate(rule: MupRule, tensor: Any, role: Role) -> float:
    """The factor on a tensor's learning rate, which is 1 at the base model's width."""
    inputs, outputs = growth(tensor, role)
    if rule == "sgd":
        return outputs / inputs
    if rule == "muon" and role in HIDDEN:
        own, base = _both_fans(tensor, role)  # part of the factor is in Muon's step already
        return math.sqrt(outputs / inputs) * gain(*base) / gain(*own)
    if rule == "soap" and role in HIDDEN:
        # Qiu et al.'s √(outputs / inputs) is for a step of low rank. In float32 it has full rank,
        # since Adam enlarges whatever rounding leaves in the other directions.
        return 1 / math.sqrt(inputs)
    return 1 / inputs


def factors(settings: OptimizerSettings, shapes: Tree, roles: Tree) -> list[Factors | None]:
    """Each tensor's factors, or None without μP. `l2` keeps its size beside the gradient."""
    tensors = jax.tree.leaves(shapes)
    if not applies(roles):
        return [None] * len(tensors)
    rule = rule_of(settings)
    found: list[Factors | None] = []
    for tensor, role in zip(tensors, jax.tree.leaves(roles), strict=True):
        inputs, outputs = growth(tensor, role)
        found.append(Factors(rate=_rate(rule, tensor, role), l2=inputs / outputs))
    return found


def gradient_scales(settings: OptimizerSettings, shapes: Tree, roles: Tree) -> Tree | None:
    """Gradients shrink with a tensor's outputs, and ε must too. Enlarging them does the same.

    That holds only for a step that ignores the gradient's size, which we know of our own types.
    """
    if not applies(roles) or KNOWN_RULES.get(settings.type, "sgd") == "sgd":
        return None
    return jax.tree.map(lambda tensor, role: growth(tensor, role).outputs, shapes, roles)
