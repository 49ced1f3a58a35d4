"""Warnings that can change a result. Each is logged at once, and kept for every output too."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from optbench.common.credentials import hidden_in
from optbench.common.errors import logger, reword
from optbench.common.short_paths import ShortPaths


class Caution(NamedTuple):
    code: str
    message: str
    workload: str | None  # None if it may concern any


_KEPT: ContextVar[list[Caution]] = ContextVar("cautions")


def caution(code: str, message: str, workload: str | None = None) -> None:
    message = reword(message)
    logger.warning("%s", message)
    # What is kept goes into reports, which others read.
    shared = ShortPaths(["."]).within(hidden_in(message))
    _KEPT.get([]).append(Caution(code, shared, workload))


@contextlib.contextmanager
def keeping_cautions() -> Iterator[list[Caution]]:
    kept: list[Caution] = []
    token = _KEPT.set(kept)
    try:
        yield kept
    finally:
        _KEPT.reset(token)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For a second reading of the same input, whose messages have been shown once."""
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before
