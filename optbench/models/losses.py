"""The built-in losses. Each returns a loss per example, or per prediction."""

import jax
import jax.numpy as jnp

from optbench.models.fields import Rate
from optbench.recipe.arguments import SettingError


def _mismatch(outputs: jax.Array, targets: jax.Array, hint: str) -> SettingError:
    message = (
        f"the model's outputs of shape {outputs.shape[1:]} do not fit {targets.dtype} targets of "
        f"shape {targets.shape[1:]}"
    )
    return SettingError(message, hint)


def cross_entropy(outputs: jax.Array, targets: jax.Array, label_smoothing: Rate = 0.0) -> jax.Array:
    """Softmax cross-entropy against integer labels, in nats."""
    if not jnp.issubdtype(targets.dtype, jnp.integer):
        raise _mismatch(outputs, targets, "for regression, set `loss: squared_error`")
    if outputs.shape[:-1] != targets.shape:
        raise _mismatch(outputs, targets, "the model must give a row of logits per label")
    classes = outputs.shape[-1]
    # A mask has a cheaper gradient than an index, whose gradient is a scatter.
    weights = jax.nn.one_hot(targets, classes, dtype=outputs.dtype)
    if label_smoothing:
        weights = weights * (1 - label_smoothing) + label_smoothing / classes
    picked = jnp.sum(jnp.where(weights > 0, weights * outputs, 0), -1)
    return jax.nn.logsumexp(outputs, -1) - picked


def squared_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """The mean over the outputs of the squared error. Integer labels become one-hot rows."""
    if jnp.issubdtype(targets.dtype, jnp.integer):
        targets = jax.nn.one_hot(targets, outputs.shape[-1], dtype=outputs.dtype)
    if outputs.size != targets.size:
        raise _mismatch(outputs, targets, "the model must give one output per target")
    return jnp.square(outputs.reshape(targets.shape) - targets)
