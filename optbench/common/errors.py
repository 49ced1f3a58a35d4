"""Failures that are the user's to fix, each with where, what and the remedy; and warnings."""

import contextlib
import difflib
import logging
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

from optbench.common.credentials import hidden_in_error

logger = logging.getLogger("optbench")  # users are promised this name
_REWORD: ContextVar[Callable[[str], str]] = ContextVar("reword")


def reword(text: str) -> str:
    return _REWORD.get(str)(text)


@contextlib.contextmanager
def reworded(change: Callable[[str], str]) -> Iterator[None]:
    """Let errors and warnings name a file that the user knows, while a copy of it is read."""
    token = _REWORD.set(change)
    try:
        yield
    finally:
        _REWORD.reset(token)


class OptbenchError(Exception):
    """A failure that the command line shows without a traceback."""

    exit_code = 1

    def __init__(self, message: str, hint: str | None = None, where: str | None = None) -> None:
        message = reword(message)
        if where:
            where = reword(where)
        super().__init__(message, hint, where)
        self.message = message
        self.hint = hint
        self.where = where

    def __str__(self) -> str:
        if self.where:
            text = f"{self.where}: {self.message}"
        else:
            text = self.message
        if self.hint:
            return f"{text}\n\nhint: {self.hint}"
        return text


class InputError(OptbenchError):
    """Bad usage, recipe, data or logs."""

    exit_code = 2


class MissingDataError(InputError):
    """A named data set is not on this machine and cannot be downloaded."""


class TooLargeError(InputError):
    """A run does not fit the memory of its devices."""


class StorageError(OptbenchError):
    """A write failed. What was stored before it is intact."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """A hint for a wrong name: the nearest valid one, or all of them."""
    names = sorted(valid)
    folded = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(str(name).lower(), folded, n=1, cutoff=0.7)
    if close:
        return f"did you mean `{folded[close[0]]}`?"
    if not names:
        return "remove it"
    return f"choose from {', '.join(names)}"


def describe_crash(error: BaseException) -> str:
    """One line on a failed run: what was raised, where in the user's code, and any remedy."""
    text = str(error).strip()
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "Out of memory" in text:
        return (
            "out of memory. Raise `train.accumulate`, which splits each batch and keeps the "
            "update; or lower `--jobs`, or use `--model-shards`"
        )
    if isinstance(error, OptbenchError):
        if error.hint:
            return f"{error.message}; {error.hint}"
        return error.message
    if "Traceback (most recent call last)" in text.partition("\n")[0]:
        text = text.rpartition("\n")[2]  # of an error in a callback, JAX keeps only this text
    # It is stored. Hiding comes first, since a secret that is cut in two is not recognised.
    first_line = hidden_in_error(text[:10_000]).partition("\n")[0]
    return f"{type(error).__name__}{_place_in_user_code(error)}: {first_line[:400]}"


def _place_in_user_code(error: BaseException) -> str:
    """` at FILE:LINE` for the innermost frame that is not ours or a library's, if there is one."""
    package = str(Path(__file__).parent.parent)
    standard_library = str(Path(traceback.__file__).parent)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename.startswith((package, standard_library, "<")):
            continue
        if "-packages" not in frame.filename:
            return f" at {frame.filename}:{frame.lineno}"
    return ""
