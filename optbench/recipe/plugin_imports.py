"""Imports of its own for each plug-in, so that two of them may each have a `utils.py`.

Python has one `sys.path` and one `sys.modules`. Each plug-in has a `Scope`, which remembers its
folders and its modules, and `_Switchboard` puts those in place whenever that plug-in imports.

To learn when it does, a plug-in's code is given another `__import__`. That works wherever the
import stands: at the top of a file, or in a function that JAX traces later, in any thread.

`top` is the first part of a dotted name: `tools` in `tools.utils`. A module is local if it is
neither Python's own nor an installed package's.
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

from optbench.recipe.plugin_sources import LIBRARIES, Source, is_foreign, location_of, read_source

Modules = dict[str, ModuleType]
# The scope that this thread is within, if any.
_ENTERED: ContextVar["Scope"] = ContextVar("scope")


class Scope:
    """One plug-in's view of `sys.path` and `sys.modules`. `planned` is the source in its id.

    Attributes:
        path: Its `sys.path`.
        helpers: The source of each local module that it imported, by name.
        libraries: The names of the installed packages that it imported.
        set_aside: Its modules that are out of `sys.modules`, since another plug-in needs the name.
    """

    def __init__(self, folder: Path | None, planned: Mapping[Path, bytes]) -> None:
        self.path = [entry for entry in sys.path if entry not in _SWITCHBOARD.added]
        if folder:
            self.path.insert(0, str(folder))
        self.helpers: dict[str, Source] = {}
        self.libraries: set[str] = set()
        self.set_aside: Modules = {}
        self._planned = planned
        self._builtins = {**vars(builtins), "__import__": self._import}
        # `importlib` does not call `__import__`, so the plug-in gets a version of that too.
        util = _stand_in(importlib.util, module_from_spec=self._module_from_spec)
        self._stand_ins = {
            "importlib": _stand_in(importlib, import_module=self.import_module, util=util),
            "importlib.util": util,
        }

    def execute(self, module: ModuleType, path: Path) -> None:
        """Run a file as planned. Bytecode is never used, since it can outlive a quick edit."""
        if path in self._planned:
            source = Source(path, self._planned[path])
        else:
            source = Source(path, read_source(path))
        name = module.__name__
        while self.helpers.setdefault(name, source) != source:
            name += "'"  # files that are loaded by path may share a name
        vars(module)["__builtins__"] = self._builtins
        with self.entered():
            code = compile(source.text, str(path), "exec", dont_inherit=True)
            exec(code, vars(module))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Put its folders on `sys.path`, and count those that are added meanwhile as its own."""
        outer = _ENTERED.get(self)
        _SWITCHBOARD.activate(self)
        token = _ENTERED.set(self)
        try:
            yield
        finally:
            _ENTERED.reset(token)
            _SWITCHBOARD.activate(self)
            if outer is not self:
                _SWITCHBOARD.activate(outer)

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        """The plug-in's `importlib.import_module`."""
        absolute_name = name
        if name.startswith("."):
            absolute_name = package or ""
        with self._importing(absolute_name):
            return importlib.import_module(name, package)

    def _module_from_spec(self, spec: ModuleSpec) -> ModuleType:
        """The plug-in's `importlib.util.module_from_spec`."""
        return importlib.util.module_from_spec(_loaded_by(self, spec))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The plug-in's `__import__`."""
        absolute_name = name
        if level:
            absolute_name = (globals or {}).get("__package__") or ""
        # Native code that the plug-in calls imports through here too, with an empty list.
        is_own_import = fromlist != []
        with self._importing(absolute_name, is_own_import):
            module = builtins.__import__(name, globals, locals, fromlist, level)
        return self._stand_ins.get(getattr(module, "__name__", ""), module)

    @contextlib.contextmanager
    def _importing(self, name: str, is_own_import: bool = True) -> Iterator[None]:
        """Within this, `name` means what it does to this plug-in. A library's name is noted."""
        top = _top_of(name)
        if not top or _SWITCHBOARD.means_the_same_to_all(top):
            yield
            return
        with _SWITCHBOARD.turn(self), self.entered():
            is_local = _SWITCHBOARD.hand_over(top, self)
            yield
            if is_own_import and not is_local and top not in LIBRARIES:
                self.libraries.add(top)


