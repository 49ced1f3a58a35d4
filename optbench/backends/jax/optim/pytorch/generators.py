"""The global random generators, which some classes draw from and no `state_dict` holds."""

import contextlib
import functools
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

# They are one for all threads, so the runs take turns.
_TURN = threading.Lock()
_borrowers: list[list[Callable[[], None]]] = []  # each has the states from before the first


def _restorers() -> list[Callable[[], None]]:
    """Functions that put each generator back in its present state."""
    states: list[tuple[Any, Any]] = [
        (torch.set_rng_state, torch.get_rng_state()),
        (np.random.set_state, np.random.get_state()),
        (random.setstate, random.getstate()),
    ]
    if torch.cuda.is_initialized():
        states.append((torch.cuda.set_rng_state, torch.cuda.get_rng_state()))
    return [functools.partial(restore, state) for restore, state in states]


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """The generators are left as they were found. This costs too much for every step."""
    with _TURN:
        if _borrowers:
            _borrowers.append(_borrowers[0])
        else:
            _borrowers.append(_restorers())
    try:
        yield
    finally:
        with _TURN:
            restorers = _borrowers.pop()
            if not _borrowers:  # the last to leave
                for restore in restorers:
                    restore()


@contextlib.contextmanager
def seeded(seed: int, number: int, device: torch.device) -> Iterator[None]:
    """Meanwhile, draws depend on the run's seed and the update's number alone."""
    seed = (seed * 0x9E3779B1 + number * 0x85EBCA6B) % 2**32
    with _TURN, contextlib.ExitStack() as meanwhile:
        if device.type == "cuda":
            meanwhile.enter_context(torch.cuda.device(device))
            torch.cuda.manual_seed(seed)
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes 200 times as long
        np.random.seed(seed)
        random.seed(seed)
        yield


@contextlib.contextmanager
def lent() -> Iterator[None]:
    """Inside `seeded`, around a call of JAX: XLA's threads may be waiting for their turn."""
    ours = _restorers()
    _TURN.release()
    try:
        yield
    finally:
        _TURN.acquire()
        for restore in ours:
            restore()
