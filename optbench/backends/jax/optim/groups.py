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
    return dict(zip(tensor_paths(tree), jax.tree.leaves(tree), strict=True))


def coefficients(settings: OptimizerSettings, shapes: Tree, roles: Tree) -> Coefficients:
    """Apply an optimizer's `weight_decay`, `l2`, `groups`, `layer_decay` and μP to a model."""
    paths, kinds = tensor_paths(shapes), jax.tree.leaves(roles)
    groups = first_matches(settings.groups, paths, kinds)
    depths = _depth_scales(settings.layer_decay, paths, kinds)
    if settings.modifiers.hyperball is None:
        on_ball = ()
    else:
        on_ball = HIDDEN
    if on_ball and not {*kinds} & {*on_ball}:
        hint = 'state the roles of bare parameters, as in `roles: {"*/w": linear}`'
        raise SettingError("the hyperball finds no `linear` or `conv` matrix", hint, "with")
    rows = []
    for leaf, role, group, depth, mup in zip(
        jax.tree.leaves(shapes),
        kinds,
        groups,
        depths,
        factors(settings, shapes, roles),
        strict=True,
    ):
        exempt = role in ("norm", "bias") or (role == "other" and rank(leaf, role) <= 1)
        own = {key: value for key, value in dict(group or {}).items() if value is not None}
        decay = own.get("weight_decay", 0.0 if exempt else settings.weight_decay)
        if role in on_ball:
            decay = 0.0
        l2 = own.get("l2", 0.0 if exempt else settings.l2)
        scale = own.get("learning_rate_scale", 1.0) * depth
        if mup:  # a step decays by the same share at every width
            decay, l2, scale = decay / mup.rate, l2 * mup.l2, scale * mup.rate
        rows.append((0.0, 0.0, 0.0) if own.get("frozen") else (decay, l2, scale))
    structure = jax.tree.structure(shapes)
    return Coefficients(
        *(jax.tree.unflatten(structure, column) for column in zip(*rows, strict=True))
    )


def matches(pattern: str, path: str, role: str) -> bool:
    return pattern == role or fnmatchcase(path, pattern)


def first_matches(groups: list[Group], paths: list[str], roles: list[str]) -> list[Group | None]:
    chosen: list[Group | None] = [None] * len(paths)
    for number, group in enumerate(groups):
        key, claimed = f"groups.{number}.match", False
        found = [
            index
            for index, (path, role) in enumerate(zip(paths, roles, strict=True))
            if any(matches(pattern, path, role) for pattern in group.match)
        ]
        if not found:
            hint = (
                f"this model's roles are {', '.join(sorted(set(roles)))}, and its paths look like "
                f"{paths[0]}; `optbench run --dry-run` lists them"
            )
            raise SettingError(f"the group `{', '.join(group.match)}` matches nothing", hint, key)
        for index in found:
            if not chosen[index]:
                chosen[index], claimed = group, True
        if not claimed and group.match != ["*"]:
            message = f"earlier groups take all that `{', '.join(group.match)}` matches"
            raise SettingError(message, "the first match wins, so move this group up", key)
    return chosen


def _depth_scales(rate: Any, paths: list[str], roles: list[str]) -> list[Any]:
    """ERNIE-M's rule: r^(L - l) for layer l of L, r^(L + 1) for embeddings, 1 for the rest."""
    if rate is None:
        return [1.0] * len(paths)
    numbers = [int(found[1]) if (found := _LAYER.search(path)) else None for path in paths]
    layers = sorted({number for number in numbers if number is not None})
    if not layers:
        hint = "name the model's layers block_0, block_1 and so on, or use `groups`"
        raise SettingError("`layer_decay` finds no numbered layers", hint, "layer_decay")
    powers = {number: len(layers) - index for index, number in enumerate(layers)}
    return [
        rate ** powers[number]
        if number is not None
        else (rate ** (len(layers) + 1) if role == "embedding" else 1.0)
        for number, role in zip(numbers, roles, strict=True)
    ]
