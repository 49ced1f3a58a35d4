"""Warnings that can change a result. Each one reaches every output format."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from optbench.common.credentials import hidden_in
from optbench.common.errors import logger, reword
from optbench.common.short_paths import ShortPaths


@dataclass(frozen=True)
class ResultWarning:
    """A reason to doubt a result. The message names the remedy."""

    code: str
    optimizer: str | None  # None if it is not about one optimizer
    message: str
    workload: str | None = None  # set while it waits to be given to that workload's runs
    shown: bool = False  # whether the terminal showed it when it arose

    def to_json(self) -> dict[str, str | None]:
        return {"code": self.code, "optimizer": self.optimizer, "message": self.message}


_COLLECTED: ContextVar[list[ResultWarning]] = ContextVar("warnings")


def warn(code: str, message: str, workload: str | None = None) -> None:
    """Show a warning now, and pass it to the nearest `collecting_warnings`."""
    message = reword(message)
    logger.warning("%s", message)
    # What is collected goes into reports, which others read.
    shared = ShortPaths(["."]).within(hidden_in(message))
    _COLLECTED.get([]).append(ResultWarning(code, None, shared, workload, shown=True))


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[ResultWarning]]:
    collected: list[ResultWarning] = []
    token = _COLLECTED.set(collected)
    try:
        yield collected
    finally:
        _COLLECTED.reset(token)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For a second reading of the same input, whose messages have been shown once."""
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before
