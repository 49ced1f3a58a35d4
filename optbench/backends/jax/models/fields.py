"""Annotations that a model's settings are checked against, and checks on its sizes and inputs."""

from typing import Annotated

import jax
import jax.numpy as jnp
from pydantic import Field

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.recipe.arguments import SettingError

Size = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]


def check_depth(key: str, depth: int) -> None:
    try:
        limits.MODEL_DEPTH.check(depth, None)
    except InputError as error:
        raise SettingError(error.message, error.hint, key) from None


def check_heads(heads: int, width: int) -> None:
    if width % heads:
        message = f"{heads} heads do not divide a width of {width}"
        raise SettingError(message, "change `heads` or `width`", "heads")


def check_tokens(model: str, x: jax.Array) -> None:
    if x.ndim != 2 or not jnp.issubdtype(x.dtype, jnp.integer):
        hint = "choose text data such as `prose`, or another model"
        raise SettingError(f"`{model}` takes sequences of tokens", hint, "type")


def with_channels(x: jax.Array) -> jax.Array:
    """Signals and grey images get the channel axis that they lack."""
    if not jnp.issubdtype(x.dtype, jnp.floating) or not 2 <= x.ndim <= 4:
        message = f"this model takes images or signals, not {x.dtype} of shape {x.shape[1:]}"
        raise SettingError(message, "use `gpt` for text, or `mlp`", "type")
    if x.ndim == 2 or (x.ndim == 3 and x.shape[-1] > 4):
        return x[..., None]
    return x
