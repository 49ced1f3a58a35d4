"""Importing `file.py:name` or `module:name`, exactly as a run's id describes it."""

import contextlib
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from optbench.common import credentials
from optbench.common.errors import InputError, OptbenchError, suggest
from optbench.recipe import plugin_imports, plugin_inputs
from optbench.recipe.plugin_inputs import Files, Inputs
from optbench.recipe.plugin_sources import (
    Source,
    digest,
    is_plugin,
    libraries,
    missing_pytorch,
    read_source,
    sources,
)

_LOCK = threading.RLock()
_SOURCES: dict[str, dict[str, Source]] = {}  # by type, as this command first saw them
_LOADED: dict[str, "_Plugin"] = {}  # by file or module
_FIRST_PLACES: dict[str, str] = {}  # by digest
_LOOKS_AROUND = re.compile(rb"__file__|__import__|importlib")


class _Plugin:
    def __init__(self, place: str, files: dict[str, Source]) -> None:
        self.files = files
        self.opened: Files = {}
        self.owners: set[str] = set()  # as what it has been called: a model, a loss and so on
        own = None
        if place.endswith(".py"):
            own = Path(place)
        self.scope = plugin_imports.Scope(own and own.parent, dict(files.values()))
        try:
            with plugin_inputs.watching(self.opened):
                if own:
                    self.module = self._run(own)
                else:
                    self.module = self._import(place)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] == "torch":
                raise missing_pytorch(own.name if own else place) from None
            raise
        self._when_imported, self._imported_first = self._extent, set(self.scope.helpers)

    def _run(self, path: Path) -> types.ModuleType:
        module = types.ModuleType(f"optbench_plugin_{digest(self.files)[:12]}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        self.scope.execute(module, path)
        return module

    def _import(self, place: str) -> types.ModuleType:
        try:
            return self.scope.import_module(place)
        except ModuleNotFoundError as error:
            if error.name and f"{place}.".startswith(f"{error.name}."):
                raise InputError(f"there is no module `{place}`", "check its spelling") from None
            raise

    @property
    def _extent(self) -> tuple[int, ...]:
        return len(self.opened), len(self.scope.helpers), len(self.scope.libraries)

    @property
    def used(self) -> bool:
        """Whether a call of it has read anything, which it may remember and not read again."""
        return self._extent != self._when_imported

    def inputs(self, owner: str, arguments: Iterable[Any]) -> Inputs:
        with plugin_inputs.watching(None):
            return self._inputs(owner, arguments)

    def _inputs(self, owner: str, arguments: Iterable[Any]) -> Inputs:
        planned, ran = dict(self.files.values()), self.scope.helpers
        texts = [text for _, text in ran.values()]
        files = {path: seen for path, seen in self.opened.items() if path not in planned}
        for path in plugin_inputs.named_files(texts, arguments, next(iter(planned)).parent):
            plugin_inputs.note(path, files)
        helpers = {name: text for name, (path, text) in ran.items() if path not in planned}
        # An installed plug-in is imported like any library, so its imports are read, not seen.
        imported = self.scope.libraries | (set() if ran else libraries(self.files))
        found = plugin_inputs.gather(owner, helpers, texts, imported & sys.modules.keys(), files)
        exposed = helpers.keys() | (ran.keys() - self._imported_first)
        modules = tuple((name, text, name in exposed) for name, (_, text) in ran.items())
        return replace(found, modules=modules)


def forget() -> None:
    """Begin a command as a new process would, with no plug-in read or imported."""
    with _LOCK:
        _SOURCES.clear()
        _LOADED.clear()
        _FIRST_PLACES.clear()
        credentials.IN_USE.clear()
        plugin_imports.restore()


def planned(kind: str) -> dict[str, Source]:
    """A plug-in's source, which stays the same for a command whatever is edited meanwhile."""
    with _LOCK:
        if kind not in _SOURCES:
            _SOURCES[kind] = sources(kind)
        return _SOURCES[kind]


def expect(kind: str, files: dict[str, Source]) -> bool:
    """Take another process's plan of a plug-in, if this machine has those files."""
    with _LOCK, contextlib.suppress(InputError):
        if all(read_source(source.path) == source.text for source in files.values()):
            _SOURCES[kind] = files
            return True
    return False


def identity(kind: str) -> str:
    """What stands for a type in a run's id: a plug-in's content, not its place or file name."""
    place, _, name = kind.rpartition(":")
    files = planned(kind)
    if not files:
        return kind
    first = _FIRST_PLACES.setdefault(digest(files), place)
    # Copies of one file are two plug-ins if each finds helpers or data beside itself.
    twin = first != place and any(_LOOKS_AROUND.search(source.text) for source in files.values())
    return f"{digest(files)}:{name}" + (f":{os.path.relpath(place, first)}" if twin else "")


def _plugin(kind: str, wanted: str | None, owner: str | None = None) -> _Plugin:
    place = kind.rpartition(":")[0]
    with _LOCK:
        if wanted and identity(kind).partition(":")[0] != wanted.partition(":")[0]:
            message = f"{place} is not the version that the study began with"
            raise OptbenchError(message, "give every machine the same files, and run it again")
        plugin = _LOADED.get(place)
        if plugin is None or plugin.files != planned(kind):
            plugin = _LOADED[place] = _Plugin(place, planned(kind))
        # A new copy shows what this call reads, and not what earlier ones did. But a file that
        # serves in two ways may pass state between them, and some can only be imported once.
        elif plugin.used and plugin.owners == {owner}:
            with contextlib.suppress(Exception):
                plugin = _LOADED[place] = _Plugin(place, planned(kind))
        return plugin


def load(kind: str, wanted: str | None = None) -> Any:
    """The object that a plug-in type names. Errors in its own code pass through.

    Given the identity that a study planned with, this returns that version or fails.
    """
    place, _, name = kind.rpartition(":")
    module = _plugin(kind, wanted).module
    if not callable(getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(f"{place} defines no function `{name}`", suggest(name, public))
    return getattr(module, name)


@contextlib.contextmanager
def watched(
    owner: str, kind: str, wanted: str | None = None, arguments: Iterable[Any] = ()
) -> Iterator[Callable[[], Inputs]]:
    """Load and call a plug-in within this. It gives a function that tells what was read so far."""
    if not is_plugin(kind) or not planned(kind):
        yield Inputs
        return
    with _LOCK:
        plugin = _plugin(kind, wanted, owner)
        plugin.owners.add(owner)
        with plugin.scope.entered(), plugin_inputs.watching(plugin.opened):
            yield lambda: plugin.inputs(owner, arguments)


@contextlib.contextmanager
def loading_data(kind: str) -> Iterator[None]:
    """Call a data plug-in within this. Its arrays are hashed, so its reads void no run."""
    if not is_plugin(kind) or not planned(kind):
        yield
        return
    plugin = _plugin(kind, None)
    plugin.owners.add("data")
    imported = set(plugin.scope.libraries)
    with plugin.scope.entered(), plugin_inputs.watching(None):
        yield
    plugin.scope.libraries = imported
