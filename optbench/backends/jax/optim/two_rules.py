"""One rule for the hidden matrices and another for the rest, each with a rate of its own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.optim.interface import OwnRates, Tree, add_decay
from optbench.backends.jax.optim.modifiers import HIDDEN


class Rule(NamedTuple):
    name: str  # as the report shows it
    direction: optax.GradientTransformation  # before the decay, the rate and the change of sign
    learning_rate: optax.Schedule


class TwoRulesState(NamedTuple):
    updates: jax.Array
    inner: Any


def hidden_only(roles: Tree) -> Tree:
    """The roles, shaped like the trees that the hidden matrices' rule is given."""

    def masked(role: str) -> Any:
        if role in HIDDEN:
            return role
        return optax.MaskedNode()

    return jax.tree.map(masked, roles)


def hidden_and_rest(hidden: Rule, rest: Rule, roles: Tree, decay_rates: Tree) -> OwnRates:
    """`hidden` on `linear` and `conv` weights and `rest` elsewhere. Each decays at its own rate."""

    def route(role: str) -> str:
        if role in HIDDEN:
            return hidden.name
        return rest.name

    routes = jax.tree.map(route, roles)
    both = optax.partition({rule.name: rule.direction for rule in (hidden, rest)}, routes)

    def rates(state: TwoRulesState) -> Tree:
        now = {rule.name: rule.learning_rate(state.updates) for rule in (hidden, rest)}
        return jax.tree.map(now.get, routes)

    def init(params: Tree) -> TwoRulesState:
        return TwoRulesState(jnp.zeros((), jnp.int32), both.init(params))

    def update(grads: Tree, state: TwoRulesState, params: Tree) -> tuple[Tree, TwoRulesState]:
        directions, inner = both.update(grads, state.inner, params)
        steps = add_decay(directions, params, decay_rates)
        updates = jax.tree.map(lambda step, rate: -rate * step, steps, rates(state))
        return updates, TwoRulesState(state.updates + 1, inner)

    transformation = optax.GradientTransformation(init, update)  # type: ignore[arg-type]
    return OwnRates(transformation, routes=routes, rates=rates)
