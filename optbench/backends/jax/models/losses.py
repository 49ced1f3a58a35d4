"""The built-in losses. Each returns a loss per example, or per prediction."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from optbench.backends.jax.models.fields import Rate
from optbench.recipe.arguments import SettingError

# From here on, logits are among a step's largest arrays.
MANY_CLASSES = 1024
_CHUNKS = 16


def _mismatch(outputs: jax.Array, targets: jax.Array, hint: str) -> SettingError:
    message = (
        f"the model's outputs of shape {outputs.shape[1:]} do not fit {targets.dtype} targets of "
        f"shape {targets.shape[1:]}"
    )
    return SettingError(message, hint)


def _at_targets(values: jax.Array, targets: jax.Array, smoothing: float) -> jax.Array:
    """Each row's entry for its label, or the mean under the smoothed label."""
    classes = values.shape[-1]
    # A mask has a cheaper gradient than an index, whose gradient is a scatter.
    weights = jax.nn.one_hot(targets, classes, dtype=values.dtype)
    if smoothing:
        weights = weights * (1 - smoothing) + smoothing / classes
    return jnp.sum(jnp.where(weights > 0, weights * values, 0), -1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _narrow_cross_entropy(logits: jax.Array, targets: jax.Array, smoothing: float) -> jax.Array:
    """For logits that stay in their own format: float32 lives only inside each pass over them."""
    wide = logits.astype(jnp.float32)
    return jax.nn.logsumexp(wide, -1) - _at_targets(wide, targets, smoothing)


@_narrow_cross_entropy.defjvp
def _softmax_less_label(smoothing: float, primals: Any, tangents: Any) -> tuple[Any, Any]:
    logits, targets = primals
    tangent = tangents[0]

    # JAX's own derivative would keep the exponentials, in float32, for the backward pass.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def change(logits: jax.Array, normaliser: jax.Array, tangent: jax.Array) -> jax.Array:
        classes = logits.shape[-1]
        label = jax.nn.one_hot(targets, classes, dtype=jnp.float32)
        softmax = jnp.exp(logits.astype(jnp.float32) - normaliser[..., None])
        slope = softmax - (label * (1 - smoothing) + smoothing / classes)
        return jnp.sum(slope * tangent.astype(jnp.float32), -1)

    normaliser = jax.nn.logsumexp(logits.astype(jnp.float32), -1)
    return _narrow_cross_entropy(logits, targets, smoothing), change(logits, normaliser, tangent)


def cross_entropy(outputs: jax.Array, targets: jax.Array, label_smoothing: Rate = 0.0) -> jax.Array:
    """Softmax cross-entropy against integer labels, in nats."""
    if not jnp.issubdtype(targets.dtype, jnp.integer):
        raise _mismatch(outputs, targets, "for regression, set `loss: squared_error`")
    if outputs.shape[:-1] != targets.shape:
        raise _mismatch(outputs, targets, "the model must give a row of logits per label")
    if outputs.shape[-1] >= MANY_CLASSES:
        return _narrow_cross_entropy(outputs, targets, label_smoothing)
    outputs = outputs.astype(jnp.float32)
    return jax.nn.logsumexp(outputs, -1) - _at_targets(outputs, targets, label_smoothing)


def sampled_labels(logits: jax.Array, draws: jax.Array) -> jax.Array:
    """A label from each row's softmax, given a uniform draw for the row."""

    def sample(logits: jax.Array, draws: jax.Array) -> jax.Array:
        below = jnp.cumsum(jax.nn.softmax(logits.astype(jnp.float32)), -1) < draws[..., None]
        return jnp.minimum(below.sum(-1), logits.shape[-1] - 1)

    logits = jax.lax.stop_gradient(logits)
    if logits.ndim < 3 or logits.shape[-1] < MANY_CLASSES:
        return sample(logits, draws)
    # A running sum must be held whole, so it takes a few positions at a time. The last chunk
    # may overlap the one before. Examples stay together, as devices may have split them.
    size = -(-logits.shape[1] // _CHUNKS)

    def fill(chunk: jax.Array, labels: jax.Array) -> jax.Array:
        parts = (jax.lax.dynamic_slice_in_dim(x, chunk * size, size, 1) for x in (logits, draws))
        found = sample(*parts).astype(labels.dtype)
        return jax.lax.dynamic_update_slice_in_dim(labels, found, chunk * size, 1)

    return jax.lax.fori_loop(0, _CHUNKS, fill, jnp.zeros(draws.shape, jnp.int32))


def sampled_values(outputs: jax.Array, draws: jax.Array) -> jax.Array:
    """A target around each output, given a standard normal draw for it.

    The squared error is the negative log-likelihood of a normal distribution of variance 1/2.
    """
    return jax.lax.stop_gradient(outputs).reshape(draws.shape) + draws * 0.5**0.5


def squared_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """The mean over the outputs of the squared error. Integer labels become one-hot rows."""
    if jnp.issubdtype(targets.dtype, jnp.integer):
        targets = jax.nn.one_hot(targets, outputs.shape[-1], dtype=outputs.dtype)
    if outputs.size != targets.size:
        raise _mismatch(outputs, targets, "the model must give one output per target")
    return jnp.square(outputs.reshape(targets.shape) - targets)
