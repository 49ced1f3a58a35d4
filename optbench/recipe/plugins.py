"""Plug-ins: importing `file.py:name` or `module:name`, and identifying them by their source."""

import ast
import hashlib
import importlib
import importlib.util
import sys
import sysconfig
import threading
import types
from pathlib import Path
from typing import Any

from optbench.errors import InputError, suggest

_IMPORT_LOCK = threading.RLock()
_LOADED: dict[tuple[Path, str], types.ModuleType] = {}
# Libraries whose versions are recorded with each run rather than hashed into its id.
_LIBRARIES = {"jax", "optax", "flax", "optbench"}


def is_plugin(kind: str) -> bool:
    return ":" in kind


def _split(kind: str) -> tuple[str, str]:
    module, _, name = kind.rpartition(":")
    return module, name


def _entry(module: str) -> tuple[Path, Path] | None:
    """The plug-in's file and the folder it imports from; None for an installed library."""
    if module.endswith(".py"):
        if not Path(module).is_file():
            hint = "a plug-in's path is relative to the recipe that names it"
            raise InputError(f"there is no file {module}", hint)
        return Path(module), Path(module).parent
    top = module.partition(".")[0]
    if top in _LIBRARIES:
        return None
    try:
        spec = importlib.util.find_spec(top) if top.isidentifier() else None
    except ValueError:  # `__main__` in a notebook
        spec = None
    if spec is None:
        hint = "install it, or name a file, as in my_optimizer.py:make"
        raise InputError(f"there is no module `{module}`", hint)
    places = [*(spec.submodule_search_locations or []), spec.origin]
    root = Path(places[0] or "").parent
    if root == Path(sysconfig.get_path("stdlib")):
        return None
    found = _module_files(root, module.split("."))
    return (found[-1], root) if found else None


def _module_files(root: Path, parts: list[str]) -> list[Path]:
    """The files that importing these dotted parts from `root` would run."""
    stems = [root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
    paths = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    return [path for path in paths if path.is_file()]


def _imported(path: Path, source: bytes, root: Path, package: str | None) -> list[Path]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []  # importing it will say what is wrong
    names: list[tuple[Path, str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [(root, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[min(node.level, len(path.parents)) - 1] if node.level else root
            names += [
                (base, f"{node.module or ''}.{alias.name}".strip(".")) for alias in node.names
            ]
    return [
        file
        for base, name in names
        if base != root or package in (None, name.partition(".")[0])
        for file in _module_files(base, name.split("."))
    ]


def sources(kind: str) -> dict[str, bytes]:
    """The plug-in's file first, then the local files it imports, by relative name. Runs nothing."""
    module, _ = _split(kind)
    entry = _entry(module) if is_plugin(kind) else None
    if entry is None:
        return {}
    first, root = entry
    # An installed package's neighbours are other libraries, not its local files.
    installed = root.name in ("site-packages", "dist-packages")
    package = module.partition(".")[0] if installed else None
    found: dict[str, bytes] = {}
    waiting = [first]
    while waiting:
        path = waiting.pop()
        if path.is_relative_to(root) and (name := path.relative_to(root).as_posix()) not in found:
            try:
                found[name] = path.read_bytes().replace(b"\r\n", b"\n")
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from None
            waiting += _imported(path, found[name], root, package)
    return found


def identity(kind: str) -> str:
    """What stands for a type in a run's id: a plug-in's content, not its place or file name."""
    files = sources(kind)
    if not files:
        return kind
    first, *others = files
    digest = hashlib.sha256(files[first])
    for name in sorted(others):
        digest.update(b"\0%s\0%s" % (name.encode(), files[name]))
    return f"{digest.hexdigest()}:{_split(kind)[1]}"


def load(kind: str) -> Any:
    """The object that a plug-in type names. Errors in its own code pass through."""
    module_name, name = _split(kind)
    with _IMPORT_LOCK:
        if module_name.endswith(".py"):
            key = (Path(module_name), identity(f"{module_name}:"))
            if key not in _LOADED:
                _LOADED[key] = _execute(*key, list(sources(kind)))
            module = _LOADED[key]
        else:
            module = _import(module_name)
    if not callable(getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(f"{module_name} defines no function `{name}`", suggest(name, public))
    return getattr(module, name)


def _import(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"there is no module `{name}`", "check its spelling") from None
        raise


def _execute(path: Path, digest: str, files: list[str]) -> types.ModuleType:
    """Run the file as it is now: a cached copy of it or its helpers would belie the run's id."""
    helpers = {name.removesuffix(".py").removesuffix("/__init__") for name in files[1:]}
    for helper in helpers:
        if helper.partition("/")[0] not in _LIBRARIES:
            sys.modules.pop(helper.replace("/", "."), None)
        # Bytecode is trusted by size and whole seconds, so it can outlive a quick edit.
        Path(importlib.util.cache_from_source(str(path.parent / f"{helper}.py"))).unlink(True)
    importlib.invalidate_caches()
    folder = str(path.parent)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    module = types.ModuleType(f"optbench_plugin_{digest[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module
