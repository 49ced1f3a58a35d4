"""Making a PyTorch optimizer: which tensors it gets, in which groups, with which settings."""

import copy
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from optbench.backends.jax.optim.modifiers import HIDDEN
from optbench.backends.jax.optim.pytorch.layout import Piece
from optbench.backends.jax.optim.pytorch.signature import (
    SECOND_RATE,
    TWO_LISTS,
    USUAL_SECOND_RATE,
    Signature,
)
from optbench.recipe.arguments import SettingError, takes_any_keyword


class Treatment(NamedTuple):
    """What the recipe says of one tensor. `keys` go into its parameter group."""

    piece: Piece
    decay: float
    scale: float
    keys: dict[str, Any]

    def with_shape(self, shape: tuple[int, ...]) -> "Treatment":
        return self._replace(piece=self.piece._replace(shape=shape))

    def cut_to(self, longest: int) -> "Treatment":
        """The same tensor with no axis longer than this."""
        return self.with_shape(tuple(min(size, longest) for size in self.piece.shape))


@dataclass(frozen=True)
class Setup:
    """One run's settings. `arguments` go to the constructor."""

    signature: Signature
    tensors: Sequence[Treatment]
    rate: float
    arguments: dict[str, Any]

    @property
    def second_rate(self) -> float:
        name = self.signature.second_rate
        return float(self.arguments.get(name, self.signature.default(name) or USUAL_SECOND_RATE))


@dataclass(frozen=True)
class Form:
    """How a class must be called, as the probe finds it."""

    takes: Literal["all", "hidden", "matrices"] = "all"  # AdamW trains the rest
    handed: Literal["groups", "list", "names", "module"] = "groups"
    closure: bool = False
    graph: bool = False  # it differentiates the gradients
    skips_zero: bool = False  # a step at a rate of zero would break it
    holds_rate: bool = False  # it reads its rate at the start, or never

    def gets(self, tensor: Treatment) -> bool:
        """Whether the class is handed this tensor."""
        if self.takes == "all":
            return True
        if self.takes == "matrices" and len(tensor.piece.shape) != 2:
            return False
        return tensor.piece.role in HIDDEN


def by_own_rule(setup: Setup, form: Form) -> list[bool]:
    """For each tensor, whether the class's own rule trains it, and not an Adam beside it."""
    if not setup.signature.routes_itself:
        return [form.gets(tensor) for tensor in setup.tensors]
    recipe_chooses = any(tensor.keys.get("use_muon") for tensor in setup.tensors)
    usual = Form(takes="hidden")
    if setup.signature.takes_two_lists:
        usual = Form(takes="matrices")
    flags = []
    for tensor in setup.tensors:
        by_default = not recipe_chooses and usual.gets(tensor)
        flags.append(form.gets(tensor) and bool(tensor.keys.get("use_muon", by_default)))
    return flags


class _Member(NamedTuple):
    """A tensor that is to be trained."""

    tensor: Treatment
    param: torch.Tensor
    by_own_rule: bool


def build(setup: Setup, form: Form, params: Sequence[torch.Tensor]) -> list[Any]:
    """The class's optimizer, and then an AdamW if it leaves tensors to one."""
    for_class = []
    for_adamw = []
    for tensor, param, own in zip(setup.tensors, params, by_own_rule(setup, form), strict=True):
        if not tensor.scale:  # frozen
            continue
        if form.gets(tensor):
            for_class.append(_Member(tensor, param, own))
        else:
            for_adamw.append(_Member(tensor._replace(keys={}), param, False))
    optimizers = [_construct(setup, form, for_class)]
    if for_adamw:  # with the betas of the built-in Muon's AdamW
        groups = _groups(setup, for_adamw, "weight_decay")
        optimizers.append(torch.optim.AdamW(groups, betas=(0.9, 0.95)))
    return optimizers


def _groups(setup: Setup, members: list[_Member], decay_key: str | None) -> list[dict[str, Any]]:
    """PyTorch's parameter groups, one for the tensors of each peak rate, decay and set of keys."""

    def main_group_first(member: _Member) -> tuple[bool, bool, float]:
        # Some classes read shared settings from the first group.
        return not member.by_own_rule, member.tensor.scale != 1, -member.tensor.decay

    groups: dict[str, dict[str, Any]] = {}
    for tensor, param, own in sorted(members, key=main_group_first):
        if own:
            rate = setup.rate
        else:
            rate = setup.second_rate
        settings: dict[str, Any] = {"lr": rate * tensor.scale}
        if decay_key:
            settings[decay_key] = tensor.decay
        if setup.signature.routes_itself:
            settings["use_muon"] = own
        settings |= _python(tensor.keys)
        group = groups.setdefault(repr(settings), {**settings, "params": []})
        group["params"].append(param)
    return list(groups.values())


