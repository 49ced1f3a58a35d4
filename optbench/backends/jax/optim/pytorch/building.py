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
    """How a class must be called, as rehearsal finds it."""

    takes: Literal["all", "hidden", "matrices"] = "all"  # AdamW trains the rest
    handed: Literal["groups", "list", "names", "module"] = "groups"
    closure: bool = False
    graph: bool = False  # it differentiates the gradients
    skips_zero: bool = False  # a step at a rate of zero would break it
    holds_rate: bool = False  # it reads its rate at the start, or never

    def gets(self, tensor: Treatment) -> bool:
        hidden = tensor.piece.role in HIDDEN
        wanted = {
            "all": True,
            "hidden": hidden,
            "matrices": hidden and len(tensor.piece.shape) == 2,
        }
        return wanted[self.takes]


def by_own_rule(setup: Setup, form: Form) -> list[bool]:
    """For each tensor, whether the class's own rule trains it, and not an Adam beside it."""
    if not setup.signature.routes_itself:
        return [form.gets(tensor) for tensor in setup.tensors]
    chosen = any(tensor.keys.get("use_muon") for tensor in setup.tensors)
    usual = Form("matrices" if setup.signature.takes_two_lists else "hidden")
    return [
        form.gets(x) and bool(x.keys.get("use_muon", not chosen and usual.gets(x)))
        for x in setup.tensors
    ]


Member = tuple[Treatment, torch.Tensor, bool]


def build(setup: Setup, form: Form, params: Sequence[torch.Tensor]) -> list[Any]:
    """The class's optimizer, and then an AdamW if it leaves tensors to one."""
    members = zip(setup.tensors, params, by_own_rule(setup, form), strict=True)
    trained = [member for member in members if member[0].scale]
    own, rest = ([x for x in trained if form.gets(x[0]) is wanted] for wanted in (True, False))
    optimizers = [_construct(setup, form, own)]
    if rest:  # with the betas of the built-in Muon's AdamW
        groups = _groups(
            setup, [(x._replace(keys={}), p, False) for x, p, _ in rest], "weight_decay"
        )
        optimizers.append(torch.optim.AdamW(groups, betas=(0.9, 0.95)))
    return optimizers


def _groups(setup: Setup, members: list[Member], decay: str | None) -> list[dict[str, Any]]:
    """The main group comes first, since some classes read shared settings from there."""
    groups: dict[str, dict[str, Any]] = {}
    for tensor, param, own in sorted(
        members, key=lambda x: (not x[2], x[0].scale != 1, -x[0].decay)
    ):
        group: dict[str, Any] = {"lr": (setup.rate if own else setup.second_rate) * tensor.scale}
        group |= {decay: tensor.decay} if decay else {}
        group |= {"use_muon": own} if setup.signature.routes_itself else {}
        group |= _python(tensor.keys)
        groups.setdefault(repr(group), {**group, "params": []})["params"].append(param)
    return list(groups.values())


def _python(settings: dict[str, Any]) -> dict[str, Any]:
    """YAML has no tuples, which most classes want for `betas`. A class may keep what it gets."""
    copied = copy.deepcopy(settings).items()
    return {k: tuple(v) if "betas" in k and isinstance(v, list) else v for k, v in copied}


def _construct(setup: Setup, form: Form, members: list[Member]) -> Any:
    signature, arguments = setup.signature, _python(setup.arguments)
    if SECOND_RATE not in signature.named:
        arguments.pop(SECOND_RATE, None)
    # A wrapper leaves it to its base, or the weights would be decayed twice.
    decay = max((tensor.decay for tensor, _, _ in members if not signature.wraps), default=0.0)
    # Stated to the constructor as well as to each group, so that no default is left anywhere.
    arguments |= {signature.rate: setup.rate} if signature.rate else {}
    arguments |= {signature.decay: decay} if signature.decay else {}
    if signature.takes_two_lists:
        lists = ([param for _, param, own in members if own is wanted] for wanted in (True, False))
        return signature.kind(**dict(zip(TWO_LISTS, lists, strict=True)), **arguments)
    named = [(tensor.piece.name, param) for tensor, param, _ in members]
    if form.handed == "module":
        return signature.kind(_holder(named), **arguments)
    if form.handed != "groups":
        return signature.kind(
            named if form.handed == "names" else [p for _, p in named], **arguments
        )
    groups = _groups(setup, members, (signature.decay or "weight_decay") * signature.decays)
    if not signature.wraps:
        return signature.kind(groups, **arguments)
    base = wrapped_class(setup)
    del arguments[signature.wraps]
    if signature.first != signature.wraps:
        shared = {}
        if takes_any_keyword(signature.kind):
            shared = {"lr": setup.rate}
        return signature.kind(groups, **{signature.wraps: base}, **shared | arguments)
    inner = {key: arguments.pop(key) for key in arguments.keys() - signature.named.keys()}
    return signature.kind(base(groups, lr=setup.rate, **inner), **arguments)


def wrapped_class(setup: Setup) -> type:
    """It must come from a library whose version the run records."""
    key, homes = str(setup.signature.wraps), ("torch", setup.signature.kind.__module__)
    name = setup.arguments.get(key)
    hint = f'write `{key}: "torch.optim:AdamW"`, or build the pair in a subclass of your own'
    if not isinstance(name, str) or _package(name) not in map(_package, homes):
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
