"""Flax linen modules."""

import contextlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from optbench.backends.jax.models.libraries.network import Variables
from optbench.backends.jax.models.roles import Traced, trace_roles

FLAX_FIELDS = ("parent", "name")


def _batch_norms(**fields: Any) -> contextlib.AbstractContextManager[None]:
    """Override fields of every batch normalisation, in a user's model too."""

    def override(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if isinstance(context.module, nn.BatchNorm):
            for name, value in fields.items():
                object.__setattr__(context.module, name, value)
        return call(*args, **kwargs)

    return nn.intercept_methods(override)


class Linen:
    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.recomputes_blocks = getattr(module, "recomputes_blocks", False)

    def _initialise(self, key: jax.Array, inputs: Any) -> tuple[jax.Array, Variables]:
        rngs = {"params": key, "dropout": jax.random.fold_in(key, 1)}
        outputs, variables = self._module.init_with_output(rngs, inputs, train=False)
        return outputs, nn.unbox(dict(variables))

    def trace(self, example: Callable[[], Any]) -> Traced:
        return trace_roles(lambda: self._initialise(jax.random.PRNGKey(0), example()))

    def init(self, key: jax.Array, inputs: Any) -> Variables:
        return self._initialise(key, inputs)[1]

    def adopted(self, tensors: dict[str, Any]) -> dict[str, Any]:
        return tensors

    def predict(self, variables: Variables, inputs: Any) -> Any:
        return self._module.apply(variables, inputs, train=False)

    def forward(
        self, variables: Variables, inputs: Any, key: jax.Array, **batch_norm: Any
    ) -> tuple[jax.Array, Variables]:
        moving = [name for name in variables if name != "params"]
        with _batch_norms(**batch_norm):
            outputs, moved = self._module.apply(
                variables, inputs, train=True, rngs={"dropout": key}, mutable=moving
            )
        return outputs, dict(moved)
