"""Which of the settings that all optimizers share are of use to this one, on this workload."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
from jax.extend.core import Literal

from optbench.backends.interface import OptimizerArguments
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.modifiers import HIDDEN
from optbench.backends.jax.training.chain_factory import ChainFactory, seed_key
from optbench.backends.jax.training.task import Task
from optbench.common.errors import logger
from optbench.recipe.plugin_sources import is_plugin
from optbench.recipe.schema import OptimizerSettings
from optbench.recipe.setting_kinds import (
    DECAY_LENGTH,
    OUTER_RATE,
    RATE,
    WARMUP,
    is_second_rate,
    looks_like_factor,
)

_NOT_RATES = ("decay", "eps", "wd", "clip")  # words in the names of settings


def with_shared_settings(
    arguments: OptimizerArguments, settings: OptimizerSettings, identity: str, task: Task
) -> OptimizerArguments:
    """The arguments, with the shared settings that are of no use and any second rate of its own.

    In doubt a setting counts as useful. That costs a few trials, while a setting that is wrongly
    left out would be unfair.
    """
    function = optimizer_function(settings.type, identity)
    useless = set()
    second_rate = next(filter(is_second_rate, arguments.standard), None)
    if getattr(function, "never_decays", False):
        useless.add(DECAY_LENGTH)
    are_hidden = [role in HIDDEN for role in jax.tree.leaves(task.roles)]
    if len(set(are_hidden)) == 1 or settings.modifiers.hyperball:
        useless.add(OUTER_RATE)

    if is_plugin(settings.type):
        candidates = _possible_rates(arguments)
        # The runner's decay follows the schedule, even if the optimizer's own step does not.
        settings = settings.model_copy(update={"weight_decay": 0.0, **candidates})
        factory = functools.partial(_factory, task, identity)
        scaled = factory(settings.model_copy(update={OUTER_RATE: 2.0}))
        chains = scaled or factory(settings)
        if chains and not scaled:
            useless.add(OUTER_RATE)
        if chains and chains.traced and not chains.bridge:
            ignored, found = _traced_uses(chains, settings, candidates, are_hidden)
            useless |= ignored
            second_rate = second_rate or found
    if second_rate:
        useless.add(OUTER_RATE)
    return replace(arguments, useless=sorted(useless), second_rate=second_rate)


def _factory(task: Task, identity: str, settings: OptimizerSettings) -> ChainFactory | None:
    try:
        return ChainFactory(task, settings, identity)
    except (Exception, SystemExit):  # if its runs fail too, they will say why
        logger.debug("%s could not be built for planning", settings.type, exc_info=True)
        return None


def _possible_rates(arguments: OptimizerArguments) -> dict[str, float]:
    """The searched arguments that might be rates, each with a value that it can take."""
    values = {}
    for key, ends in arguments.sensitive.items():
        value = arguments.numbers.get(key) or (ends and ends[1])
        if key == RATE or not isinstance(value, float) or looks_like_factor(key, value, value):
            continue
        if not any(word in key for word in _NOT_RATES):
            values[key] = value
    return values


def _traced_uses(
    chains: ChainFactory,
    settings: OptimizerSettings,
    candidates: dict[str, float],
    are_hidden: Sequence[bool],
) -> tuple[set[str], str | None]:
    """The schedule's lengths that it ignores, and a candidate that reaches only outer tensors."""
    lengths = chains.numbers(settings).keys() & {WARMUP, DECAY_LENGTH}

    def update(numbers: dict[str, Any], params: Any) -> tuple[Any, Any]:
        _, state, moved, _, _ = chains.probe_update(seed_key(0), numbers, params, [])
        return moved, state

    numbers = dict.fromkeys(lengths, 0.5) | candidates
    try:
        sources = _sources(update, numbers, chains.task.shapes)
    except Exception:  # it branches on one of them
        return set(), None
    ignored = lengths - set().union(*sources)
    reach_hidden: set[str] = set()
    reach_outer: set[str] = set()
    for is_hidden, keys in zip(are_hidden, sources, strict=False):  # the state comes last
        if is_hidden:
            reach_hidden |= keys
        else:
            reach_outer |= keys
    only_outer = sorted((reach_outer - reach_hidden) & candidates.keys())
    return ignored, next(iter(only_outer), None)


def _sources(function: Callable[..., Any], numbers: dict[str, Any], *rest: Any) -> list[set[str]]:
    """For each leaf of `function(numbers, *rest)`, the keys of the numbers that may reach it."""
    program = jax.make_jaxpr(function)(numbers, *rest).jaxpr
    sources = {name: {key} for name, key in zip(program.invars, sorted(numbers), strict=False)}

    def sources_of(operand: Any) -> set[str]:
        if isinstance(operand, Literal):
            return set()
        return sources.get(operand, set())

    for equation in program.eqns:
        joined = set().union(*map(sources_of, equation.invars))
        sources |= dict.fromkeys(equation.outvars, joined)
    return [sources_of(result) for result in program.outvars]
