"""Matching the tensors of `init_from` with a model's. Nothing is left out unasked."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from optbench.backends.jax.models.libraries.network import Network, Variables
from optbench.backends.jax.models.stored_weights import plain_name, read_weights
from optbench.backends.jax.optim.groups import matches, named_arrays
from optbench.backends.jax.optim.interface import Tree
from optbench.common.errors import OptbenchError
from optbench.common.phrases import count
from optbench.recipe.arguments import SettingError
from optbench.store.arrays import Arrays
from optbench.store.spec import TaskSpec

_MOST_LISTED = 12
_POSITIONS = "positions/embedding"


def starting_weights(spec: TaskSpec, network: Network, variables: Variables, roles: Tree) -> Arrays:
    """The stored tensors by their paths in `variables`, in the model's formats."""
    assert spec.init_from
    stored = read_weights(spec.init_from)
    if stored.digest != spec.identities["init_from"]:
        message = "the weights on this machine differ from those that the study began with"
        raise OptbenchError(message, "give every machine the same files")
    context = spec.tokens_per_example or 0
    if context > (stored.model.get("context") or context):
        message = (
            f"a context of {context:,} is beyond the {stored.model['context']:,} of this model"
        )
        raise SettingError(message, "lower `model.context`")
    shapes = named_arrays(variables)
    paths = {plain_name(path): path for path in shapes}
    new = _new(spec.init_from.new, paths, roles)
    wanted = {name: shapes[path] for name, path in paths.items() if name not in new}
    ignored = [plain_name(pattern) for pattern in spec.init_from.ignore]
    tensors = {}
    for name, tensor in network.adopted(stored.tensors).items():
        dropped = name in new or any(fnmatchcase(name, pattern) for pattern in ignored)
        if name in wanted or not dropped:
            tensors[name] = tensor
    if stored.model and _POSITIONS in wanted and _POSITIONS in tensors:
        # A shorter context needs only the first positions.
        tensors[_POSITIONS] = tensors[_POSITIONS][: len(wanted[_POSITIONS])]
    _check_fit(tensors, wanted)
    return {paths[name]: _converted(name, tensors[name], like) for name, like in wanted.items()}


def _new(patterns: list[str], names: Collection[str], roles: Tree) -> set[str]:
    """The names of the tensors that `new` starts afresh."""
    role_of = {plain_name(path): role for path, role in named_arrays(roles).items()}
    # A new head takes its bias with it.
    heads = {name.rpartition("/")[0] for name, role in role_of.items() if role == "head"}
    for name, role in role_of.items():
        if role == "bias" and name.rpartition("/")[0] in heads:
            role_of[name] = "head"
    new: set[str] = set()
    for pattern in patterns:
        found = {x for x in names if matches(pattern, x, role_of.get(x, ""))}
        if not found:
            hint = f"give a role ({', '.join(sorted({*role_of.values()}))}) or a glob on the paths"
            raise SettingError(f"`{pattern}` matches no tensor of the model", hint, "new")
        new |= found
    if role_of.keys() <= new:
        raise SettingError("every tensor is new, so none is loaded", "narrow `new`", "new")
    return new


def _listed(what: str, items: list[str]) -> str:
    text = f"{count(len(items), 'tensor')} {what}: {', '.join(items[:_MOST_LISTED])}"
    if len(items) > _MOST_LISTED:
        text += f", and {len(items) - _MOST_LISTED} more"
    return text


def _check_fit(tensors: Arrays, wanted: dict[str, Any]) -> None:
    """Refuse stored tensors that are not exactly the wanted ones, and list the differences."""
    misshapen = []
    missing = []
    for name, needed in wanted.items():
        if name not in tensors:
            missing.append(name)
        elif tensors[name].shape != needed.shape:
            shapes = f"stored {list(tensors[name].shape)}, needed {list(needed.shape)}"
            misshapen.append(f"{name} ({shapes})")
    surplus = sorted(tensors.keys() - wanted.keys())
    if not (misshapen or missing or surplus):
        return
    message = "the weights do not fit the model"
    faults = {"of another shape": misshapen, "missing": missing, "surplus": surplus}
    for what, items in faults.items():
        if items:
            message += f"\n  {_listed(what, items)}"
    remedies = ["give `model` the settings that the weights were made with"]
    if misshapen or missing:
        remedies.append("start tensors afresh with `new`, as in `new: head`")
    if surplus:
        remedies.append("drop stored ones with globs in `ignore`")
    raise SettingError(message, "; or ".join(remedies))


def _converted(name: str, tensor: np.ndarray, like: Any) -> np.ndarray:
    if not np.can_cast(tensor.dtype, like.dtype, "same_kind"):
        message = f"{name} is stored as {tensor.dtype}, and the model's is {like.dtype}"
        raise SettingError(message, "save it as float32, or in a safetensors file")
    with np.errstate(over="ignore"):
        converted = np.asarray(tensor, like.dtype, order="C")
    if not np.isfinite(converted).all():
        raise SettingError(f"{name} holds NaN or infinity", "use weights from before it diverged")
    return converted
