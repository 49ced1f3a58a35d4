"""Imports of its own for each plug-in, so that two of them may each have a `utils.py`.

A plug-in's code is given another `__import__`, which puts that plug-in's folders and modules in
place before it imports. That holds wherever the import stands: at the top of a file, or in a
function that JAX traces later, beside another plug-in's, in any thread.
"""

import builtins
import contextlib
import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from optbench.recipe.plugin_sources import LIBRARIES, is_foreign, read_source

Modules = dict[str, ModuleType]
_ENTERED: ContextVar["Scope"] = ContextVar("scope")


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
        if folder:
            self.path = [str(folder)]
        else:
            self.path = []
        self.path += [entry for entry in sys.path if entry not in _SHARED.added]
        self._planned = planned
        self._builtins = {**vars(builtins), "__import__": self._import}
        util = _changed(importlib.util, module_from_spec=self._module_from_spec)
        own = _changed(importlib, import_module=self.import_module, util=util)
        self._stand_ins = {"importlib": own, "importlib.util": util}

    def execute(self, module: ModuleType, path: Path) -> None:
        """Run a file as planned. Bytecode is never used, since it can outlive a quick edit."""
        if path in self._planned:
            text = self._planned[path]
        else:
            text = read_source(path)
        name = module.__name__
        while self.helpers.setdefault(name, (path, text)) != (path, text):
            name += "'"  # files that are loaded by path may share a name
        vars(module)["__builtins__"] = self._builtins
        with self.entered():
            exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Put its folders first, and count those that are added meanwhile as its own."""
        _SHARED.enter(self)
        token = _ENTERED.set(self)
        try:
            yield
        finally:
            _ENTERED.reset(token)
            _SHARED.enter(self)

    def _module_from_spec(self, spec: ModuleSpec) -> ModuleType:
        return importlib.util.module_from_spec(_loaded_by(self, spec))

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        with self._importing(package or "" if name.startswith(".") else name):
            return importlib.import_module(name, package)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level:
            within = (globals or {}).get("__package__") or ""
        else:
            within = name
        # Native code that the plug-in calls imports through here too, with an empty list.
        with self._importing(within, noted=fromlist != []):
            module = builtins.__import__(name, globals, locals, fromlist, level)
        return self._stand_ins.get(getattr(module, "__name__", ""), module)

    @contextlib.contextmanager
    def _importing(self, name: str, noted: bool = True) -> Iterator[None]:
        top = name.partition(".")[0]
        if not top or _SHARED.is_settled(top):
            yield
            return
        with _SHARED.turn(self), self.entered():
            local = _SHARED.hand_over(top, self)
            yield
            if noted and not local and top not in LIBRARIES:
                self.libraries.add(top)


def _changed(module: ModuleType, **changes: Any) -> ModuleType:
    stand_in = ModuleType(module.__name__)
    vars(stand_in).update(changes, __getattr__=lambda name: getattr(module, name))
    return stand_in


def _loaded_by(scope: Scope, spec: ModuleSpec) -> ModuleSpec:
    if isinstance(spec.loader, SourceFileLoader) and spec.origin:
        spec.loader = loader = _Loader(spec.name, spec.origin)
        loader.scope = scope
    return spec


class _Loader(SourceFileLoader):
    scope: Scope

    def exec_module(self, module: ModuleType) -> None:
        self.scope.execute(module, Path(self.path))


class _Shared:
    """Who has the process's one path and its one module of each name. It is also a finder."""

    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._turns: list[tuple[Scope, int]] = []  # who is importing, and in which thread
        self.added: set[str] = set()  # the entries of `sys.path` that are there for a plug-in
        self._active: Scope | None = None
        self._holders: dict[str, Scope] = {}  # by top-level name
        self._displaced: Modules = {}  # the calling program's own

    @contextlib.contextmanager
    def turn(self, scope: Scope) -> Iterator[None]:
        """Wait for other plug-ins' imports, but not for its own: a module may start threads."""
        me = threading.get_ident()
        with self._lock:
            self._lock.wait_for(lambda: all(x is scope or who == me for x, who in self._turns))
            self._turns.append((scope, me))
        try:
            yield
        finally:
            with self._lock:
                self._turns.remove((scope, me))
                self._lock.notify_all()

    def enter(self, scope: Scope) -> None:
        with self.turn(scope), self._lock:
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)
            if self._active:
                before = self._active.path
            else:
                before = list(sys.path)
            if self._active is not scope:
                new = [entry for entry in sys.path if entry not in before]
                # The other plug-ins' folders stay, last: recipes have come to rely on them.
                sys.path[:] = dict.fromkeys([*new, *scope.path, *sys.path])
                # A library that imports by name, as pickle does, must find the right ones too.
                for top in [x for x in self._holders if self._means_another_file(x)]:
                    self.hand_over(top, scope)
            self.added.update(entry for entry in sys.path if entry not in before)
            self._active, scope.path = scope, list(sys.path)

    def _means_another_file(self, top: str) -> bool:
        found = getattr(self._search(top, None), "origin", None)
        return found != getattr(sys.modules.get(top), "__file__", None)

    def is_settled(self, top: str) -> bool:
        """Whether a name means the same to all. A helper may shadow only an unused standard one."""
        if top in sys.stdlib_module_names:
            return top in sys.modules and top not in self._holders
        return top in LIBRARIES or top == "__main__"

    def hand_over(self, top: str, scope: Scope) -> bool:
        """Make a name mean what it does to this plug-in, and say whether that is a local file."""
        with self._lock:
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
            return local

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        holder, entered = self._holders.get(name.partition(".")[0]), _ENTERED.get(None)
        adoptable = entered and "." not in name and name not in LIBRARIES
        spec = None
        if holder or adoptable:
            spec = self._search(name, path)
        if not holder and entered and _is_local(spec):
            holder = self._holders[name] = entered
        if holder and spec:
            return _loaded_by(holder, spec)
        return None

    def _search(self, name: str, path: Any) -> ModuleSpec | None:
        finders = [x for x in sys.meta_path if x is not self and hasattr(x, "find_spec")]
        return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)

    def restore(self) -> None:
        with self._lock:
            for top, holder in self._holders.items():
                holder.waiting.update(_take(top, sys.modules))
            sys.modules.update(self._displaced)
            sys.path[:] = [entry for entry in sys.path if entry not in self.added]
            self.added, self._active, self._holders, self._displaced = set(), None, {}, {}
            importlib.invalidate_caches()


def _take(top: str, modules: Modules) -> Modules:
    return {name: modules.pop(name) for name in list(modules) if name.partition(".")[0] == top}


def _is_local(spec: ModuleSpec | None) -> bool:
    places = []
    if spec:
        places = [*(spec.submodule_search_locations or []), spec.origin]
    known = spec and (spec.has_location or spec.origin is None) and places[0]
    return bool(known) and not is_foreign(Path(str(places[0])))


_SHARED = _Shared()
restore = _SHARED.restore
