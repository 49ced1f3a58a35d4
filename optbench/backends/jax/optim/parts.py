"""Which part of an optimizer trains each tensor, where it leaves some to another rule."""

import math
from collections import Counter
from typing import Any, NamedTuple

import jax
import optax

from optbench.backends.jax.optim.chain import Chain
from optbench.backends.jax.optim.interface import Tree, is_zero
from optbench.recipe.arguments import SettingError

_FALLBACKS, _FROZEN = {"adamw", "adam", "signum"}, "frozen"
_MATRIX_RULES = {"muon", "soap", "shampoo"}


class Parts(NamedTuple):
    routes: list[str | None]  # a word per tensor, if it is known
    shares: dict[str, float]  # of the parameters; empty if one rule trains them all


def parts_of(chain: Chain, state: Any, shapes: Tree) -> Parts:
    """Given its first state. An optimizer whose own rule reaches no tensor is refused."""
    tensors = jax.tree.leaves(shapes)
    declared = jax.tree.leaves(chain.routes)
    if declared:
        routes, offered = (declared, set[str]())
    else:
        routes, offered = _partition(state, shapes)
    routes = routes or [None] * len(tensors)
    sizes: Counter[str] = Counter()
    scales = jax.tree.leaves(chain.coefficients.learning_rate_scale)
    for route, scale, tensor in zip(routes, scales, tensors, strict=True):
        sizes[_FROZEN if is_zero(scale) else str(route or "trained")] += math.prod(tensor.shape)
    trained = sizes.keys() - {_FROZEN}
    if not trained:
        raise SettingError("its groups freeze every tensor", "leave it one to train", "groups")
    has_own_rule = declared or offered - _FALLBACKS - {_FROZEN}
    selects = chain.per_layer or offered & _MATRIX_RULES or (chain.takes_roles and has_own_rule)
    if trained <= _FALLBACKS and selects:
        hint = (
            "it needs a hidden `linear` or `conv` matrix: state those of bare parameters, as in "
            '`roles: {"*/w": linear}`; `--dry-run` without this optimizer lists the tensors'
            if chain.takes_roles
            else "it needs a matrix, with an axis no longer than any `max_precond_dim`"
        )
        message = f"its own rule reaches no tensor, so it would be {min(trained)} by another name"
        raise SettingError(message, hint)
    order = sorted(sizes, key=lambda part: (part == _FROZEN, part in _FALLBACKS, part))
    shares = {part: sizes[part] / sizes.total() for part in order}
    return Parts(routes, {} if order == ["trained"] else shares)


def _partition(state: Any, shapes: Tree) -> tuple[list[Any], set[str]]:
    """The labels of an `optax.partition`, read from which tensors each part keeps a state for."""
    structure: Any = jax.tree.structure(shapes)

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    def is_like_params(node: Any) -> bool:
        return bool(structure == jax.tree.structure(node, is_leaf=is_masked))

    def first(tree: Any, wanted: Any) -> Any:
        return next(filter(wanted, jax.tree.leaves(tree, is_leaf=wanted)), None)

    partition = first(state, lambda node: isinstance(node, optax.PartitionState))
    parts = {}
    if partition:
        parts = partition.inner_states
    kept = {str(label): first(inner, is_like_params) for label, inner in parts.items()}
    stateless = " or ".join(label for label, tree in kept.items() if tree is None)
    routes = []
    if kept:
        routes = [stateless] * structure.num_leaves
    for label, tree in kept.items():
        for index, leaf in enumerate(jax.tree.leaves(tree, is_leaf=is_masked)):
            routes[index] = routes[index] if is_masked(leaf) else label
    return routes, set(kept)
