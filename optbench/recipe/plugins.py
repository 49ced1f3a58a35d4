"""Importing `file.py:name` or `module:name`, exactly as a run's id describes it."""

import contextlib
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from optbench.common import credentials
from optbench.common.errors import InputError, OptbenchError, suggest
from optbench.recipe import opened_files, plugin_imports, plugin_inputs
from optbench.recipe.plugin_inputs import Inputs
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
    """One import of a plug-in. `place` is its file's path, or its module's name."""

    def __init__(self, place: str, files: dict[str, Source]) -> None:
        self.files = files
        self.opened: opened_files.Files = {}
        self.owners: set[str] = set()  # as what it has been called: a model, a loss and so on
        self._planned = {source.path: source.text for source in files.values()}
        is_file = place.endswith(".py")
        folder = Path(place).parent if is_file else None
        self.scope = plugin_imports.Scope(folder, self._planned)
        try:
            with opened_files.watching(self.opened):
                if is_file:
                    self.module = self._run(Path(place))
                else:
                    self.module = self._import(place)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] == "torch":
                raise missing_pytorch(Path(place).name) from None
            raise
        self._reads_when_imported = self._reads()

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

    def _reads(self) -> tuple[int, ...]:
        """How many files, helpers and libraries it has read so far."""
        return len(self.opened), len(self.scope.helpers), len(self.scope.libraries)

    @property
    def used(self) -> bool:
        """Whether a call of it has read anything, which it may remember and not read again."""
        return self._reads() != self._reads_when_imported

    def inputs(self, owner: str, arguments: Iterable[Any]) -> Inputs:
        """All that it has read so far, beyond the source in its id."""
        with opened_files.watching(None):
            texts = []
            helpers = {}
            for name, source in self.scope.helpers.items():
                texts.append(source.text)
                if source.path not in self._planned:
                    helpers[name] = source.text

            files = {path: at for path, at in self.opened.items() if path not in self._planned}
            own_file = next(iter(self._planned))
            for path in plugin_inputs.named_files(texts, arguments, own_file.parent):
                opened_files.note(path, files)

            imported = set(self.scope.libraries)
            if not self.scope.helpers:
                # An installed plug-in is imported like any library, so its imports were not seen.
                imported |= libraries(self.files)
            return plugin_inputs.gather(owner, helpers, texts, imported & sys.modules.keys(), files)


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
    content = digest(files)
    first_place = _FIRST_PLACES.setdefault(content, place)
    # Copies of one file are two plug-ins if each finds helpers or data beside itself.
    if place != first_place and any(_LOOKS_AROUND.search(file.text) for file in files.values()):
        return f"{content}:{name}:{os.path.relpath(place, first_place)}"
    return f"{content}:{name}"


def _plugin(kind: str, wanted: str | None, owner: str | None = None) -> _Plugin:
    """The plug-in, imported if need be. `wanted` is the identity that it must have."""
    place = kind.rpartition(":")[0]
    with _LOCK:
        if wanted and identity(kind).partition(":")[0] != wanted.partition(":")[0]:
            message = f"{place} is not the version that the study began with"
            raise OptbenchError(message, "give every machine the same files, and run it again")
        plugin = _LOADED.get(place)
        if plugin is None or plugin.files != planned(kind):
            _LOADED[place] = _Plugin(place, planned(kind))
        elif plugin.used and plugin.owners == {owner}:
            # A new copy shows what this call reads, and not what earlier ones did. But a file that
            # serves in two ways may pass state between them, and some can only be imported once.
            with contextlib.suppress(Exception):
                _LOADED[place] = _Plugin(place, planned(kind))
        return _LOADED[place]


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
        with plugin.scope.entered(), opened_files.watching(plugin.opened):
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
    with plugin.scope.entered(), opened_files.watching(None):
        yield
    plugin.scope.libraries = imported
