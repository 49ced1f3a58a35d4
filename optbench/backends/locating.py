"""Giving the recipe's file and line to an error that a backend raises."""

import contextlib
from collections.abc import Iterator

from optbench.common.errors import InputError, MissingDataError
from optbench.recipe.keys import scoped
from optbench.recipe.located import Key, dotted
from optbench.recipe.resolved import Workload


@contextlib.contextmanager
def located(workload: Workload, *path: Key) -> Iterator[None]:
    """Give the recipe's file and line to a complaint about the settings at `path`."""
    try:
        yield
    except InputError as error:
        inner_path = [part for part in getattr(error, "key", "").split(".") if part]
        section = dotted(path or inner_path[:1])
        message = error.message
        if error.where:
            message = f"{error.where}: {message}"
        message = f"in `{section}`: {message}"
        where = workload.source.where(*path, *inner_path)
        hint = scoped(error.hint, workload.name, workload.source)
        if isinstance(error, MissingDataError):
            raise MissingDataError(message, hint, where) from None
        raise InputError(message, hint, where) from None
