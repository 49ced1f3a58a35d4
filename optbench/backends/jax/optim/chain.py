"""The one update chain, which turns a gradient into the change of the parameters.

`Chain.update` has three stages, and the first and the last are the same for every optimizer:

1. `prepared` clips the gradient, and adds the L2 penalty's gradient.
2. The optimizer takes its step. The recipe's `learning_rate` is the peak of the schedule that
   `make_schedule` builds. The optimizer's function is given that schedule as `learning_rate`, and
   multiplies its direction by minus the current rate.
3. `finished` adds the decoupled weight decay, unless the optimizer has done so, multiplies by each
   tensor's rate scale, and applies the recipe's `with`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.models.roles import rank, stacked_axes
from optbench.backends.jax.optim import modifiers, mup, optax_functions, optax_states
from optbench.backends.jax.optim.calling import Manner, build, with_extras
from optbench.backends.jax.optim.decay import MASKS, any_set, divide_decay
from optbench.backends.jax.optim.declarations import refuse_out_of_bounds
from optbench.backends.jax.optim.freezing import Frozen
from optbench.backends.jax.optim.groups import coefficients, first_and_more, named_arrays
from optbench.backends.jax.optim.interface import (
    Optimizer,
    OwnRates,
    Tree,
    add_decay,
    decay_factors,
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
    "learning_rate",
    "weight_decay",
    "decay_rates",
    "rate_scales",
    *MASKS,
    "roles",
    "key",
    "total_steps",
)
# Those that are trees with a value for each tensor.
_SUPPLIED_TREES = ("decay_rates", "rate_scales", "roles", *MASKS)
RUNNER_KEYS = tuple(OptimizerSettings.model_fields)


class ChainState(NamedTuple):
    updates: jax.Array  # applied so far; a step skipped for overflow is not one
    inner: Any  # the optimizer's own state
    radii: Tree = None  # of the hyperball
    average: Any = None  # of the weights, under `with: {average: ...}`


def resolve(
    function: Callable[..., Any], settings: OptimizerSettings, train: Train
) -> OptimizerSettings:
    """The settings with checked arguments, and the workload's schedule and clip by default."""
    if "learning_rate" not in parameters(function) and not takes_any_keyword(function):
        hint = "write `def make(learning_rate, ...)`, and pass that schedule on to optax"
        raise SettingError("an optimizer's function must take `learning_rate`", hint, "type")
    if not is_pytorch(function):  # a PyTorch class may read keys of its own from a group
        _refuse_unknown_keys(settings.groups)
    refuse_out_of_bounds(function, settings)
    shared = {"schedule": settings.schedule or train.schedule, "clip": settings.clip or train.clip}
    arguments = bind(function, settings.arguments, SUPPLIED, (*RUNNER_KEYS, "like"))
    return settings.model_copy(update=shared | arguments)


def _refuse_unknown_keys(groups: list[Group]) -> None:
    for number, group in enumerate(groups):
        for key in group.model_extra or {}:
            hint = suggest_key(key, Group.model_fields)
            raise SettingError(f"unknown key `{key}` in a group", hint, f"groups.{number}.{key}")


def _unknown_matrices(shapes: Tree, roles: Tree) -> list[str]:
    """The paths of the matrices that have no role."""
    role_of = named_arrays(roles)
    unknown = []
    for path, tensor in named_arrays(shapes).items():
        if role_of[path] == "other" and rank(tensor, role_of[path]) > 1:
            unknown.append(path)
    return unknown