class _Switchboard:
    """Switches the process's `sys.path` and `sys.modules` from one plug-in to another."""

    def __init__(self) -> None:
        self.added: set[str] = set()  # the entries of `sys.path` that were put there for a plug-in
        self._lock = threading.Condition()
        self._turns: list[tuple[Scope, int]] = []  # who is importing, and in which thread
        self._active: Scope | None = None  # whose path `sys.path` is
        self._holders: dict[str, Scope] = {}  # whose module `sys.modules` has, by top-level name
        self._displaced: Modules = {}  # the calling program's own, while a plug-in holds the name

    @contextlib.contextmanager
    def turn(self, scope: Scope) -> Iterator[None]:
        """Wait for other plug-ins' imports, but not for its own: a module may start threads."""
        thread = threading.get_ident()

        def no_other_is_importing() -> bool:
            for other_scope, other_thread in self._turns:
                if other_scope is not scope and other_thread != thread:
                    return False
            return True

        with self._lock:
            self._lock.wait_for(no_other_is_importing)
            self._turns.append((scope, thread))
        try:
            yield
        finally:
            with self._lock:
                self._turns.remove((scope, thread))
                self._lock.notify_all()

    def activate(self, scope: Scope) -> None:
        """Make `sys.path` this plug-in's. What was added since the last call becomes its own."""
        with self.turn(scope), self._lock:
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)
            if self._active:
                known_entries = self._active.path
            else:
                known_entries = list(sys.path)
            if self._active is not scope:
                new_entries = [entry for entry in sys.path if entry not in known_entries]
                sys.path[:] = dict.fromkeys([*new_entries, *scope.path, *self._shared_entries()])
                # A library that imports by name, as pickle does, must find the right modules too.
                for top in list(self._holders):
                    if self._means_another_file(top):
                        self.hand_over(top, scope)
            self.added.update(entry for entry in sys.path if entry not in known_entries)
            self._active = scope
            scope.path = list(sys.path)

    def _shared_entries(self) -> list[str]:
        """`sys.path` without the plug-ins' folders. One that a library added for itself stays."""
        shared = []
        for entry in sys.path:
            if entry not in self.added or is_foreign(Path(entry)):
                shared.append(entry)
        return shared

    def _means_another_file(self, top: str) -> bool:
        """Whether today's `sys.path` leads to another file than the module of that name."""
        spec = self._search(top, None)
        if spec is None:
            return False
        return spec.origin != getattr(sys.modules.get(top), "__file__", None)

    def means_the_same_to_all(self, top: str) -> bool:
        """Whether no helper can have this name. One may shadow only an unused standard module."""
        if top in sys.stdlib_module_names:
            return top in sys.modules and top not in self._holders
        return top in LIBRARIES or top == "__main__"

    def hand_over(self, top: str, scope: Scope) -> bool:
        """Make a name mean what it does to this plug-in, and say whether that is a local file."""
        with self._lock:
            holder = self._holders.get(top)
            if holder is scope:
                return True
            is_local = top in scope.set_aside or _is_local(self._search(top, None))

            if holder:
                _move(top, sys.modules, holder.set_aside)
                del self._holders[top]
            elif is_local:
                _move(top, sys.modules, self._displaced)

            if is_local:
                _move(top, scope.set_aside, sys.modules)
                self._holders[top] = scope
            elif holder:
                _move(top, self._displaced, sys.modules)
            return is_local

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """As the first of `sys.meta_path`, have each plug-in's scope run that plug-in's modules."""
        holder = self._holders.get(_top_of(name))
        if holder:
            spec = self._search(name, path)
            if spec is None:
                return None
            return _loaded_by(holder, spec)

        # A library may import a local module on behalf of the plug-in that called it.
        scope = _ENTERED.get(None)
        if scope is None or "." in name or name in LIBRARIES:
            return None
        spec = self._search(name, path)
        if spec is None or not _is_local(spec):
            return None
        self._holders[name] = scope
        return _loaded_by(scope, spec)

    def _search(self, name: str, path: Any) -> ModuleSpec | None:
        """What Python's other finders make of a name."""
        for finder in list(sys.meta_path):
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path)
                if spec:
                    return spec
        return None

    def restore(self) -> None:
        """Leave `sys.path` and `sys.modules` as the calling program had them."""
        with self._lock:
            for top, holder in self._holders.items():
                _move(top, sys.modules, holder.set_aside)
            sys.modules.update(self._displaced)
            sys.path[:] = [entry for entry in sys.path if entry not in self.added]
            self.added = set()
            self._active = None
            self._holders = {}
            self._displaced = {}
            importlib.invalidate_caches()


class _Loader(SourceFileLoader):
    """Runs a module's file within a plug-in's scope."""

    def __init__(self, name: str, path: str, scope: Scope) -> None:
        super().__init__(name, path)
        self._scope = scope

    def exec_module(self, module: ModuleType) -> None:
        self._scope.execute(module, Path(self.path))


def _loaded_by(scope: Scope, spec: ModuleSpec) -> ModuleSpec:
    """The spec, changed so that `scope` runs the module if that is a file of Python source."""
    if isinstance(spec.loader, SourceFileLoader) and spec.origin:
        spec.loader = _Loader(spec.name, spec.origin, scope)
    return spec


def _stand_in(module: ModuleType, **changes: Any) -> ModuleType:
    """A module that has these attributes, and all the others of `module`."""
    stand_in = ModuleType(module.__name__)
    vars(stand_in).update(changes, __getattr__=lambda name: getattr(module, name))
    return stand_in


def _top_of(name: str) -> str:
    return name.partition(".")[0]


def _move(top: str, source: Modules, destination: Modules) -> None:
    """Move a top-level module, with all its submodules, from one table to another."""
    for name in list(source):
        if _top_of(name) == top:
            destination[name] = source.pop(name)


def _is_local(spec: ModuleSpec | None) -> bool:
    if spec is None:
        return False
    is_built_into_python = spec.origin is not None and not spec.has_location
    if is_built_into_python:
        return False
    location = location_of(spec)
    return location is not None and not is_foreign(location)


_SWITCHBOARD = _Switchboard()
restore = _SWITCHBOARD.restore
