"""Importing `file.py:name` or `module:name`, exactly as a run's id describes it."""

import contextlib
import importlib
import importlib.util
import os
import sys
import threading
import types
from typing import Any

from optbench.errors import InputError, OptbenchError, suggest
from optbench.recipe.plugin_sources import Source, digest, is_installed, sources

_LOCK = threading.RLock()
_LOADED: dict[tuple[str, str], types.ModuleType] = {}


def load(kind: str, identity: str | None = None) -> Any:
    """The object that a plug-in type names. Errors in its own code pass through.

    Given the `identity` that a study planned with, this returns that version or fails, so
    editing a file while its study runs can never store new numbers under the old id.
    """
    place, _, name = kind.rpartition(":")
    wanted = identity and identity.rpartition(":")[0]
    with _LOCK:
        module = _LOADED.get((place, wanted or ""))
        if module is None:
            files = sources(kind)
            version = digest(files) if files else place
            if wanted and version != wanted:
                message = f"{place} is not the version that the study began with"
                raise OptbenchError(message, "give every machine the same files, and run it again")
            if (place, version) not in _LOADED:
                _LOADED[place, version] = _import(place, version, files)
            module = _LOADED[place, version]
    if not callable(getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(f"{place} defines no function `{name}`", suggest(name, public))
    return getattr(module, name)


def _forget(files: dict[str, Source]) -> None:
    """Drop Python's copies of local files, which may be older than what is on disk."""
    for name, source in files.items():
        if not is_installed(source.path):
            module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            if module not in sys.stdlib_module_names:
                sys.modules.pop(module, None)
            # Bytecode is trusted by size and whole seconds, so it can outlive a quick edit.
            with contextlib.suppress(OSError):
                os.unlink(importlib.util.cache_from_source(str(source.path)))
    importlib.invalidate_caches()


def _import(place: str, version: str, files: dict[str, Source]) -> types.ModuleType:
    if not place.endswith(".py"):
        _forget(files)
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            if error.name and f"{place}.".startswith(f"{error.name}."):
                raise InputError(f"there is no module `{place}`", "check its spelling") from None
            raise
    (_, own), *helpers = files.items()
    _forget(dict(helpers))
    folder = str(own.path.parent)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    module = types.ModuleType(f"optbench_plugin_{version[:12]}")
    module.__file__ = place
    sys.modules[module.__name__] = module
    exec(compile(own.text, place, "exec"), vars(module))
    return module