class Chain:
    """An optimizer with the runner's part around it. Its resolved settings may be traced.

    Attributes:
        optimizer: What the optimizer's function returned.
        learning_rate: The schedule that is really applied, from the number of updates to the rate.
        coefficients: Each tensor's weight decay, L2 coefficient and rate scale.
        frozen: The tensors that are hidden from the optimizer.
        routes: The name of the rule that trains each tensor, if the optimizer says.
        exceptions: Sentences on how it departs from the shared rules.
    """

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
        named = parameters(function)
        self._schedule = make_schedule(settings.schedule, settings.learning_rate, total_steps)
        self._clip = settings.clip
        self._modifiers = settings.modifiers
        self._roles = roles
        self._manner = manner or Manner()
        # A rate of zero breaks some plug-ins. The built-ins are known to bear it.
        self._mends_zero_rate = self._schedule.starts_at_zero and is_plugin(settings.type)
        self._scales_itself = "rate_scales" in named
        self.takes_roles = "roles" in named
        self.per_layer = is_per_layer(function)
        self.coefficients = coefficients(settings, shapes, roles)
        self.frozen = Frozen(settings.groups, roles)

        decay = self.coefficients.weight_decay
        division = divide_decay(function, settings, decay, shapes, by_tensor=mup.applies(roles))
        self._decay = division.left
        self._decays = any_set(division.left)
        self.exceptions = division.exceptions
        self._gradient_scales = mup.gradient_scales(settings, shapes, roles)

        offered = division.offered | {
            "rate_scales": self.coefficients.learning_rate_scale,
            "roles": roles,
            "key": key,
            "total_steps": total_steps,
        }
        supplied = {name: value for name, value in offered.items() if name in named}
        visible_shapes = shapes
        if self.frozen:
            visible_shapes = jax.eval_shape(self.frozen.shrunk, shapes)
        self.optimizer = self._build(function, supplied, settings.arguments, visible_shapes)
        self.routes = routes_of(self.optimizer, visible_shapes)
        self.learning_rate = self.optimizer.learning_rate or self._schedule
        self.exceptions += self._declared_departures(shapes)

    def _build(
        self,
        function: Callable[..., Any],
        supplied: dict[str, Any],
        arguments: dict[str, Any],
        shapes: Tree,
    ) -> Optimizer:
        """Call the optimizer's function with the schedule, what it names, and the recipe's keys."""
        has_stacked_layers = any(stacked_axes(role) for role in jax.tree.leaves(self._roles))
        if not (self.per_layer and has_stacked_layers):
            return build(function, self._manner, self._schedule, supplied | arguments)
        stacks = Stacks(shapes, self._roles)
        by_layer = dict(supplied)
        for name in supplied.keys() & _SUPPLIED_TREES:
            by_layer[name] = stacks.repeated(supplied[name])
        return stacks.around(build(function, self._manner, self._schedule, by_layer | arguments))

    def init(self, params: Tree) -> ChainState:
        """The state before the first update. Settings that cannot work together are refused."""
        inner = self.optimizer.transformation.init(self.frozen.shrunk(params))
        self._refuse_misuse(inner)
        state = ChainState(updates=jnp.zeros((), jnp.int32), inner=inner)
        if self._modifiers.hyperball is not None:
            state = state._replace(radii=modifiers.radii(params, self._roles))
        if self._modifiers.average is not None:
            average = optax.ema(self._modifiers.average).init(self.frozen.shrunk(params))
            state = state._replace(average=average)
        return state

    def update(
        self, grads: Tree, state: ChainState, params: Tree, **extras: Any
    ) -> tuple[Tree, ChainState]:
        """The change to add to the parameters, and the next state."""
        grads = self.prepared(grads, params)
        extras = self.frozen.extras(self._completed(extras, params, state.inner), params)
        visible_params = self.frozen.shrunk(params)
        updates, inner = self._optimizer_step(grads, state, visible_params, extras)
        updates = self.frozen.unmoved(updates, params)
        if optax_states.waits(state.inner):
            # Such a wrapper takes several steps for an update. The decay must fall on only the
            # last of them, and on the true weights.
            params = self.frozen.restored(optax_states.settled(state.inner, visible_params), params)
            params = optax.tree.scale(optax_states.has_updated(inner), params)
        updates, state = self.finished(updates, grads, state, params)
        return updates, state._replace(inner=inner)

    def prepared(self, grads: Tree, params: Tree) -> Tree:
        """Stage 1: the gradient that the optimizer sees."""
        grads = self._clipped(grads)
        grads = add_decay(grads, params, self.coefficients.l2)
        if self._gradient_scales is not None:  # under μP
            grads = jax.tree.map(jnp.multiply, grads, self._gradient_scales)
        return grads

    def _clipped(self, grads: Tree) -> Tree:
        max_norm = self._clip.global_norm
        if max_norm is not None:
            factor = max_norm / jnp.maximum(optax.tree.norm(grads), max_norm)
            return jax.tree.map(lambda grad: grad * factor, grads)
        max_value = self._clip.value
        if max_value is not None:
            return jax.tree.map(lambda grad: jnp.clip(grad, -max_value, max_value), grads)
        return grads

    def _optimizer_step(
        self, grads: Tree, state: ChainState, visible_params: Tree, extras: dict[str, Any]
    ) -> tuple[Tree, Any]:
        """Stage 2: the optimizer's step, with the learning rate in it, and its next state."""
        update = self.optimizer.transformation.update
        usual = (self.frozen.shrunk(grads), state.inner, visible_params)
        waits = optax_states.waits(state.inner)
        if waits:
            # The wrapper counts its own updates, and would get only part of the way through.
            with self._schedule.pinned(state.updates):
                updates, inner = with_extras(update, usual, extras)
        else:
            updates, inner = with_extras(update, usual, extras)
        if self._runner_applies_schedule(state.inner):
            if self._manner.two_weights or waits:
                message = "it takes no schedule, and its wrapper keeps the runner from applying one"
                raise SettingError(message, "give it `schedule: {type: constant, warmup: 0}`")
            share_of_peak = self._schedule.with_peak(1.0)(state.updates)
            updates = optax.tree.scale(share_of_peak, updates)
        if self._mends_zero_rate:
            is_first = state.updates == 0
            updates, inner = optax_states.after_zero_rate(is_first, updates, state.inner, inner)
        return updates, inner

    def _runner_applies_schedule(self, inner: Any) -> bool:
        """Whether the optimizer was given only the peak rate, and has no schedule of its own."""
        has_own_schedule = self.optimizer.learning_rate or optax_states.is_schedule_free(inner)
        return self._manner.number and not self._schedule.is_flat and not has_own_schedule

    def _completed(self, extras: dict[str, Any], params: Tree, inner: Any) -> dict[str, Any]:
        """An update's extra arguments, with losses and gradients that match `prepared`."""
        loss = extras.get("obj_fn")
        if not loss:
            return extras

        def grad_fn(at: Tree, _: Any = 0) -> Tree:
            return self.prepared(jax.grad(loss)(at), at)

        completed: dict[str, Any] = extras | {"grad_fn": grad_fn}
        if optax_states.searches_line(inner):
            completed["value"] = extras["value"] + self.penalty(params)
            completed["grad"] = add_decay(extras["grad"], params, self.coefficients.l2)
            completed["value_fn"] = lambda at: loss(at) + self.penalty(at)
        return completed

    def penalty(self, params: Tree) -> Any:
        """The term of the loss whose gradient `l2` adds."""
        total = 0
        rates = jax.tree.leaves(self.coefficients.l2)
        for rate, tensor in zip(rates, jax.tree.leaves(params), strict=True):
            if not is_zero(rate):
                total = total + rate * jnp.sum(tensor**2) / 2
        return total

    def finished(
        self, updates: Tree, grads: Tree, state: ChainState, params: Tree
    ) -> tuple[Tree, ChainState]:
        """Stage 3: the final updates and the next state, given the state from before the step."""
        scales = self.coefficients.learning_rate_scale
        if self._modifiers.cautious:
            updates = modifiers.cautious(updates, grads, self._roles)
        if self._decays:
            updates = self._with_decay(updates, state, params)
        if not self._scales_itself:
            updates = jax.tree.map(lambda update, scale: update * scale, updates, scales)
        if self._modifiers.hyperball is not None:
            rate = self._schedule.with_peak(self._modifiers.hyperball)(state.updates)
            rates = jax.tree.map(lambda scale: rate * scale, scales)
            updates = modifiers.on_hyperball(updates, params, state.radii, rates, self._roles)
        updates = self.frozen.unmoved(updates, params)  # whatever a modifier made of their zeros
        if self._modifiers.average is not None:
            moved = self.frozen.shrunk(optax.apply_updates(params, updates))
            _, average = optax.ema(self._modifiers.average).update(moved, state.average)
            state = state._replace(average=average)
        return updates, state._replace(updates=state.updates + 1)

    def _with_decay(self, updates: Tree, state: ChainState, params: Tree) -> Tree:
        """`updates - rate * weight_decay * params`, with each tensor's current rate."""
        if isinstance(self.optimizer, OwnRates):
            rates = self.optimizer.rates(state.inner)
        else:
            rate = self.learning_rate(state.updates)
            rates = jax.tree.map(lambda _: rate, self._roles)
        factors = decay_factors(self._decay, rates)
        if self._modifiers.cautious_decay:
            params = modifiers.shrinking(updates, params)
        return add_decay(updates, params, factors)

    def eval_params(self, state: ChainState, params: Tree) -> Tree:
        """The weights to evaluate: `params` itself unless the optimizer keeps an average."""
        visible = self.frozen.shrunk(params)
        if self._modifiers.average is not None:
            weights = modifiers.average(state.average, self._modifiers.average, visible)
        elif self.optimizer.eval_params:
            weights = self.optimizer.eval_params(state.inner, visible)
        else:
            weights = optax_states.eval_params(state.inner, visible)
        if weights is visible:
            return params
        return self.frozen.restored(weights, params)

    def diagnostics(self, state: ChainState) -> dict[str, jax.Array]:
        """The scalars that the optimizer wants logged, by name."""
        if self.optimizer.diagnostics:
            return dict(self.optimizer.diagnostics(state.inner))
        return {}

    def _refuse_misuse(self, inner: Any) -> None:
        """Refuse what the runner's part would corrupt, which only the optimizer's state shows."""
        outer_scales = []
        if not self._scales_itself:
            scales = jax.tree.leaves(self.coefficients.learning_rate_scale)
            outer_scales = [scale for scale in scales if not known_equal(scale, 1.0)]
        schedule_free = optax_states.is_schedule_free(inner)
        if schedule_free and (self._decays or outer_scales):
            raise SettingError(
                "decay or rate scales applied from outside would corrupt a schedule-free average",
                "use a built-in `schedule_free_` type, or take `decay_rates` and `rate_scales`",
            )
        modified = self._modifiers.change_step or self._modifiers.average is not None
        if modified and (self.optimizer.eval_params or schedule_free):
            message = "this optimizer keeps an average of its own, which `with` would corrupt"
            raise SettingError(message, "remove `with`", "with")
        if (modified or self._modifiers.take_decay) and optax_states.waits(inner):
            hint = "use `train.accumulate` for MultiSteps, and `opaque_mode=True` for SAM"
            raise SettingError("`with` needs an update at every step", hint, "with")
        if any_set(outer_scales) and optax_states.excursions(inner):
            message = "rate scales applied from outside would keep SAM from undoing its climb"
            raise SettingError(message, "pass `opaque_mode=True` to it, or take `rate_scales`")
        if optax_states.needs_each_example(inner):
            raise SettingError(optax_functions.EACH_EXAMPLE, optax_functions.NOISE_ALONE, "type")

    def _declared_departures(self, shapes: Tree) -> list[str]:
        """The exceptions to the shared rules that the optimizer's function shows."""
        found = []
        if self.takes_roles:
            unknown = _unknown_matrices(shapes, self._roles)
            if unknown:
                found.append(
                    "treats tensors by their role, and the recipe's `roles` states none for "
                    + first_and_more(unknown)
                )
        if self.optimizer.learning_rate and self._schedule.shape != "constant":
            found.append("sets its own rate over time, in place of the shared decay")
        return found

    def departures(self, state: ChainState) -> list[str]:
        """The exceptions to the shared rules that only its state shows."""
        found = []
        if self._runner_applies_schedule(state.inner):
            found.append("takes no schedule, so its steps are multiplied by the schedule's shape")
        elif self._manner.number and not self._schedule.is_flat:
            found.append("sets its own rate over time, in place of the schedule")
        if optax_states.searches_line(state.inner):
            found.append("searches for each step's length, from a first guess that the rate sets")
        if optax_states.waits(state.inner):
            found.append("takes several steps for each update")
        if self._manner.two_weights:
            found.append("is scored at its slow weights")
        return found
