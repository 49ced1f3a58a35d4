"""Any optimizer's steps on gradients that are given, and do not depend on its weights.

Around the current weights the loss is a bowl with that slope and a diagonal Hessian. So closures
and Hessian products work too, and probes of random signs give one estimate whoever draws them.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from optbench.backends.jax.optim.calling import Manner, find_manner
from optbench.backends.jax.optim.chain import Chain, ChainState, resolve
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import Tree, is_pytorch
from optbench.backends.jax.training.chains import seed_key, stand_in_extras
from optbench.recipe.schema import OptimizerSettings, Train

if TYPE_CHECKING:
    from optbench.backends.jax.optim.pytorch.bridge import Bridge

STEPS = 40
# A role, a shape and a size of gradient. The small ones show where an epsilon stands.
_TENSORS = {
    "block_0/down/kernel": ("linear", (20, 12), 1e-2),
    "block_0/mix/bias": ("bias", (12,), 1e-1),
    "block_0/mix/kernel": ("linear", (12, 12), 1.0),
    "block_0/norm/scale": ("norm", (12,), 1e-6),
    "block_0/up/kernel": ("linear", (12, 20), 1e-4),
    "conv/kernel": ("conv", (3, 3, 4, 12), 1e-1),
    "embed/embedding": ("embedding", (16, 12), 1e-2),
    "head/kernel": ("head", (12, 16), 1e-1),
}
ROLES = {path: role for path, (role, _, _) in _TENSORS.items()}
_CURVATURE = 5.0  # relative to a tensor's size of gradient


def _drawn(seed: int, scaled: bool) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    return {
        path: (size if scaled else 0.1) * rng.standard_normal(shape, np.float32)
        for path, (_, shape, size) in _TENSORS.items()
    }


START = _drawn(0, scaled=False)


def gradients(jitter: float = 0.0) -> list[Tree]:
    """A steady slope with noise. `jitter` moves each element by about that share of its size."""

    def at(step: int) -> Tree:
        seeds = (1, 2 * step + 2, 2 * step + 3)
        parts = (_drawn(seed, scaled=True) for seed in seeds)
        return jax.tree.map(lambda slope, noise, x: slope / 2 + noise + jitter * x, *parts)

    return [at(step) for step in range(STEPS)]


def _loss(params: Tree, centre: Tree, slope: Tree, curvature: Any) -> jax.Array:
    gaps = optax.tree.sub(params, centre)
    bowl = sum(_TENSORS[path][2] * jnp.sum(gap**2) for path, gap in gaps.items())
    return jnp.asarray(10 + optax.tree.vdot(slope, gaps) + curvature * bowl / 2)


class Subject:
    """An optimizer in the runner's chain, on a few tensors of each kind."""

    def __init__(self, settings: OptimizerSettings, curvature: float = _CURVATURE) -> None:
        function, shapes = optimizer_function(settings.type), jax.eval_shape(lambda: START)
        self._settings = resolve(function, settings, Train(steps=STEPS))
        self._curvature, self.bridge = curvature, None
        if is_pytorch(function):
            from optbench.backends.jax.optim.pytorch import bridge

            signature = function.torch_class  # type: ignore[attr-defined]
            self.bridge = bridge.Bridge(signature, self._settings, shapes, ROLES, STEPS, 1000)
            function = self.bridge.function
        key = jnp.asarray(seed_key(0))
        facts: dict[str, Any] = {"shapes": shapes, "roles": ROLES, "total_steps": STEPS}

        def attempt(manner: Manner) -> None:
            self._chain = Chain(function, self._settings, key=key, manner=manner, **facts)
            jax.eval_shape(lambda x: self._own_step(x, self._chain.init(x), x), shapes)

        find_manner(function, attempt)
        self._step, self._slope = jax.jit(self._own_step), jax.jit(self._loss_and_slope)

    def weights(self, slopes: Sequence[Tree]) -> list[Tree]:
        """Those that would be evaluated, after each step."""
        if self.bridge:
            steps = self._bridged_steps(self.bridge, slopes)
        else:
            steps = self._steps(slopes)
        return [jax.device_get(weights) for weights in steps]

    def _own_step(self, params: Tree, state: ChainState, slope: Tree) -> Any:
        extras = stand_in_extras(lambda x: _loss(x, params, slope, self._curvature), params, slope)
        updates, state = self._chain.update(slope, state, params, **extras)
        params = optax.apply_updates(params, updates)
        return params, state, self._chain.eval_params(state, params)

    def _steps(self, slopes: Sequence[Tree]) -> Iterator[Tree]:
        params, state = START, self._chain.init(jax.device_put(START))
        for slope in slopes:
            params, state, weights = self._step(params, state, slope)
            yield weights

    def _loss_and_slope(self, at: jax.Array, centre: jax.Array, slope: Tree) -> Any:
        assert self.bridge
        layout = self.bridge.layout
        params, given = layout.tree(at), (layout.tree(centre), slope, self._curvature)
        loss, grads = jax.value_and_grad(_loss)(params, *given)
        return loss, layout.flat(self._chain.prepared(grads, params))

    def _bridged_steps(self, bridge: "Bridge", slopes: Sequence[Tree]) -> Iterator[Tree]:
        import torch

        from optbench.backends.jax.optim.pytorch.stepper import Problem

        chain, flat, tree = self._chain, jax.jit(bridge.layout.flat), jax.jit(bridge.layout.tree)
        sizes = {
            path: np.full(shape, size, np.float32) for path, (_, shape, size) in _TENSORS.items()
        }
        diagonal = self._curvature * torch.tensor(np.asarray(flat(sizes)))
        stepper = bridge.start(self._settings, torch.tensor(np.asarray(flat(START))), 0)
        state = chain.init(jax.device_put(START))
        for count, slope in enumerate(slopes):
            before = stepper.weights()

            def evaluate(at: Any, centre: Any = before, slope: Tree = slope) -> tuple[float, Any]:
                loss, grads = self._slope(at.numpy(), centre.numpy(), slope)
                return float(loss), torch.tensor(np.asarray(grads))

            others: Any = (lambda _, v: diagonal * v), (lambda at: evaluate(at)[1]), 1
            share = float(bridge.share(chain, count))
            stepper.step(count + 1, share, Problem(*evaluate(before), evaluate, *others))
            if bridge.finishes:
                vectors = (x.numpy() for x in (before, stepper.weights(), evaluate(before)[1]))
                moved, state = bridge.finish(chain, state, *vectors)
                stepper.set_weights(torch.tensor(np.asarray(moved)))
            yield chain.eval_params(state, tree(stepper.evaluation_weights().numpy()))
