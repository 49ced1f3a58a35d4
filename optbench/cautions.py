"""Warnings that can change a result. Each is logged at once, and kept for every output too."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from optbench.errors import logger


class Caution(NamedTuple):
    code: str
    message: str
    workload: str | None  # None if it may concern any


_KEPT: ContextVar[list[Caution]] = ContextVar("cautions")
_REWORD: ContextVar[Callable[[str], str]] = ContextVar("reword")


def caution(code: str, message: str, workload: str | None = None) -> None:
    message = _REWORD.get(str)(message)
    logger.warning("%s", message)
    _KEPT.get([]).append(Caution(code, message, workload))


@contextlib.contextmanager
def keeping_cautions() -> Iterator[list[Caution]]:
    kept: list[Caution] = []
    token = _KEPT.set(kept)
    try:
        yield kept
    finally:
        _KEPT.reset(token)


@contextlib.contextmanager
def reworded(change: Callable[[str], str]) -> Iterator[None]:
    token = _REWORD.set(change)
    try:
        yield
    finally:
        _REWORD.reset(token)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For a second reading of the same input, whose messages have been shown once."""
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before
