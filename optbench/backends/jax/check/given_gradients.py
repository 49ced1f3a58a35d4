"""Any optimizer's steps on gradients that are given, and do not depend on its weights.

Around the current weights the loss is a bowl with that slope and a diagonal Hessian. So closures
and Hessian products work too, and probes of random signs give one estimate whoever draws them.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from optbench.backends.jax.optim.calling import Manner, find_manner
from optbench.backends.jax.optim.chain import Chain, ChainState, resolve
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import Tree, is_pytorch
from optbench.backends.jax.training.chain_factory import seed_key, stand_in_extras
from optbench.recipe.schema import OptimizerSettings, Train

if TYPE_CHECKING:
    from optbench.backends.jax.optim.pytorch.bridge import Bridge

STEPS = 40


class _Tensor(NamedTuple):
    role: str
    shape: tuple[int, ...]
    gradient_size: float  # the small ones show where an epsilon stands


_TENSORS = {
    "block_0/down/kernel": _Tensor("linear", (20, 12), 1e-2),
    "block_0/mix/bias": _Tensor("bias", (12,), 1e-1),
    "block_0/mix/kernel": _Tensor("linear", (12, 12), 1.0),
    "block_0/norm/scale": _Tensor("norm", (12,), 1e-6),
    "block_0/up/kernel": _Tensor("linear", (12, 20), 1e-4),
    "conv/kernel": _Tensor("conv", (3, 3, 4, 12), 1e-1),
    "embed/embedding": _Tensor("embedding", (16, 12), 1e-2),
    "head/kernel": _Tensor("head", (12, 16), 1e-1),
}
ROLES = {path: tensor.role for path, tensor in _TENSORS.items()}
_CURVATURE = 5.0  # relative to a tensor's size of gradient


def _normal(seed: int) -> dict[str, np.ndarray]:
    """Standard normal values in the shape of each tensor."""
    rng = np.random.default_rng(seed)
    return {
        path: rng.standard_normal(tensor.shape, np.float32) for path, tensor in _TENSORS.items()
    }


START = {path: 0.1 * values for path, values in _normal(0).items()}


def gradients(jitter: float = 0.0) -> list[Tree]:
    """A steady slope with noise. `jitter` moves each element by about that share of its size."""
    slope = _normal(1)
    steps = []
    for step in range(STEPS):
        noise = _normal(2 * step + 2)
        nudge = _normal(2 * step + 3)
        gradient = {}
        for path, (_, _, size) in _TENSORS.items():
            exact = size * slope[path] / 2 + size * noise[path]
            gradient[path] = exact + jitter * (size * nudge[path])
        steps.append(gradient)
    return steps


def _loss(params: Tree, centre: Tree, slope: Tree, curvature: Any) -> jax.Array:
    """A bowl that has this slope at `centre`."""
    gaps = optax.tree.sub(params, centre)
    bowl = sum(_TENSORS[path].gradient_size * jnp.sum(gap**2) for path, gap in gaps.items())
    return jnp.asarray(10 + optax.tree.vdot(slope, gaps) + curvature * bowl / 2)


class Subject:
    """An optimizer in the runner's chain, on a few tensors of each kind."""

    def __init__(self, settings: OptimizerSettings, curvature: float = _CURVATURE) -> None:
        function = optimizer_function(settings.type)
        shapes = jax.eval_shape(lambda: START)
        self._settings = resolve(function, settings, Train(steps=STEPS))
        self._curvature = curvature
        self.bridge: Bridge | None = None
        if is_pytorch(function):
            from optbench.backends.jax.optim.pytorch import bridge

            signature = function.torch_class  # type: ignore[attr-defined]
            self.bridge = bridge.Bridge(signature, self._settings, shapes, ROLES, STEPS, 1000)
            function = self.bridge.function
        key = jnp.asarray(seed_key(0))

        def attempt(manner: Manner) -> None:
            self._chain = Chain(
                function,
                self._settings,
                shapes=shapes,
                roles=ROLES,
                key=key,
                total_steps=STEPS,
                manner=manner,
            )
            jax.eval_shape(lambda tree: self._own_step(tree, self._chain.init(tree), tree), shapes)

        find_manner(function, attempt)
        self._step = jax.jit(self._own_step)
        self._slope = jax.jit(self._loss_and_slope)

    def weights(self, slopes: Sequence[Tree]) -> list[Tree]:
        """The weights that would be evaluated, after each step."""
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
        params = START
        state = self._chain.init(jax.device_put(START))
        for slope in slopes:
            params, state, weights = self._step(params, state, slope)
            yield weights

    def _loss_and_slope(self, at: jax.Array, centre: jax.Array, slope: Tree) -> Any:
        assert self.bridge
        layout = self.bridge.layout
        params = layout.tree(at)
        loss, grads = jax.value_and_grad(_loss)(params, layout.tree(centre), slope, self._curvature)
        return loss, layout.flat(self._chain.prepared(grads, params))

    def _bridged_steps(self, bridge: "Bridge", slopes: Sequence[Tree]) -> Iterator[Tree]:
        import torch

        from optbench.backends.jax.optim.pytorch.stepper import Problem

        chain = self._chain
        to_vector = jax.jit(bridge.layout.flat)
        to_tree = jax.jit(bridge.layout.tree)
        sizes = {}
        for path, tensor in _TENSORS.items():
            sizes[path] = np.full(tensor.shape, tensor.gradient_size, np.float32)
        hessian_diagonal = self._curvature * torch.tensor(np.asarray(to_vector(sizes)))
        stepper = bridge.start(self._settings, torch.tensor(np.asarray(to_vector(START))), 0)
        state = chain.init(jax.device_put(START))
        for count, slope in enumerate(slopes):
            before = stepper.weights()

            def evaluate(at: Any, centre: Any = before, slope: Tree = slope) -> tuple[float, Any]:
                loss, grads = self._slope(at.numpy(), centre.numpy(), slope)
                return float(loss), torch.tensor(np.asarray(grads))

            loss, grads = evaluate(before)
            problem = Problem(
                loss=loss,
                grads=grads,
                evaluate=evaluate,
                hessian_product=lambda _, direction: hessian_diagonal * direction,
                sampled_grads=lambda at: evaluate(at)[1],
                predictions=1,
            )
            stepper.step(count + 1, float(bridge.share(chain, count)), problem)
            if bridge.finishes:
                _, grads = evaluate(before)  # the optimizer may have overwritten the first
                after = stepper.weights()
                moved, state = bridge.finish(
                    chain, state, before.numpy(), after.numpy(), grads.numpy()
                )
                stepper.set_weights(torch.tensor(np.asarray(moved)))
            yield chain.eval_params(state, to_tree(stepper.evaluation_weights().numpy()))
