"""Trying the rest of a recipe on stand-in text, so that its errors come before long tokenising."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import numpy as np

from optbench.data.dataset import Dataset, TokenSplit

_CHECK: ContextVar[Callable[[Dataset], None]] = ContextVar("rehearsal")


@contextlib.contextmanager
def rehearsing(check: Callable[[Dataset], None]) -> Iterator[None]:
    token = _CHECK.set(check)
    try:
        yield
    finally:
        _CHECK.reset(token)


def rehearse(vocab_size: int, context: int, has_test: bool) -> None:
    """A source calls this before work that takes long, once it knows its examples' shape."""
    check = _CHECK.get(None)
    if check:
        split = TokenSplit(np.zeros(context + 1, np.int32), context)
        check(Dataset(split, split, split if has_test else None, vocab_size, "", context))
