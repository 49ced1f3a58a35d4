"""The Sophia paper's function of two variables: sharp and non-convex in one, flat in the other."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax


def data() -> dict[str, np.ndarray]:
    """One example a split, which nothing reads: the loss depends on the parameters alone."""
    zero = np.zeros((1, 1), np.float32)
    return {"x_train": zero, "y_train": zero, "x_val": zero + 1, "y_val": zero}


class Point(nn.Module):
    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> jax.Array:
        theta = self.param("theta", lambda _: jnp.array([0.25, 0.0]))
        return jnp.broadcast_to(theta, (len(inputs), 2))


def loss(theta: jax.Array, targets: jax.Array) -> jax.Array:
    sharp, flat = theta.T
    return 8 * (sharp - 1) ** 2 * (1.3 * sharp**2 + 2 * sharp + 1) + 0.5 * (flat - 4) ** 2


def clipped_newton(learning_rate: optax.Schedule) -> optax.GradientTransformation:
    """The gradient over the exact diagonal curvature, clipped to 1."""

    def update(grads: Any, state: Any, params: Any, *, obj_fn: Any, **_: Any) -> tuple[Any, Any]:
        curvature = jnp.diag(jax.hessian(lambda theta: obj_fn({"theta": theta}))(params["theta"]))
        return {"theta": jnp.clip(grads["theta"] / jnp.maximum(curvature, 1e-12), -1, 1)}, state

    newton = optax.GradientTransformationExtraArgs(optax.init_empty_state, update)
    return optax.chain(newton, optax.scale_by_learning_rate(learning_rate))