def _python(settings: dict[str, Any]) -> dict[str, Any]:
    """A copy that a class may keep. `betas` become tuples, which most want and YAML lacks."""
    copied = copy.deepcopy(settings)
    for key, value in copied.items():
        if "betas" in key and isinstance(value, list):
            copied[key] = tuple(value)
    return copied


def _constructor_arguments(setup: Setup, members: list[_Member]) -> dict[str, Any]:
    """The rate and the decay are stated here as well as in each group, so no default is left."""
    signature = setup.signature
    arguments = _python(setup.arguments)
    if SECOND_RATE not in signature.named:
        arguments.pop(SECOND_RATE, None)
    if signature.rate:
        arguments[signature.rate] = setup.rate
    if signature.decay and signature.wraps:
        arguments[signature.decay] = 0.0  # its base decays, and the weights must not decay twice
    elif signature.decay:
        arguments[signature.decay] = max((member.tensor.decay for member in members), default=0.0)
    return arguments


def _construct(setup: Setup, form: Form, members: list[_Member]) -> Any:
    """The class's instance, which is handed its tensors in the way that `form` says."""
    signature = setup.signature
    arguments = _constructor_arguments(setup, members)
    if signature.takes_two_lists:
        own = [member.param for member in members if member.by_own_rule]
        rest = [member.param for member in members if not member.by_own_rule]
        return signature.kind(**dict(zip(TWO_LISTS, (own, rest), strict=True)), **arguments)
    named = [(member.tensor.piece.name, member.param) for member in members]
    if form.handed == "module":
        return signature.kind(_holder(named), **arguments)
    if form.handed == "names":
        return signature.kind(named, **arguments)
    if form.handed == "list":
        return signature.kind([member.param for member in members], **arguments)
    decay_key = None
    if signature.decays:
        decay_key = signature.decay or "weight_decay"
    groups = _groups(setup, members, decay_key)
    if signature.wraps:
        return _construct_wrapper(setup, signature.wraps, groups, arguments)
    return signature.kind(groups, **arguments)


def _construct_wrapper(
    setup: Setup, base_key: str, groups: list[dict[str, Any]], arguments: dict[str, Any]
) -> Any:
    """A wrapper takes a built optimizer as its first argument, or a class as a later one."""
    signature = setup.signature
    base = wrapped_class(setup)
    del arguments[base_key]
    if signature.first == base_key:
        for_base = {key: arguments.pop(key) for key in arguments.keys() - signature.named.keys()}
        return signature.kind(base(groups, lr=setup.rate, **for_base), **arguments)
    if takes_any_keyword(signature.kind):
        arguments = {"lr": setup.rate} | arguments
    return signature.kind(groups, **{base_key: base}, **arguments)


def wrapped_class(setup: Setup) -> type:
    """A wrapper's base class, which must come from a library whose version the run records."""
    key = str(setup.signature.wraps)
    libraries = ("torch", _package(setup.signature.kind.__module__))
    name = setup.arguments.get(key)
    hint = f'write `{key}: "torch.optim:AdamW"`, or build the pair in a subclass of your own'
    if not isinstance(name, str) or _package(name) not in libraries:
        raise SettingError(
            f"`{key}` should name a class of PyTorch or of its own library", hint, key
        )
    try:
        found: type = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        raise SettingError(f"there is no class `{name}`", hint, key) from None
    if not (isinstance(found, type) and issubclass(found, torch.optim.Optimizer)):
        raise SettingError(f"`{name}` is not an optimizer", hint, key)
    return found


def _package(name: str) -> str:
    return name.replace(":", ".").partition(".")[0]


def _holder(named: list[tuple[str, Any]]) -> torch.nn.Module:
    """A module that has the parameters under their names, and no layers."""
    root = torch.nn.Module()
    for name, param in named:
        *path, last = name.split(".")
        owner = root
        for part in path:
            if not hasattr(owner, part):
                owner.add_module(part, torch.nn.Module())
            owner = getattr(owner, part)
        owner.register_parameter(last, param)
    return root
