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


def enable_compile_cache() -> None:
    """Use our cache, unless the user has chosen one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Machines that share a home folder may not share an instruction set.
        processor = hashlib.sha256(cpu_facts().get("flags", "").encode()).hexdigest()[:12]
        folder = cache_folder("compiled") / processor
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            logger.warning(
                "cannot write to %s; set OPTBENCH_CACHE to keep compiled programs", folder
            )
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextlib.contextmanager
def repairing_cache() -> Iterator[None]:
    """JAX only warns of a truncated entry and never replaces it, so the warning is our cue."""
    show = warnings.showwarning

    def repair(message: Any, *args: Any, **kwargs: Any) -> None:
        found = re.match(_CACHE_WARNING, str(message))
        if not found:
            show(message, *args, **kwargs)
            return
        # The warning names the function, not the entry, so its other entries go too.
        entries = Path(jax.config.values["jax_compilation_cache_dir"]) / f"{found[2]}-*"
        if found[1] == "reading":
            logger.warning("a cached program (%s) is damaged; compiling it again", entries)
        for entry in entries.parent.glob(entries.name):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = repair
    try:
        yield
    finally:
        warnings.showwarning = show
