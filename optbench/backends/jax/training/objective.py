"""The loss of one batch as a function of the parameters, over micro-batches and devices."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from optbench.backends.jax.models.kernels import Kernels, using
from optbench.backends.jax.models.losses import (
    cross_entropy,
    sampled_labels,
    sampled_values,
    squared_error,
)
from optbench.backends.jax.optim.freezing import Frozen
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.training.counting import GradientCounter
from optbench.backends.jax.training.precision import scale_gradient
from optbench.backends.jax.training.scoring import per_example
from optbench.backends.jax.training.task import Task, Variables
from optbench.data.dataset import Weighted, values_of

Losses = Callable[[jax.Array, Any], jax.Array]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _average_gradient(params: Tree, axis: str) -> Tree:
    """The identity, whose backward pass averages over devices, so any derivative is global."""
    return params


_average_gradient.defvjp(
    lambda params, axis: (params, None), lambda axis, _, grads: (jax.lax.pmean(grads, axis),)
)


def micro_batches(tree: Tree, count: int) -> Tree:
    """Deal examples out in turn, so a micro-batch holds the same ones on any number of devices."""
    return jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), tree)


class Passes(NamedTuple):
    """How a step's passes through the model are computed."""

    axis: str | None = None  # the `pmap` axis over which the batch is split
    gradient: Kernels = Kernels()
    curvature: Kernels = Kernels()  # of the loss that an optimizer differentiates as it likes
    frozen: Frozen | None = None
    counter: GradientCounter | None = None  # of the gradients that the optimizer takes itself


@dataclass(frozen=True)
class Objective:
    """One batch's loss. Calling it gives the loss at any parameters."""

    task: Task
    stats: Variables
    inputs: Any
    targets: Any  # any weights have a mean of 1 over the whole batch
    key: jax.Array
    loss_scale: jax.Array | None
    passes: Passes

    def value_and_grad(self, params: Tree) -> tuple[jax.Array, Tree, Variables]:
        """The mean loss, its unscaled gradient, and the model's moved statistics."""
        return self._differentiate(params, self.task.losses)

    def __call__(self, params: Tree) -> jax.Array:
        """The mean loss, for an optimizer to differentiate as it likes. No statistics move."""
        axis = self.passes.axis
        if axis:
            params = _average_gradient(params, axis)
        return self._mean(self._own_loss(params))

    def extras(self, loss: jax.Array, grads: Tree) -> dict[str, Any]:
        """What an optimizer's `update` may ask for."""
        return {
            "value": loss,
            "grad": grads,
            "obj_fn": self,
            "value_fn": lambda params: self(params),
            "sampled_grad_fn": self._sampled_grad,
            "device_mean": lambda function: self._mean(function(self._own_loss, self._device)),
            "num_predictions": self.task.predictions_per_batch,
        }

    @property
    def has_weight(self) -> Any:
        """Whether any target of the whole batch counts."""
        if not isinstance(self.targets, Weighted):
            return True
        return self._mean(self.targets.weights.max()) > 0

    @property
    def _device(self) -> Any:
        if not self.passes.axis:
            return 0
        return jax.lax.axis_index(self.passes.axis)

    def _mean(self, tree: Tree) -> Tree:
        if self.passes.axis:
            return jax.lax.pmean(tree, self.passes.axis)
        return tree

    def _micro_loss(
        self, params: Tree, stats: Variables, micro: Any, losses: Losses, kernels: Kernels
    ) -> tuple[jax.Array, Variables]:
        """One micro-batch's mean loss, and the statistics as it moves them."""
        inputs, targets, index = micro
        key = jax.random.fold_in(self.key, self._device * self.task.train.accumulate + index)
        if self.passes.frozen:
            params = self.passes.frozen.without_gradient(params)
        if self.loss_scale is not None:
            params = scale_gradient(params, 1 / self.loss_scale)
        with using(kernels):
            outputs, stats = self.task.forward(
                params, stats, inputs, key, axis_name=self.passes.axis
            )
        loss = losses(outputs, targets).mean()
        if self.loss_scale is not None:
            loss = scale_gradient(loss, self.loss_scale)
        return loss, stats

    def _accumulate(self, add: Callable[[Any, Any], Any], total: Any) -> Any:
        """The total after `add(total, (inputs, targets, index))` for each micro-batch."""
        count = self.task.train.accumulate
        if count == 1:
            return add(total, (self.inputs, self.targets, 0))
        inputs, targets = micro_batches((self.inputs, self.targets), count)
        every_micro = (inputs, targets, jnp.arange(count))
        total, _ = jax.lax.scan(lambda total, micro: (add(total, micro), None), total, every_micro)
        return total

    def _differentiate(self, params: Tree, losses: Losses) -> tuple[jax.Array, Tree, Variables]:
        def add(total: Any, micro: Any) -> Any:
            sums, stats = total
            differentiate = jax.value_and_grad(self._micro_loss, has_aux=True)
            (loss, stats), grads = differentiate(params, stats, micro, losses, self.passes.gradient)
            return optax.tree.add(sums, (loss, grads)), stats

        zeros = (jnp.zeros((), jnp.float32), optax.tree.zeros_like(params))
        sums, stats = self._accumulate(add, (zeros, self.stats))
        loss, grads = self._mean(optax.tree.scale(1 / self.task.train.accumulate, sums))
        return loss, grads, stats

    def _own_loss(self, params: Tree) -> jax.Array:
        """The mean loss over this device's share of the batch."""

        def add(total: jax.Array, micro: Any) -> jax.Array:
            kernels = self.passes.curvature
            loss, _ = self._micro_loss(params, self.stats, micro, self.task.losses, kernels)
            return total + loss

        if self.passes.counter:
            params = self.passes.counter.marked_weights(params)
        count = self.task.train.accumulate
        if count > 1:
            # Recomputing keeps one micro-batch's activations in memory rather than all of them.
            add = jax.checkpoint(add)
        return self._accumulate(add, jnp.float32(0)) / count

    def _sampled_grad(self, params: Tree, key: jax.Array) -> Tree:
        """The gradient of the mean loss on targets drawn from the model's own distribution."""
        regresses = self.task.spec.loss.type == "squared_error"
        if regresses:
            draw = jax.random.normal
        else:
            draw = jax.random.uniform
        # Drawn for the whole batch, so an example's label does not depend on its device.
        own, *shape = values_of(self.targets).shape
        draws: Any = draw(key, (self.task.train.batch_size, *shape))
        draws = jax.lax.dynamic_slice_in_dim(draws, self._device * own, own)
        if isinstance(self.targets, Weighted):
            # The gradient is to be squared, and its square must weigh each target as the loss does.
            draws = Weighted(draws, jnp.sqrt(self.targets.weights))

        def losses(outputs: jax.Array, draws: Any) -> jax.Array:
            if regresses:
                outputs = outputs.astype(jnp.float32)
                found = squared_error(outputs, sampled_values(outputs, values_of(draws)))
            else:
                found = cross_entropy(outputs, sampled_labels(outputs, values_of(draws)))
            if isinstance(draws, Weighted):
                return per_example(found, draws)
            return found

        grads = replace(self, targets=draws)._differentiate(params, losses)[1]
        if self.passes.counter:
            return self.passes.counter.marked_gradient(grads)
        return grads
