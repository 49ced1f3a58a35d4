"""Trying the rest of a recipe on stand-in text, so that its errors come before long tokenizing."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import numpy as np

from optbench.data.dataset import Dataset, TokenSplit

_CHECK: ContextVar[Callable[[Dataset], None]] = ContextVar("early_check")


@contextlib.contextmanager
def checking_early(check: Callable[[Dataset], None]) -> Iterator[None]:
    """Within this, a source that is about to take long first calls `check` with stand-in data."""
    token = _CHECK.set(check)
    try:
        yield
    finally:
        _CHECK.reset(token)


def run_early_check(vocab_size: int, context: int, has_test: bool) -> None:
    """A source calls this before work that takes long, once it knows its examples' shape."""
    check = _CHECK.get(None)
    if check is None:
        return
    one_window = TokenSplit(np.zeros(context + 1, np.int32), context)
    stand_in = Dataset(
        train=one_window,
        val=one_window,
        test=one_window if has_test else None,
        num_classes=vocab_size,
        fingerprint="",
        tokens_per_example=context,
    )
    check(stand_in)
