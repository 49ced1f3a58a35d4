"""Failures that are the user's to mend: each says where, what and the remedy."""

import difflib
from collections.abc import Iterable


class OptbenchError(Exception):
    """A failure that the command line shows without a traceback."""

    exit_code = 1

    def __init__(self, message: str, hint: str | None = None, where: str | None = None) -> None:
        super().__init__(message, hint, where)
        self.message = message
        self.hint = hint
        self.where = where

    def __str__(self) -> str:
        text = f"{self.where}: {self.message}" if self.where else self.message
        return f"{text}\n\nhint: {self.hint}" if self.hint else text


class InputError(OptbenchError):
    """Bad usage, recipe, data or logs."""

    exit_code = 2


class MissingDataError(InputError):
    """A named data set is not on this machine and cannot be downloaded."""


class StorageError(OptbenchError):
    """A write failed. What was stored before it is intact."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """A hint for a wrong name: the nearest valid one, or all of them."""
    names = sorted(valid)
    folded = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(str(name).lower(), folded, n=1, cutoff=0.7)
    if close:
        return f"did you mean `{folded[close[0]]}`?"
    return f"choose from {', '.join(names)}" if names else "remove it"
