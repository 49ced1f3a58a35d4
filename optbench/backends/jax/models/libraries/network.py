"""What the runner needs of a model, whichever library it was written in."""

from collections.abc import Callable
from typing import Any, Protocol

import jax

from optbench.backends.jax.models.roles import Traced

# Nested dictionaries with text keys. `params` is trained, and the other collections are moved
# by the model itself. Those of batch normalisation are `batch_stats`.
Variables = dict[str, Any]


def stats_of(variables: Variables) -> Variables:
    """Every collection but `params`."""
    return {name: tree for name, tree in variables.items() if name != "params"}


class Network(Protocol):
    """Every method is pure. `inputs` is a batch: an array, or a dictionary of arrays."""

    recomputes_blocks: bool

    def trace(self, example: Callable[[], Any]) -> Traced:
        """Shapes and roles, found without a device. Call `example` under a trace for inputs."""
        ...

    def init(self, key: jax.Array, inputs: Any) -> Variables: ...

    def adopted(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Stored tensors by path, with any that are as the library holds them made ours."""
        ...

    def predict(self, variables: Variables, inputs: Any) -> jax.Array:
        """The outputs in evaluation mode."""
        ...

    def forward(
        self, variables: Variables, inputs: Any, key: jax.Array, **batch_norm: Any
    ) -> tuple[jax.Array, Variables]:
        """The outputs in training mode, and every collection but `params` as it has moved.

        `batch_norm` may set the `axis_name` over which devices split the batch, and a `momentum`
        of 0, which makes the statistics those of this batch alone.
        """
        ...
