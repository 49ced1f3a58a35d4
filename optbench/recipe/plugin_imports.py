"""Imports of its own for each plug-in, so that two of them may each have a `utils.py`.

A plug-in's code is given another `__import__`, which puts that plug-in's folders and modules in
place before it imports. That holds wherever the import stands: at the top of a file, or in a
function that JAX traces later, beside another plug-in's, in any thread.
"""

import builtins
import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from optbench.recipe.plugin_sources import LIBRARIES, is_foreign, read_source

Modules = dict[str, ModuleType]


class Scope:
    """One plug-in's view of `sys.path` and `sys.modules`. `planned` is the source in its id.

    Attributes:
        helpers: The source of each local module that it imported, by name.
        libraries: The names of the installed packages that it imported.
    """

    def __init__(self, folder: Path | None, planned: Mapping[Path, bytes]) -> None:
        self.helpers: dict[str, tuple[Path, bytes]] = {}
        self.libraries: set[str] = set()
        self.waiting: Modules = {}  # those whose names another plug-in has in use
        self.path = [str(folder)] if folder else []
        self.path += [entry for entry in sys.path if entry not in _SHARED.added]
        self._planned = planned
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            import_module=self.import_module, __getattr__=lambda name: getattr(importlib, name)
        )

    def execute(self, module: ModuleType, path: Path) -> None:
        """Run a file as planned. Bytecode is never used, since it can outlive a quick edit."""
        text = self._planned[path] if path in self._planned else read_source(path)
        self.helpers[module.__name__] = path, text
        vars(module)["__builtins__"] = self._builtins
        with self.entered():
            exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Put its folders first, and count those that are added meanwhile as its own."""
        _SHARED.enter(self)
        try:
            yield
        finally:
            _SHARED.enter(self)

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        with self._importing(package or "" if name.startswith(".") else name):
            return importlib.import_module(name, package)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        within = (globals or {}).get("__package__") or "" if level else name
        # Native code that the plug-in calls imports through here too, with an empty list.
        with self._importing(within, noted=fromlist != []):
            module = builtins.__import__(name, globals, locals, fromlist, level)
        return self._importlib if module is importlib else module

    @contextlib.contextmanager
    def _importing(self, name: str, noted: bool = True) -> Iterator[None]:
        top = name.partition(".")[0]
        if not top or _SHARED.is_settled(top):
            yield
            return
        with _SHARED.lock, self.entered():
            local = _SHARED.hand_over(top, self)
            yield
            if noted and not local and top not in LIBRARIES:
                self.libraries.add(top)


class _Loader(SourceFileLoader):
    scope: Scope

    def exec_module(self, module: ModuleType) -> None:
        self.scope.execute(module, Path(self.path))


class _Shared:
    """Who has the process's one path and its one module of each name. It is also a finder."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.added: set[str] = set()  # the entries of `sys.path` that are there for a plug-in
        self._active: Scope | None = None
        self._holders: dict[str, Scope] = {}  # by top-level name
        self._displaced: Modules = {}  # the calling program's own

    def enter(self, scope: Scope) -> None:
        with self.lock:
            before = self._active.path if self._active else list(sys.path)
            new = [entry for entry in sys.path if entry not in before]
            if self._active is not scope:
                # The other plug-ins' folders stay, last: recipes have come to rely on them.
                sys.path[:] = dict.fromkeys([*new, *scope.path, *sys.path])
            self.added.update(entry for entry in sys.path if entry not in before)
            self._active, scope.path = scope, list(sys.path)

    def is_settled(self, top: str) -> bool:
        """Whether a name means the same to all. A helper may shadow only an unused standard one."""
        if top in sys.stdlib_module_names:
            return top in sys.modules and top not in self._holders
        return top in LIBRARIES or top == "__main__"

    def hand_over(self, top: str, scope: Scope) -> bool:
        """Make a name mean what it does to this plug-in, and say whether that is a local file."""
        holder = self._holders.get(top)
        if holder is scope:
            return True
        local = top in scope.waiting or _is_local(self._search(top, None))
        if holder or local:
            (holder.waiting if holder else self._displaced).update(_take(top, sys.modules))
            self._holders.pop(top, None)
            sys.modules.update(_take(top, scope.waiting if local else self._displaced))
        if local:
            self._holders[top] = scope
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)
        return local

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        holder = self._holders.get(name.partition(".")[0])
        spec = self._search(name, path) if holder else None
        if holder and spec and spec.origin and spec.origin.endswith(".py"):
            spec.loader = loader = _Loader(name, spec.origin)
            loader.scope = holder
        return spec

    def _search(self, name: str, path: Any) -> ModuleSpec | None:
        finders = [x for x in sys.meta_path if x is not self and hasattr(x, "find_spec")]
        return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)

    def restore(self) -> None:
        with self.lock:
            for top, holder in self._holders.items():
                holder.waiting.update(_take(top, sys.modules))
            sys.modules.update(self._displaced)
            sys.path[:] = [entry for entry in sys.path if entry not in self.added]
            self.added, self._active, self._holders, self._displaced = set(), None, {}, {}
            importlib.invalidate_caches()


def _take(top: str, modules: Modules) -> Modules:
    return {name: modules.pop(name) for name in list(modules) if name.partition(".")[0] == top}


def _is_local(spec: ModuleSpec | None) -> bool:
    places = [*(spec.submodule_search_locations or []), spec.origin] if spec else []
    known = spec and (spec.has_location or spec.origin is None) and places[0]
    return bool(known) and not is_foreign(Path(str(places[0])))


_SHARED = _Shared()
restore = _SHARED.restore
