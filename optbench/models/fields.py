"""Annotations that a model's settings are checked against, and checks on its depth and inputs."""

from typing import Annotated

import jax
import jax.numpy as jnp
from pydantic import Field

from optbench.recipe.arguments import SettingError

Size = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
MAX_DEPTH = 1000


def check_depth(key: str, depth: int) -> None:
    """Each layer is traced and compiled on its own, so a mistyped depth would look like a hang."""
    if depth > MAX_DEPTH:
        message = f"`{key}` makes the model {depth:,} deep, and the limit is {MAX_DEPTH:,}"
        raise SettingError(message, "use a shallower model", key)


def with_channels(x: jax.Array) -> jax.Array:
    """Signals and grey images get the channel axis that they lack."""
    if not jnp.issubdtype(x.dtype, jnp.floating) or not 2 <= x.ndim <= 4:
        message = f"this model takes images or signals, not {x.dtype} of shape {x.shape[1:]}"
        raise SettingError(message, "use `gpt` for text, or `mlp`", "type")
    return x[..., None] if x.ndim == 2 or (x.ndim == 3 and x.shape[-1] > 4) else x
