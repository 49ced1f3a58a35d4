"""Arrays that are slow to make, kept in the cache between commands."""

import os
from collections.abc import Callable

from optbench.common.environment import cache_folder
from optbench.common.errors import StorageError, logger
from optbench.store.arrays import Arrays, load_arrays, save_arrays
from optbench.store.atomic import DamagedFileError


def cached_arrays(folder: str, name: str, build: Callable[[], Arrays]) -> Arrays:
    """What `build` returns, from the cache if it is there. `name` must cover all its inputs."""
    arrays = read_entry(folder, name)
    if arrays is None:
        arrays = build()
        write_entry(folder, name, arrays)
    return arrays


def read_entry(folder: str, name: str) -> Arrays | None:
    """A cache entry, or None if it is missing or damaged."""
    path = cache_folder(folder) / f"{name}.npz"
    if not os.path.exists(path):
        return None
    try:
        arrays, _ = load_arrays(path)
    except DamagedFileError:
        logger.warning("%s: this cache entry is damaged; rebuilding it", path)
        return None
    return arrays


def write_entry(folder: str, name: str, arrays: Arrays) -> None:
    """Store an entry. The cache only saves time, so a failure is only reported."""
    try:
        save_arrays(cache_folder(folder) / f"{name}.npz", arrays)
    except StorageError as error:
        warn_of_failed_write(error)


def warn_of_failed_write(error: StorageError) -> None:
    logger.warning(
        "%s: %s, so every command will rebuild this cache entry; set OPTBENCH_CACHE to a folder "
        "that can be written",
        error.where,
        error.message,
    )
