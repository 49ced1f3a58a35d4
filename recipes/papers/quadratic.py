"""DeepOBS's P1 as a model and a loss: ½ (θ − x)ᵀ Q (θ − x), with θ starting at all ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from optbench.data.quadratic import hessian

Q = hessian().astype("float32")


class Point(nn.Module):
    """Predicts θ, whatever the input."""

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> jax.Array:
        theta = self.param("theta", nn.initializers.ones, inputs.shape[1:])
        return jnp.broadcast_to(theta, inputs.shape)


def loss(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    error = outputs - targets
    return 0.5 * jnp.sum(jnp.matmul(error, Q, precision="highest") * error, -1)
