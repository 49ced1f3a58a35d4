"""Wilson et al.'s least-squares problem, as data, a model and a loss."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


def data(positives: int = 55, negatives: int = 45) -> dict[str, np.ndarray]:
    """The first feature is the label's sign, two are constant, and the rest are private."""
    labels = np.array([1] * positives + [0] * negatives)
    unseen = np.zeros((len(labels), 3 + 5 * len(labels)), np.float32)
    unseen[:, 0], unseen[:, 1:3] = 2 * labels - 1, 1
    # An unseen example's private features would meet weights that are still zero, so they are
    # left out. A training example has one if it is positive, and five if not.
    seen = unseen.copy()
    for row, label in enumerate(labels):
        seen[row, 3 + 5 * row :][: 1 if label else 5] = 1
    return {"x_train": seen, "y_train": labels, "x_val": unseen, "y_val": labels}


class Linear(nn.Module):
    """The score w·x as class 1's output, against 0 for class 0, so accuracy follows its sign."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        score = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros)(x)
        return jnp.concatenate([jnp.zeros_like(score), score], -1)


def loss(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    return 0.5 * (outputs[:, 1] - (2 * labels - 1)) ** 2
