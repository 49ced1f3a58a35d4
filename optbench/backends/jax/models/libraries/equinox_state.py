"""Equinox's `StateIndex`, used without the names of its fields, which are Equinox's own."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from optbench.common.errors import logger
from optbench.recipe.arguments import SettingError


def is_index(node: Any) -> bool:
    return isinstance(node, eqx.nn.StateIndex)


def refilled(index: eqx.nn.StateIndex[Any], value: Any) -> eqx.nn.StateIndex[Any]:
    """An index to the same entry of a state, which starts at this value."""
    new = eqx.nn.StateIndex(value)
    for field in dataclasses.fields(index):
        if field.metadata.get("static"):
            object.__setattr__(new, field.name, getattr(index, field.name))
    return new


def require(works: Callable[[], bool], part: str) -> None:
    """Refuse the model unless this trial of a class in `eqx.nn` passes."""
    try:
        if works():
            return
    except Exception:
        logger.debug("the trial of Equinox's %s failed", part, exc_info=True)
    message = f"optbench does not work with the `{part}` of Equinox {eqx.__version__}"
    hint = "upgrade optbench, or go back to an Equinox that it works with, such as 0.13.8"
    raise SettingError(message, hint, "type")


@functools.cache
def indices_work() -> bool:
    """Whether a refilled index names the same entry, and has its value as its only child."""
    value = np.zeros(2, np.float32)
    old = eqx.nn.StateIndex(np.zeros(1, np.float32))
    new = refilled(old, value)
    ((path, leaf),) = jax.tree.leaves_with_path(new)
    return len(path) == 1 and leaf is value and eqx.nn.State(new).get(old).shape == value.shape
