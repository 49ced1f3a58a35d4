"""Opening the user's data files, with a plain message for each way in which that fails."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np

from optbench.common.errors import InputError
from optbench.recipe.urls import is_url, parse_url


@contextmanager
def open_input(path: Path) -> Iterator[BufferedReader]:
    """Open a data file for reading bytes."""
    where = str(path)
    if is_url(path):
        message = "only the files of `tokens` and `text` are read from a bucket"
        raise InputError(message, "copy it to this machine", str(parse_url(where)))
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


def map_array(file: BufferedReader, dtype: np.dtype, start: int = 0) -> np.ndarray:
    """The file from byte `start` on, as an array that is read from disk as it is used."""
    if os.fstat(file.fileno()).st_size == start:
        return np.empty(0, dtype)
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # Batches jump about the file, so reading ahead only slows a cold one down.
    if hasattr(mmap, "MADV_RANDOM"):
        mapping.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(mapping, dtype, offset=start)
