"""The one update chain: clip, add L2, the optimizer's step, decoupled decay, per-tensor scale."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.models.roles import rank, stacked_axes
from optbench.backends.jax.optim import modifiers, mup, optax_functions, optax_states
from optbench.backends.jax.optim.calling import Manner, build, with_extras
from optbench.backends.jax.optim.decay import MASKS, any_set, divide_decay
from optbench.backends.jax.optim.freezing import Frozen
from optbench.backends.jax.optim.groups import coefficients, tensor_paths
from optbench.backends.jax.optim.interface import (
    OwnRates,
    Tree,
    add_decay,
    is_pytorch,
    is_zero,
    known_equal,
    routes_of,
)
from optbench.backends.jax.optim.schedules import make_schedule
from optbench.backends.jax.optim.stacks import Stacks, is_per_layer
from optbench.recipe.arguments import SettingError, bind, parameters, takes_any_keyword
from optbench.recipe.plugin_sources import is_plugin
from optbench.recipe.schema import Group, OptimizerSettings, Train
from optbench.recipe.validation import suggest_key

# What an optimizer's function receives from the runner, if it names it.
SUPPLIED = (
    *("learning_rate", "weight_decay", "decay_rates", "rate_scales", *MASKS),
    *("roles", "key", "total_steps"),
)
RUNNER_KEYS = tuple(OptimizerSettings.model_fields)


class ChainState(NamedTuple):
    updates: jax.Array  # applied so far; a step skipped for overflow is not one
    inner: Any
    radii: Tree = None  # of the hyperball
    average: Any = None


def resolve(
    function: Callable[..., Any], settings: OptimizerSettings, train: Train
) -> OptimizerSettings:
    """The settings with checked arguments, and the workload's schedule and clip by default."""
    if "learning_rate" not in parameters(function) and not takes_any_keyword(function):
        hint = "write `def make(learning_rate, ...)`, and pass that schedule on to optax"
        raise SettingError("an optimizer's function must take `learning_rate`", hint, "type")
    for number, group in enumerate(() if is_pytorch(function) else settings.groups):
        for key in group.model_extra or {}:
            hint = suggest_key(key, Group.model_fields)
            raise SettingError(f"unknown key `{key}` in a group", hint, f"groups.{number}.{key}")
    shared = {"schedule": settings.schedule or train.schedule, "clip": settings.clip or train.clip}
    arguments = bind(function, settings.arguments, SUPPLIED, (*RUNNER_KEYS, "like"))
    return settings.model_copy(update=shared | arguments)


