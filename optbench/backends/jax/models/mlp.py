"""A multi-layer perceptron."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from optbench.backends.jax.models.fields import Rate, Size, check_depth


class MLP(nn.Module):
    """Dense layers with ReLU on flattened inputs. With `hidden: []` it is a linear model."""

    num_classes: int
    hidden: Sequence[Size] = (128,)
    dropout: Rate = 0.0

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> jax.Array:
        check_depth("hidden", len(self.hidden))
        x = inputs.reshape(len(inputs), -1)
        for index, width in enumerate(self.hidden):
            x = nn.relu(nn.Dense(width, name=f"layer_{index}")(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.num_classes, name="head")(x)
