"""How a built-in model is computed in one pass. The choice changes rounding and nothing else."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn


class Attention(NamedTuple):
    """What decides whether a fused kernel can compute an attention."""

    length: int
    head_size: int
    causal: bool
    dtype: Any


class Kernels(NamedTuple):
    """Without `fuses` the pass has derivatives of every order, in both modes."""

    fuses: Callable[[Attention], bool] | None = None
    recompute: bool = False


# A model is called as `module(inputs, train)`, like a user's, so the choice travels beside it.
_CHOSEN: contextvars.ContextVar[Kernels] = contextvars.ContextVar("kernels")


@contextlib.contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    token = _CHOSEN.set(kernels)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


def chosen() -> Kernels:
    return _CHOSEN.get(Kernels())


def recomputed(block: type[nn.Module], static: tuple[int, ...]) -> Any:
    """The block, which keeps only its input for the backward pass if memory is short."""
    if chosen().recompute:
        return nn.remat(block, static_argnums=static)
    return block
