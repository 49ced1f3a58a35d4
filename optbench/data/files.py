"""Opening the user's data files, with a plain message for each way in which that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from optbench.errors import InputError


@contextmanager
def open_input(path: Path) -> Iterator[BufferedReader]:
    """Open a data file for reading bytes."""
    where = str(path)
    try:
        if path.is_dir():
            raise InputError("is a folder, not a file", "name the data file itself", where)
        if not path.exists():
            raise InputError(
                "no such file", "a path in a recipe is relative to the recipe's folder", where
            )
        # A pipe or a device could block for ever, and would not read the same twice.
        if not path.is_file():
            raise InputError("is not a regular file", "save the data to a file first", where)
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(
            f"cannot be read: {error.strerror or error}",
            "check the path and the file's permissions",
            where,
        ) from error
