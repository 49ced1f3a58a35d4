"""The one update chain: clip, add L2, the optimizer's step, decoupled decay, per-tensor scale."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.models.roles import rank, stacked_axes
from optbench.optim.groups import coefficients, tensor_paths
from optbench.optim.interface import Optimizer, Tree, add_decay, is_zero, routes_of
from optbench.optim.schedules import make_schedule
from optbench.optim.stacks import Stacks, is_per_layer
from optbench.recipe.arguments import SettingError, bind, parameters, takes_any_keyword
from optbench.recipe.schema import OptimizerSettings, Train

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


def resolve(
    function: Callable[..., Any], settings: OptimizerSettings, train: Train
) -> OptimizerSettings:
    """The settings with checked arguments, and the workload's schedule and clip by default."""
    if "learning_rate" not in parameters(function) and not takes_any_keyword(function):
        hint = "write `def make(learning_rate, ...)`, and pass that schedule on to optax"
        raise SettingError("an optimizer's function must take `learning_rate`", hint, "type")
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
        self.coefficients = coefficients(settings, shapes, roles)
        decay = self.coefficients.weight_decay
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
        return ChainState(jnp.zeros((), jnp.int32), inner)

    def update(
        self, grads: Tree, state: ChainState, params: Tree, **extras: Any
    ) -> tuple[Tree, ChainState]:
        """The change to add to the parameters, and the next state."""
        decay, l2, scales = self.coefficients
        grads = add_decay(self._clipped(grads), params, l2)
        update = self.optimizer.transformation.update
        if not takes_any_keyword(update):
            extras = {name: value for name, value in extras.items() if name in parameters(update)}
        updates, inner = update(grads, state.inner, params, **extras)
        if not self._decays_itself:
            rate = self.learning_rate(state.updates)
            shrink = jax.tree.map(lambda x: 0.0 if is_zero(x) else -rate * x, decay)
            updates = add_decay(updates, params, shrink)
        if not self._scales_itself:
            updates = jax.tree.map(lambda u, scale: u * scale, updates, scales)
        return updates, ChainState(state.updates + 1, inner)

    def _clipped(self, grads: Tree) -> Tree:
        if (limit := self._clip.global_norm) is not None:
            factor = limit / jnp.maximum(optax.tree.norm(grads), limit)
            return jax.tree.map(lambda g: g * factor, grads)
        if (limit := self._clip.value) is not None:
            return jax.tree.map(lambda g: jnp.clip(g, -limit, limit), grads)
        return grads

    def eval_params(self, state: ChainState, params: Tree) -> Tree:
        """The weights to evaluate: `params` itself unless the optimizer keeps an average."""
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
