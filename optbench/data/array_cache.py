"""Arrays that are slow to make, kept in the cache between commands."""

import logging
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from optbench.cache import cache_folder

logger = logging.getLogger("optbench")

Arrays = dict[str, np.ndarray]


def cached_arrays(folder: str, name: str, build: Callable[[], Arrays]) -> Arrays:
    """What `build` returns, from the cache if it is there. `name` must cover all its inputs."""
    arrays = load_arrays(folder, name)
    if arrays is None:
        arrays = build()
        save_arrays(folder, name, arrays)
    return arrays


def load_arrays(folder: str, name: str) -> Arrays | None:
    """A cache entry, or None if it is missing or damaged."""
    path = cache_folder(folder) / f"{name}.npz"
    if not os.path.exists(path):
        return None
    try:
        return _read(path)
    # Damage surfaces as the errors of zipfile, tokenize, ast and NumPy alike.
    except Exception as error:
        logger.warning("%s: this cache entry is damaged; rebuilding it", path)
        logger.debug("%s: %r", path, error)
        return None


def save_arrays(folder: str, name: str, arrays: Arrays) -> None:
    """Write a cache entry. The cache only saves time, so a failure is only reported."""
    path = cache_folder(folder) / f"{name}.npz"
    try:
        _write(path, arrays)
    except OSError as error:
        logger.warning(
            "%s: cannot write this cache entry (%s), so every command will rebuild it; set "
            "OPTBENCH_CACHE to a folder that can be written",
            *(path, error.strerror or error),
        )


def _read(path: Path) -> Arrays:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        arrays = {key: archive[key] for key in archive.files}
    # The zip format checks a member that is read to its end. This checks the names and shapes.
    if str(arrays.pop("_contents", "")) != _contents(arrays):
        raise ValueError("its arrays are not the ones that were stored")
    return arrays


def _write(path: Path, arrays: Arrays) -> None:
    members: dict[str, Any] = {"_contents": _contents(arrays), **arrays}
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary.open("wb") as file:
            np.savez(file, **members)
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _contents(arrays: Arrays) -> str:
    return repr(sorted((key, array.dtype.str, array.shape) for key, array in arrays.items()))
