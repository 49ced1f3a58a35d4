"""The one update chain: clip, add L2, the optimizer's step, decoupled decay, per-tensor scale."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.models.roles import rank, stacked_axes
from optbench.optim import modifiers
from optbench.optim.groups import coefficients, tensor_paths
from optbench.optim.interface import Optimizer, OwnRates, Tree, add_decay, is_zero, routes_of
from optbench.optim.schedules import make_schedule
from optbench.optim.stacks import Stacks, is_per_layer
from optbench.recipe.arguments import SettingError, bind, parameters, takes_any_keyword
from optbench.recipe.schema import Group, OptimizerSettings, Train
from optbench.recipe.validation import suggest_key

_MASKS = ("mask", "weight_decay_mask")
# What an optimizer's function receives from the runner, if it names it.
SUPPLIED = (
    *("learning_rate", "weight_decay", "decay_rates", "rate_scales", *_MASKS),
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
    for number, group in enumerate(() if hasattr(function, "torch_class") else settings.groups):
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
    ) -> None:
        assert settings.schedule is not None and settings.clip is not None
        self._clip = settings.clip
        self._schedule = make_schedule(settings.schedule, settings.learning_rate, total_steps)
        self._roles, self._modifiers = roles, settings.modifiers
        self.coefficients = coefficients(settings, shapes, roles)
        decay = self.coefficients.weight_decay
        if self._modifiers.take_decay:
            decay = jax.tree.map(lambda _: 0.0, decay)
            settings = settings.model_copy(update={"weight_decay": 0.0, "groups": []})
        named = parameters(function)
        mask = jax.tree.map(lambda rate: not is_zero(rate), decay)
        offered = {
            "weight_decay": settings.weight_decay,
            "decay_rates": decay,
            "rate_scales": self.coefficients.learning_rate_scale,
            # A mask beside some other decay argument would switch that one off.
            **dict.fromkeys(_MASKS if "weight_decay" in named else (), mask),
            "roles": roles,
            "key": key,
            "total_steps": total_steps,
        }
        self._decays_itself = "weight_decay" in named or "decay_rates" in named
        self._decays_itself &= not self._modifiers.take_decay
        self._scales_itself = "rate_scales" in named
        self.exceptions: list[str] = []
        if "weight_decay" in named and "decay_rates" not in named:
            self._check_single_decay(settings, masked=any(name in named for name in _MASKS))
        given = {name: value for name, value in offered.items() if name in named}
        self.takes_roles, self.per_layer = "roles" in named, is_per_layer(function)
        stacked = self.per_layer and any(map(stacked_axes, jax.tree.leaves(roles)))
        stacks = Stacks(shapes, roles) if stacked else None
        given = {name: stacks.repeated(tree) for name, tree in given.items()} if stacks else given
        built = function(learning_rate=self._schedule, **given, **settings.arguments)
        self.optimizer = built if isinstance(built, Optimizer) else Optimizer(built)
        if not all(hasattr(self.optimizer.transformation, name) for name in ("init", "update")):
            raise TypeError(f"expected an optax transformation, got {type(built).__name__}")
        self.optimizer = stacks.around(self.optimizer) if stacks else self.optimizer
        self.routes = routes_of(self.optimizer, shapes)
        if self.takes_roles:
            self._name_unknown_matrices(shapes, roles)
        self.learning_rate = self.optimizer.learning_rate or self._schedule
        if self.optimizer.learning_rate and self._schedule.shape != "constant":
            self.exceptions.append("sets its own rate over time, in place of the shared decay")

    def _name_unknown_matrices(self, shapes: Tree, roles: Tree) -> None:
        tensors = zip(tensor_paths(shapes), *map(jax.tree.leaves, (shapes, roles)), strict=True)
        if unknown := [path for path, x, role in tensors if role == "other" and rank(x, role) > 1]:
            more = f" and {len(unknown) - 1} more" * (len(unknown) > 1)
            self.exceptions.append(f"goes by roles, and `roles` states none for {unknown[0]}{more}")

    def _check_single_decay(self, settings: OptimizerSettings, masked: bool) -> None:
        """A function that takes one `weight_decay` cannot follow every pattern of decay."""
        stated = [group.weight_decay for group in settings.groups if group.weight_decay is not None]
        same = settings.weight_decay
        if any(not masked or not (is_zero(rate) or _equal(rate, same)) for rate in stated):
            raise SettingError(
                "this optimizer takes one `weight_decay`, so `groups` cannot give it several",
                "remove `weight_decay` from its function's arguments and the runner decays for "
                "it; or have it take `decay_rates`, a tree with a coefficient per tensor",
                "groups",
            )
        if not masked and not is_zero(same):
            self.exceptions.append("applies its own weight decay, without the shared exemptions")

    def init(self, params: Tree) -> ChainState:
        inner = self.optimizer.transformation.init(params)
        decay, _, scales = self.coefficients
        decayed = not self._decays_itself and not all(map(is_zero, jax.tree.leaves(decay)))
        scaled = not self._scales_itself and not all(
            _equal(x, 1.0) for x in jax.tree.leaves(scales)
        )
        if (decayed or scaled) and _schedule_free_states(inner):
            raise SettingError(
                "decay or rate scales applied from outside would corrupt a schedule-free average",
                "use a built-in `schedule_free_` type, or take `decay_rates` and `rate_scales`",
            )
        modified = self._modifiers.change_step or self._modifiers.average is not None
        if modified and (self.optimizer.eval_params or _schedule_free_states(inner)):
            message = "this optimizer keeps an average of its own, which `with` would corrupt"
            raise SettingError(message, "remove `with`", "with")
        ball, factor = self._modifiers.hyperball, self._modifiers.average
        return ChainState(
            jnp.zeros((), jnp.int32),
            inner,
            None if ball is None else modifiers.radii(params, self._roles),
            None if factor is None else optax.ema(factor).init(params),
        )

    def update(
        self, grads: Tree, state: ChainState, params: Tree, **extras: Any
    ) -> tuple[Tree, ChainState]:
        """The change to add to the parameters, and the next state."""
        grads = self.prepared(grads, params)
        update = self.optimizer.transformation.update
        if not takes_any_keyword(update):
            extras = {name: value for name, value in extras.items() if name in parameters(update)}
        updates, inner = update(grads, state.inner, params, **extras)
        updates, state = self.finished(updates, grads, state, params)
        return updates, state._replace(inner=inner)

    def prepared(self, grads: Tree, params: Tree) -> Tree:
        """The gradient that the optimizer sees."""
        return add_decay(self._clipped(grads), params, self.coefficients.l2)

    def finished(
        self, updates: Tree, grads: Tree, state: ChainState, params: Tree
    ) -> tuple[Tree, ChainState]:
        """The runner's part after the optimizer's step. `state` is the one from before it."""
        (decay, _, scales), chosen, roles = self.coefficients, self._modifiers, self._roles
        if chosen.cautious:
            updates = modifiers.cautious(updates, grads, roles)
        if not self._decays_itself:
            shrink = jax.tree.map(
                lambda x, rate: 0.0 if is_zero(x) else -rate * x, decay, self._rates(state)
            )
            decayed = modifiers.shrinking(updates, params) if chosen.cautious_decay else params
            updates = add_decay(updates, decayed, shrink)
        if not self._scales_itself:
            updates = jax.tree.map(lambda u, scale: u * scale, updates, scales)
        if chosen.hyperball is not None:
            rate = self._schedule.with_peak(chosen.hyperball)(state.updates)
            rates = jax.tree.map(lambda scale: rate * scale, scales)
            updates = modifiers.on_hyperball(updates, params, state.radii, rates, roles)
        if chosen.average is not None:
            moved = optax.apply_updates(params, updates)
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
        if (limit := self._clip.global_norm) is not None:
            factor = limit / jnp.maximum(optax.tree.norm(grads), limit)
            return jax.tree.map(lambda g: g * factor, grads)
        if (limit := self._clip.value) is not None:
            return jax.tree.map(lambda g: jnp.clip(g, -limit, limit), grads)
        return grads

    def eval_params(self, state: ChainState, params: Tree) -> Tree:
        """The weights to evaluate: `params` itself unless the optimizer keeps an average."""
        if self._modifiers.average is not None:
            return modifiers.average(state.average, self._modifiers.average, params)
        if self.optimizer.eval_params:
            return self.optimizer.eval_params(state.inner, params)
        # optax's own schedule-free optimizers have no way to tell us.
        for part in _schedule_free_states(state.inner):
            return optax.contrib.schedule_free_eval_params(part, params)
        return params

    def diagnostics(self, state: ChainState) -> dict[str, jax.Array]:
        report = self.optimizer.diagnostics
        return dict(report(state.inner)) if report else {}


def _schedule_free_states(state: Any) -> list[Any]:
    def wanted(part: Any) -> bool:
        return isinstance(part, optax.contrib.ScheduleFreeState)

    return list(filter(wanted, jax.tree.leaves(state, is_leaf=wanted)))


def _equal(a: Any, b: Any) -> bool:
    return isinstance(a, float) and isinstance(b, float) and a == b
