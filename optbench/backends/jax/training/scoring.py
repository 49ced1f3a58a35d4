"""What is measured of a model's outputs: the loss and the metrics, with the targets' weights."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from optbench.backends.jax.models.losses import cross_entropy
from optbench.backends.jax.models.registry import LOSSES
from optbench.common.errors import InputError
from optbench.common.metrics import Metric, perplexity
from optbench.data.dataset import Weighted
from optbench.recipe.arguments import bind, lookup, parameters
from optbench.recipe.schema import Component

Scorer = Callable[[jax.Array, jax.Array], jax.Array]
# Not of the recipe's loss, which may be smoothed.
PERPLEXITY = Metric(lambda outputs, targets, _: cross_entropy(outputs, targets), of_mean=perplexity)


def scorer(settings: Component, noun: str, identity: str | None) -> Scorer:
    """A loss or a metric with its arguments, which refuses a result of the wrong shape."""
    function = lookup(settings.type, LOSSES, noun, identity)
    arguments = bind(function, settings.arguments, list(parameters(function))[:2])
    unit = "value"
    if noun == "loss":
        unit = "loss"

    @functools.wraps(function)
    def checked(outputs: jax.Array, targets: jax.Array) -> jax.Array:
        try:
            values = function(outputs, targets, **arguments)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
            message = f"the {noun} needs the arrays' values, and it is compiled without them"
            raise InputError(message, "write it with jax.numpy, and without `if`") from None
        shape = getattr(values, "shape", ())
        if shape[:1] != targets.shape[:1]:
            message = f"the {noun} has shape {shape} for {len(targets)} examples"
            raise InputError(message, f"return a {unit} per example, and do not average over them")
        if values.size > max(outputs.size, targets.size):
            message = f"the {noun} has shape {shape}: outputs and targets were broadcast"
            raise InputError(message, "reshape the outputs to the targets' shape")
        return values

    return checked


def own_metric(function: Scorer) -> Metric:
    return Metric(lambda outputs, targets, losses: function(outputs, targets).astype(jnp.float32))


def times_weights(values: jax.Array, weights: jax.Array) -> jax.Array:
    """A row of weighted values for each example. Axes that the weights lack are averaged."""
    if values.shape[: weights.ndim] != weights.shape:
        message = f"its values of shape {values.shape} do not fit weights of shape {weights.shape}"
        raise InputError(message, "return a value for each target, so that each can be weighted")
    values = values.reshape(*weights.shape, -1).mean(-1)
    return jnp.where(weights > 0, weights * values, 0).reshape(len(weights), -1)


def per_example(values: jax.Array, targets: Any) -> jax.Array:
    """The mean of each example's values, times any weights that the targets have."""
    if isinstance(targets, Weighted):
        return times_weights(values, targets.weights).mean(1)
    return values.reshape(len(values), -1).mean(1)


def with_mean_weight_one(targets: Any, axis: str | None) -> Any:
    """With such weights, a plain mean over micro-batches and devices is the weighted mean.

    A batch without any weight keeps its zeros, and so has no loss and no gradient.
    """
    if not isinstance(targets, Weighted):
        return targets
    if axis:
        mean = jax.lax.pmean(targets.weights.mean(), axis)
    else:
        mean = targets.weights.mean()
    return targets._replace(weights=targets.weights / jnp.where(mean > 0, mean, 1))
