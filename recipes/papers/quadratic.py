"""DeepOBS's P1 as a model and a loss: ½ (θ − x)ᵀ Q (θ − x), with θ starting at all ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

DIMENSION = 100


def hessian() -> np.ndarray:
    """Q in float64: 90 eigenvalues below 1 and 10 from 30 to 60, in a random basis."""
    random = np.random.RandomState(42)
    eigenvalues = np.concatenate([random.uniform(0, 1, 90), random.uniform(30, 60, 10)])
    angle = 2 * np.pi * random.uniform()
    basis = np.eye(DIMENSION)
    basis[-2:, -2:] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    # Each reflection takes the corner's first axis to a random direction, one dimension up.
    for size in range(3, DIMENSION + 1):
        direction = random.normal(size=size)
        normal = np.eye(size)[0] - direction / np.linalg.norm(direction)
        normal /= np.linalg.norm(normal)
        corner = basis[-size:, -size:]
        corner -= 2 * np.outer(normal, normal @ corner)
    return basis.T @ (eigenvalues[:, None] * basis)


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