class Chain:
    """An optimizer with the runner's part around it. Its resolved settings may be traced."""

    def __init__(
        self,
        function: Callable[..., Any],
        settings: OptimizerSettings,
        *,
        shapes: Tree,
        roles: Tree,
        key: jax.Array,
        total_steps: int,
        manner: Manner | None = None,
    ) -> None:
        assert settings.schedule is not None and settings.clip is not None
        self._clip = settings.clip
        self._schedule = make_schedule(settings.schedule, settings.learning_rate, total_steps)
        self._roles, self._modifiers, self._manner = roles, settings.modifiers, manner or Manner()
        # The built-ins are known to bear it.
        self._mends_zero_rate = self._schedule.starts_at_zero and is_plugin(settings.type)
        self.coefficients = coefficients(settings, shapes, roles)
        self.frozen = Frozen(settings.groups, roles)
        named = parameters(function)
        offered, self._decay, self.exceptions = divide_decay(
            function, settings, self.coefficients.weight_decay, shapes, mup.applies(roles)
        )
        self._gradient_scales = mup.gradient_scales(settings, shapes, roles)
        offered |= {"rate_scales": self.coefficients.learning_rate_scale, "roles": roles}
        offered |= {"key": key, "total_steps": total_steps}
        self._decays, self._scales_itself = any_set(self._decay), "rate_scales" in named
        given = {name: value for name, value in offered.items() if name in named}
        self.takes_roles, self.per_layer = "roles" in named, is_per_layer(function)
        stacked = self.per_layer and any(map(stacked_axes, jax.tree.leaves(roles)))
        if self.frozen:
            seen = jax.eval_shape(self.frozen.shrunk, shapes)
        else:
            seen = shapes
        stacks = None
        if stacked:
            stacks = Stacks(seen, roles)
        trees = given.keys() & {"decay_rates", "rate_scales", "roles", *MASKS}
        given |= {name: stacks.repeated(given[name]) for name in trees} if stacks else {}
        self._completes_decay = "weight_decay" in named and self._decays
        self.optimizer = build(function, self._manner, self._schedule, given | settings.arguments)
        if stacks:
            self.optimizer = stacks.around(self.optimizer)
        self.routes = routes_of(self.optimizer, seen)
        if self.takes_roles:
            self._name_unknown_matrices(shapes, roles)
        self.learning_rate = self.optimizer.learning_rate or self._schedule
        if self.optimizer.learning_rate and self._schedule.shape != "constant":
            self.exceptions.append("sets its own rate over time, in place of the shared decay")

    def _name_unknown_matrices(self, shapes: Tree, roles: Tree) -> None:
        tensors = zip(tensor_paths(shapes), *map(jax.tree.leaves, (shapes, roles)), strict=True)
        unknown = [path for path, x, role in tensors if role == "other" and rank(x, role) > 1]
        if unknown:
            more = f" and {len(unknown) - 1} more" * (len(unknown) > 1)
            self.exceptions.append(
                f"treats tensors by their role, and the recipe's `roles` states none for "
                f"{unknown[0]}{more}"
            )

    def init(self, params: Tree) -> ChainState:
        inner = self.optimizer.transformation.init(self.frozen.shrunk(params))
        self._refuse_misuse(inner)
        ball, factor = self._modifiers.hyperball, self._modifiers.average
        return ChainState(
            jnp.zeros((), jnp.int32),
            inner,
            None if ball is None else modifiers.radii(params, self._roles),
            None if factor is None else optax.ema(factor).init(self.frozen.shrunk(params)),
        )

    def _refuse_misuse(self, inner: Any) -> None:
        scales = jax.tree.leaves(self.coefficients.learning_rate_scale)
        scales = [x for x in scales if not self._scales_itself and not known_equal(x, 1.0)]
        if (self._decays or scales) and optax_states.is_schedule_free(inner):
            raise SettingError(
                "decay or rate scales applied from outside would corrupt a schedule-free average",
                "use a built-in `schedule_free_` type, or take `decay_rates` and `rate_scales`",
            )
        modified = self._modifiers.change_step or self._modifiers.average is not None
        if modified and (self.optimizer.eval_params or optax_states.is_schedule_free(inner)):
            message = "this optimizer keeps an average of its own, which `with` would corrupt"
            raise SettingError(message, "remove `with`", "with")
        whole = "use `train.accumulate` for MultiSteps, and `opaque_mode=True` for SAM"
        if (modified or self._modifiers.take_decay) and optax_states.waits(inner):
            raise SettingError("`with` needs an update at every step", whole, "with")
        if any_set(scales) and optax_states.excursions(inner):
            message = "rate scales applied from outside would keep SAM from undoing its climb"
            raise SettingError(message, "pass `opaque_mode=True` to it, or take `rate_scales`")
        if optax_states.needs_each_example(inner):
            raise SettingError(optax_functions.EACH_EXAMPLE, optax_functions.NOISE_ALONE, "type")

    def departures(self, state: ChainState) -> list[str]:
        """The exceptions to the shared rules that only its state shows."""
        scheduled = self._manner.number and not self._schedule.is_flat
        shaped = self._shaped(state.inner)
        found = {
            "takes no schedule, so its steps are multiplied by the schedule's shape": shaped,
            "sets its own rate over time, in place of the schedule": scheduled and not shaped,
            "searches for each step's length, from a first guess that the rate sets": (
                optax_states.searches_line(state.inner)
            ),
            "takes several steps for each update": bool(optax_states.waits(state.inner)),
            "is scored at its slow weights": self._manner.two_weights,
        }
        return [text for text, holds in found.items() if holds]

    def was_called_wrongly(self, state: ChainState, diverged_at_once: bool) -> bool:
        """Whether the first release trained it in another way, through a fault of its own."""
        inner, penalised = state.inner, any_set(self.coefficients.l2)
        stalled = bool(optax_states.parts(inner, optax.ScaleByLBFGSState))
        return any(
            [
                self._completes_decay,
                self._mends_zero_rate and (diverged_at_once or stalled),
                penalised and optax_states.searches_line(inner),
                optax_states.waits(inner) and (self._decays or not self._schedule.is_flat),
                optax_states.excursions(inner),
            ]
        )

    def _shaped(self, inner: Any) -> bool:
        """Whether the runner applies the schedule, since the optimizer has only its peak."""
        own = self.optimizer.learning_rate or optax_states.is_schedule_free(inner)
        return self._manner.number and not self._schedule.is_flat and not own

    def update(
        self, grads: Tree, state: ChainState, params: Tree, **extras: Any
    ) -> tuple[Tree, ChainState]:
        """The change to add to the parameters, and the next state."""
        grads, before = self.prepared(grads, params), state.inner
        extras = self.frozen.extras(self._completed(extras, params, before), params)
        seen = self.frozen.shrunk(params)
        # Such a wrapper counts its own updates, and would get only part of the way through.
        waits = optax_states.waits(before)
        with self._schedule.pinned(state.updates) if waits else contextlib.nullcontext():
            update = self.optimizer.transformation.update
            updates, inner = with_extras(update, (self.frozen.shrunk(grads), before, seen), extras)
        if self._shaped(before):
            if self._manner.two_weights or waits:
                message = "it takes no schedule, and its wrapper keeps the runner from applying one"
                raise SettingError(message, "give it `schedule: {type: constant, warmup: 0}`")
            updates = optax.tree.scale(self._schedule.with_peak(1.0)(state.updates), updates)
        if self._mends_zero_rate:
            first = state.updates == 0
            updates, inner = optax_states.after_zero_rate(first, updates, before, inner)
        updates = self.frozen.unmoved(updates, params)
        if waits:  # so that the decay falls once on each update, and on the true weights
            params = self.frozen.restored(optax_states.settled(before, seen), params)
            params = optax.tree.scale(optax_states.has_updated(inner), params)
        updates, state = self.finished(updates, grads, state, params)
        return updates, state._replace(inner=inner)

    def _completed(self, extras: dict[str, Any], params: Tree, inner: Any) -> dict[str, Any]:
        """With the losses and gradients that must match the gradient which it is given."""
        loss = extras.get("obj_fn")
        if not loss:
            return extras
        extras = extras | {"grad_fn": lambda at, _=0: self.prepared(jax.grad(loss)(at), at)}
        if not optax_states.searches_line(inner):
            return extras
        return extras | {
            "value": extras["value"] + self.penalty(params),
            "grad": add_decay(extras["grad"], params, self.coefficients.l2),
            "value_fn": lambda at: loss(at) + self.penalty(at),
        }

    def penalty(self, params: Tree) -> Any:
        """The term of the loss whose gradient `l2` adds."""
        pairs = zip(*map(jax.tree.leaves, (self.coefficients.l2, params)), strict=True)
        return sum(rate * jnp.sum(x**2) / 2 for rate, x in pairs if not is_zero(rate))

    def prepared(self, grads: Tree, params: Tree) -> Tree:
        """The gradient that the optimizer sees."""
        grads = add_decay(self._clipped(grads), params, self.coefficients.l2)
        scales = self._gradient_scales
        if scales is None:
            return grads
        return jax.tree.map(jnp.multiply, grads, scales)

    def finished(
        self, updates: Tree, grads: Tree, state: ChainState, params: Tree
    ) -> tuple[Tree, ChainState]:
        """The runner's part after the optimizer's step. `state` is the one from before it."""
        scales, chosen, roles = self.coefficients.learning_rate_scale, self._modifiers, self._roles
        if chosen.cautious:
            updates = modifiers.cautious(updates, grads, roles)
        if self._decays:
            shrink = jax.tree.map(
                lambda x, rate: 0.0 if is_zero(x) else -rate * x, self._decay, self._rates(state)
            )
            if chosen.cautious_decay:
                decayed = modifiers.shrinking(updates, params)
            else:
                decayed = params
            updates = add_decay(updates, decayed, shrink)
        if not self._scales_itself:
            updates = jax.tree.map(lambda u, scale: u * scale, updates, scales)
        if chosen.hyperball is not None:
            rate = self._schedule.with_peak(chosen.hyperball)(state.updates)
            rates = jax.tree.map(lambda scale: rate * scale, scales)
            updates = modifiers.on_hyperball(updates, params, state.radii, rates, roles)
        updates = self.frozen.unmoved(updates, params)  # whatever a modifier made of their zeros
        if chosen.average is not None:
            moved = self.frozen.shrunk(optax.apply_updates(params, updates))
            state = state._replace(
                average=optax.ema(chosen.average).update(moved, state.average)[1]
            )
        return updates, state._replace(updates=state.updates + 1)

    def _rates(self, state: ChainState) -> Tree:
        if isinstance(self.optimizer, OwnRates):
            return self.optimizer.rates(state.inner)
        rate = self.learning_rate(state.updates)
        return jax.tree.map(lambda _: rate, self._roles)

    def _clipped(self, grads: Tree) -> Tree:
        limit = self._clip.global_norm
        if limit is not None:
            factor = limit / jnp.maximum(optax.tree.norm(grads), limit)
            return jax.tree.map(lambda g: g * factor, grads)
        limit = self._clip.value
        if limit is not None:
            return jax.tree.map(lambda g: jnp.clip(g, -limit, limit), grads)
        return grads

    def eval_params(self, state: ChainState, params: Tree) -> Tree:
        """The weights to evaluate: `params` itself unless the optimizer keeps an average."""
        weights = self._averaged(state, seen := self.frozen.shrunk(params))
        if weights is seen:
            return params
        return self.frozen.restored(weights, params)

    def _averaged(self, state: ChainState, params: Tree) -> Tree:
        if self._modifiers.average is not None:
            return modifiers.average(state.average, self._modifiers.average, params)
        if self.optimizer.eval_params:
            return self.optimizer.eval_params(state.inner, params)
        return optax_states.eval_params(state.inner, params)

    def diagnostics(self, state: ChainState) -> dict[str, jax.Array]:
        report = self.optimizer.diagnostics
        if report:
            return dict(report(state.inner))
        return {}
