"""The function behind an optimizer's `type`, whichever library it was written for."""

import sys
from collections.abc import Callable
from typing import Any

from optbench.backends.jax.optim.optax_functions import usable
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.recipe.arguments import lookup


def optimizer_function(kind: str, identity: str | None = None) -> Callable[..., Any]:
    """The function that builds an optimizer of this `type`. A PyTorch class is wrapped in one."""
    found: Callable[..., Any] = lookup(kind, OPTIMIZERS, "optimizer", identity)
    # A subclass can exist only once PyTorch has been imported, so nobody else pays for that.
    base = getattr(sys.modules.get("torch.optim"), "Optimizer", ())
    if isinstance(found, type) and issubclass(found, base):
        from optbench.backends.jax.optim.pytorch.function import as_function

        return as_function(found)
    return usable(found, kind)
