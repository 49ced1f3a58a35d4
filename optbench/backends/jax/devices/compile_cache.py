"""JAX's persistent cache of compiled programs, with the repair that it lacks."""

import contextlib
import hashlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from optbench.backends.jax.devices.hardware import cpu_facts
from optbench.common.environment import cache_folder
from optbench.common.errors import logger

_CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '(\w+)'"


# The folders that `enable_compile_cache` chose. Entries are removed from no other.
_own_folders: set[str] = set()


def _current_folder() -> str | None:
    return jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]


def enable_compile_cache() -> None:
    """Use optbench's cache, unless the user has chosen one."""
    if _current_folder() is not None:
        return
    # Machines that share a home folder may not share an instruction set.
    processor = hashlib.sha256(cpu_facts().get("flags", "").encode()).hexdigest()[:12]
    folder = cache_folder("compiled") / processor
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        logger.warning("cannot write to %s; set OPTBENCH_CACHE to keep compiled programs", folder)
        return
    _own_folders.add(str(folder))
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _repair(action: str, function: str) -> None:
    """Remove a function's entries after JAX failed at `reading` or `writing` one of them.

    JAX names the function and not the entry, so all its entries go. In a folder that the user
    chose, some may belong to other programs, so there they are only named.
    """
    folder = _current_folder()
    pattern = f"{function}-*"
    entries = f"{folder}/{pattern}"
    if folder not in _own_folders:
        logger.warning(
            "JAX failed at %s a cached program, which is compiled each time until you delete %s",
            action,
            entries,
        )
        return
    if action == "reading":
        logger.warning("a cached program (%s) is damaged; compiling it again", entries)
    for entry in Path(folder).glob(pattern):
        with contextlib.suppress(OSError):
            entry.unlink()


@contextlib.contextmanager
def repairing_cache() -> Iterator[None]:
    """JAX only warns of a truncated entry and never replaces it, so the warning is our cue."""
    show = warnings.showwarning

    def repair(message: Any, *args: Any, **kwargs: Any) -> None:
        found = re.match(_CACHE_WARNING, str(message))
        if found:
            _repair(action=found[1], function=found[2])
        else:
            show(message, *args, **kwargs)

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = repair
    try:
        yield
    finally:
        warnings.showwarning = show
