"""Each tensor's decay and rate scale, from its role, its path and the recipe's groups."""

import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import jax

from optbench.backends.jax.models.roles import rank
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.optim.modifiers import HIDDEN
from optbench.backends.jax.optim.mup import factors
from optbench.recipe.arguments import SettingError
from optbench.recipe.schema import Group, OptimizerSettings

_LAYER = re.compile(r"(?:^|/)\w*(?:block|layer)s?_(\d+)(?:/|$)", re.IGNORECASE)


class Coefficients(NamedTuple):
    """Three trees of scalars, shaped like the parameters."""

    weight_decay: Tree
    l2: Tree
    learning_rate_scale: Tree


def tensor_paths(tree: Tree) -> list[str]:
    """Names such as `block_0/mlp_in/kernel`, in the order of the tree's leaves."""
    leaves = jax.tree.leaves_with_path(tree)
    return [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves]


def named_arrays(tree: Tree) -> dict[str, Any]:
    """The tree's leaves by their paths."""
    return dict(zip(tensor_paths(tree), jax.tree.leaves(tree), strict=True))


def first_and_more(names: list[str]) -> str:
    """For a message: the first tensor's name, and how many more there are."""
    if len(names) == 1:
        return names[0]
    return f"{names[0]} and {len(names) - 1} more"


def coefficients(settings: OptimizerSettings, shapes: Tree, roles: Tree) -> Coefficients:
    """Apply an optimizer's decays, `groups`, rate scales and μP to a model."""
    paths = tensor_paths(shapes)
    tensors, structure = jax.tree.flatten(shapes)
    tensor_roles = jax.tree.leaves(roles)
    groups = first_matches(settings.groups, paths, tensor_roles)
    depth_scales = _depth_scales(settings.layer_decay, paths, tensor_roles)
    has_hyperball = settings.modifiers.hyperball is not None
    if has_hyperball and not any(role in HIDDEN for role in tensor_roles):
        hint = 'state the roles of bare parameters, as in `roles: {"*/w": linear}`'
        raise SettingError("the hyperball finds no `linear` or `conv` matrix", hint, "with")
    mup_factors = factors(settings, shapes, roles)

    decays = []
    l2s = []
    scales = []
    for index, role in enumerate(tensor_roles):
        group = groups[index]
        decay, l2, scale = _stated(settings, group, _is_exempt(tensors[index], role))
        if has_hyperball and role in HIDDEN:
            decay = 0.0
        scale = scale * depth_scales[index]
        if settings.outer_rate_scale is not None and role not in HIDDEN:
            scale = scale * settings.outer_rate_scale
        mup = mup_factors[index]
        if mup:
            decay = decay / mup.rate  # so that a step decays by the same share at every width
            l2 = l2 * mup.l2
            scale = scale * mup.rate
        if group and group.frozen:
            decay = l2 = scale = 0.0
        decays.append(decay)
        l2s.append(l2)
        scales.append(scale)
    return Coefficients(
        weight_decay=jax.tree.unflatten(structure, decays),
        l2=jax.tree.unflatten(structure, l2s),
        learning_rate_scale=jax.tree.unflatten(structure, scales),
    )


def _is_exempt(tensor: Any, role: str) -> bool:
    """Whether decay and L2 leave this tensor alone, unless its group states them."""
    return role in ("norm", "bias") or (role == "other" and rank(tensor, role) <= 1)


def _stated(settings: OptimizerSettings, group: Group | None, exempt: bool) -> tuple[Any, Any, Any]:
    """A tensor's decay, L2 coefficient and rate scale: its group's, or else the optimizer's."""
    decay = settings.weight_decay
    l2 = settings.l2
    if exempt:
        decay = l2 = 0.0
    own = {key: value for key, value in dict(group or {}).items() if value is not None}
    return own.get("weight_decay", decay), own.get("l2", l2), own.get("learning_rate_scale", 1.0)


def matches(pattern: str, path: str, role: str) -> bool:
    """Whether a pattern is this tensor's role, or a glob that fits its path."""
    return pattern == role or fnmatchcase(path, pattern)


def first_matches(groups: list[Group], paths: list[str], roles: list[str]) -> list[Group | None]:
    """Each tensor's group: the first that matches it. A group that gets no tensor is refused."""
    chosen: list[Group | None] = [None] * len(paths)
    for number, group in enumerate(groups):
        key = f"groups.{number}.match"
        patterns = ", ".join(group.match)
        matching = []
        for index, (path, role) in enumerate(zip(paths, roles, strict=True)):
            if any(matches(pattern, path, role) for pattern in group.match):
                matching.append(index)
        if not matching:
            hint = (
                f"this model's roles are {', '.join(sorted(set(roles)))}, and its paths look like "
                f"{paths[0]}; `optbench run --dry-run` lists them"
            )
            raise SettingError(f"the group `{patterns}` matches nothing", hint, key)
        unclaimed = [index for index in matching if not chosen[index]]
        if not unclaimed and group.match != ["*"]:
            message = f"earlier groups take all that `{patterns}` matches"
            raise SettingError(message, "the first match wins, so move this group up", key)
        for index in unclaimed:
            chosen[index] = group
    return chosen


def _depth_scales(rate: Any, paths: list[str], roles: list[str]) -> list[Any]:
    """ERNIE-M's rule: r^(L - l) for layer l of L, r^(L + 1) for embeddings, 1 for the rest."""
    if rate is None:
        return [1.0] * len(paths)
    layer_of = {}
    for path in paths:
        found = _LAYER.search(path)
        if found:
            layer_of[path] = int(found[1])
    layers = sorted(set(layer_of.values()))
    if not layers:
        hint = "name the model's layers block_0, block_1 and so on, or use `groups`"
        raise SettingError("`layer_decay` finds no numbered layers", hint, "layer_decay")
    scales = []
    for path, role in zip(paths, roles, strict=True):
        if path in layer_of:
            scales.append(rate ** (len(layers) - layers.index(layer_of[path])))
        elif role == "embedding":
            scales.append(rate ** (len(layers) + 1))
        else:
            scales.append(1.0)
    return scales
