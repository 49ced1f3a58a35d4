"""Which part of an optimizer trains each tensor, where it leaves some to another rule."""

import math
from collections import Counter
from typing import Any, NamedTuple

import jax
import optax

from optbench.backends.jax.optim.chain import Chain
from optbench.backends.jax.optim.interface import Tree, is_zero
from optbench.recipe.arguments import SettingError

_FALLBACKS = {"adamw", "adam", "signum"}  # the rules to which others leave tensors
_FROZEN = "frozen"
_MATRIX_RULES = {"muon", "soap", "shampoo"}


class Parts(NamedTuple):
    routes: list[str | None]  # a word per tensor, if it is known
    shares: dict[str, float]  # of the parameters; empty if one rule trains them all


def parts_of(chain: Chain, state: Any, shapes: Tree) -> Parts:
    """The rule that trains each tensor, given the chain's first state.

    An optimizer whose own rule reaches no tensor is refused.
    """
    tensors = jax.tree.leaves(shapes)
    declared = jax.tree.leaves(chain.routes)
    labels: set[str] = set()
    routes = declared
    if not declared:
        routes, labels = _partition(state, shapes)
    routes = routes or [None] * len(tensors)

    sizes: Counter[str] = Counter()
    scales = jax.tree.leaves(chain.coefficients.learning_rate_scale)
    for route, scale, tensor in zip(routes, scales, tensors, strict=True):
        part = str(route or "trained")
        if is_zero(scale):
            part = _FROZEN
        sizes[part] += math.prod(tensor.shape)
    trained = sizes.keys() - {_FROZEN}
    if not trained:
        raise SettingError("its groups freeze every tensor", "leave it one to train", "groups")
    has_own_rule = declared or labels - _FALLBACKS - {_FROZEN}
    selects = chain.per_layer or labels & _MATRIX_RULES or (chain.takes_roles and has_own_rule)
    if selects and trained <= _FALLBACKS:
        raise _only_the_fallback(min(trained), chain.takes_roles)

    if list(sizes) == ["trained"]:
        return Parts(routes, {})
    order = sorted(sizes, key=lambda part: (part == _FROZEN, part in _FALLBACKS, part))
    return Parts(routes, {part: sizes[part] / sizes.total() for part in order})


def _only_the_fallback(fallback: str, takes_roles: bool) -> SettingError:
    message = f"its own rule reaches no tensor, so it would be {fallback} by another name"
    if takes_roles:
        hint = (
            "it needs a hidden `linear` or `conv` matrix: state those of bare parameters, as in "
            '`roles: {"*/w": linear}`; `--dry-run` without this optimizer lists the tensors'
        )
    else:
        hint = "it needs a matrix, with an axis no longer than any `max_precond_dim`"
    return SettingError(message, hint)


def _partition(state: Any, shapes: Tree) -> tuple[list[Any], set[str]]:
    """Each tensor's label in an `optax.partition`, and all its labels. Both are empty without one.

    They are read from which tensors each part keeps a state for.
    """
    structure: Any = jax.tree.structure(shapes)

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    def is_like_params(node: Any) -> bool:
        return bool(structure == jax.tree.structure(node, is_leaf=is_masked))

    def first(tree: Any, wanted: Any) -> Any:
        return next(filter(wanted, jax.tree.leaves(tree, is_leaf=wanted)), None)

    partition = first(state, lambda node: isinstance(node, optax.PartitionState))
    if not partition or not partition.inner_states:
        return [], set()
    kept = {}
    for label, inner in partition.inner_states.items():
        kept[str(label)] = first(inner, is_like_params)
    stateless = " or ".join(label for label, tree in kept.items() if tree is None)
    routes = [stateless] * structure.num_leaves
    for label, tree in kept.items():
        for index, leaf in enumerate(jax.tree.leaves(tree, is_leaf=is_masked)):
            if not is_masked(leaf):
                routes[index] = label
    return routes, set(kept)
