"""What the runner must know of optax's wrappers, which it can tell only from their states."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import SAMState, ScheduleFreeState

from optbench.backends.jax.optim.interface import Tree

_LINE_SEARCHES = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState


def parts(state: Any, kinds: Any) -> list[Any]:
    """All the states of these kinds within one, the outer ones first."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    outer = [node for node in nodes if isinstance(node, kinds)]
    found = list(outer)
    for node in outer:
        found += parts(list(node), kinds)
    return found


def is_schedule_free(state: Any) -> bool:
    return bool(parts(state, ScheduleFreeState))


def searches_line(state: Any) -> bool:
    return bool(parts(state, _LINE_SEARCHES))


def needs_each_example(state: Any) -> bool:
    return bool(parts(state, optax.contrib.DifferentiallyPrivateAggregateState))


def excursions(state: Any) -> list[SAMState]:
    """The states of each SAM that climbs in steps of the runner's, and returns in a later one."""
    return [part for part in parts(state, SAMState) if part.cache is not None]


def waits(state: Any) -> list[jax.Array]:
    """For each wrapper that takes several steps for an update, the steps since its last."""
    accumulating = [part.mini_step for part in parts(state, optax.MultiStepsState)]
    return accumulating + [part.steps_since_sync for part in excursions(state)]


def has_updated(state: Any) -> jax.Array:
    """Whether the step that led to this state completed an update in every wrapper."""
    return jnp.all(jnp.array(waits(state)) == 0)


def settled(state: Any, params: Tree) -> Tree:
    """The weights, without the step that SAM has taken uphill."""
    climbing = excursions(state)
    if not climbing:
        return params
    sam = climbing[0]
    return optax.tree.where(sam.steps_since_sync == 0, params, sam.cache)


def eval_params(state: Any, params: Tree) -> Tree:
    """The weights to evaluate: `params` itself, unless SAM or a schedule-free wrapper keeps any."""
    params = settled(state, params)
    averaging = parts(state, ScheduleFreeState)
    if not averaging:
        return params
    return optax.contrib.schedule_free_eval_params(averaging[0], params)


def after_zero_rate(zero: jax.Array, updates: Tree, before: Any, after: Any) -> tuple[Tree, Any]:
    """Undo the harm of a warm-up's first rate, if this step had that `zero`.

    Prodigy and D-Adaptation divide 0 by 0 in their estimates. L-BFGS learns from a step of no
    length that all later steps should have none.
    """

    def is_lbfgs(node: Any) -> bool:
        return isinstance(node, optax.ScaleByLBFGSState)

    def kept(old: Any, new: Any) -> Any:
        if is_lbfgs(new):
            return optax.tree.where(zero, old, new)
        # A tensor that is not finite may show an overflow, which the loss scale must see.
        estimate = isinstance(new, jax.Array) and jnp.issubdtype(new.dtype, jnp.floating)
        if not estimate or new.ndim or jnp.ndim(old):
            return new
        return jnp.where(zero & jnp.isnan(new), jnp.asarray(old, new.dtype), new)

    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        return updates, after  # which is refused, with a better message than this would give
    updates = jax.tree.map(lambda u: jnp.where(zero & jnp.isnan(u), 0, u), updates)
    return updates, jax.tree.map(kept, before, after, is_leaf=is_lbfgs)
