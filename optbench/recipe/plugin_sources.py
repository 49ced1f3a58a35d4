"""A plug-in's source and the local files it imports, found without running any of it."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

from optbench.common.errors import InputError

# Libraries whose versions are recorded with each run rather than hashed into its id.
LIBRARIES = {"jax", "optax", "flax", "optbench", *sys.stdlib_module_names}
_STANDARD = sysconfig.get_path("stdlib")


class Source(NamedTuple):
    path: Path
    text: bytes


def is_plugin(kind: str) -> bool:
    return ":" in kind


def is_pytorchs(kind: str) -> bool:
    """Whether a type names a class of PyTorch itself, which is too large to hash or to send."""
    module = kind.rpartition(":")[0]
    return module.partition(".")[0] == "torch" and not module.endswith(".py")


def missing_pytorch(place: str) -> InputError:
    hint = "install optbench's `torch` extra: pip install '.[torch]' in optbench's checkout"
    return InputError(f"{place} needs PyTorch, which is not installed", hint)


def location_of(spec: ModuleSpec) -> Path | None:
    """A package's first folder, or a module's file."""
    for place in [*(spec.submodule_search_locations or []), spec.origin]:
        if place:
            return Path(place)
    return None


def _root_of(top: str) -> Path | None:
    """The folder from which Python would import a top-level name."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):  # `__main__` in a notebook has no spec
        return None
    location = spec and location_of(spec)
    if not location:
        return None
    return location.parent


def is_installed(path: Path) -> bool:
    """Whether a path belongs to another installed package than ours, whose recipes are local."""
    if "_recipes" in path.parts:
        return False
    return "site-packages" in path.parts or "dist-packages" in path.parts


def is_foreign(path: Path) -> bool:
    """Whether a path belongs to an installed package or to Python itself."""
    if "_recipes" in path.parts:
        return False
    return is_installed(path) or path.is_relative_to(_STANDARD)


def _module_files(root: Path, name: str) -> list[Path]:
    """The files that importing a dotted name from `root` would run."""
    files = []
    stem = root
    for part in name.split("."):
        stem = stem / part
        for path in (stem / "__init__.py", Path(f"{stem}.py")):
            if path.is_file():
                files.append(path)
    return files


def _entry(module: str) -> tuple[Path, Path] | None:
    """The plug-in's file and the folder it imports from; None for one of our libraries."""
    if module.endswith(".py"):
        if not Path(module).is_file():
            hint = "a plug-in's path is relative to the recipe that names it"
            raise InputError(f"there is no file {module}", hint)
        return Path(module), Path(module).parent
    top = module.partition(".")[0]
    if top in LIBRARIES:
        return None
    root = None
    if top.isidentifier() and top != "__main__":
        root = _root_of(top)
    if root is None:
        hint = "install it, or name a file, as in my_optimizer.py:make"
        raise InputError(f"there is no module `{module}`", hint)
    found = _module_files(root, module)
    if not found:
        return None
    return found[-1], root


def _import_names(source: Source) -> tuple[list[str], list[Path]]:
    """The dotted names of a file's absolute imports, and the files of its relative ones."""
    try:
        tree = ast.parse(source.text)
    except (SyntaxError, ValueError):
        return [], []  # importing it will say what is wrong
    absolute = []
    relative = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            absolute += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
            if node.level:
                base = source.path.parents[min(node.level, len(source.path.parents)) - 1]
                for name in names:
                    relative += _module_files(base, name)
            else:
                absolute += names
    return absolute, relative


def _imported(source: Source, root: Path) -> list[tuple[Path, Path]]:
    """The files, with their roots, that a file imports: its own package's and any local ones."""
    absolute, relative = _import_names(source)
    found = [(file, root) for file in relative]
    package = source.path.relative_to(root).parts[0]
    for name in absolute:
        top = name.partition(".")[0]
        home = None
        if _module_files(root, name):
            home = root
        elif top not in LIBRARIES:
            home = _root_of(top)
        if home and top != "optbench" and (top == package or not is_installed(home)):
            found += [(file, home) for file in _module_files(home, name)]
    return found


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes().replace(b"\r\n", b"\n")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def sources(kind: str) -> dict[str, Source]:
    """The plug-in's file first, then those it imports, each by its path below its root."""
    if is_pytorchs(kind):
        if not _root_of("torch"):
            raise missing_pytorch(kind)
        return {}
    if not is_plugin(kind):
        return {}
    entry = _entry(kind.rpartition(":")[0])
    if entry is None:
        return {}

    found: dict[str, Source] = {}
    waiting = [entry]
    while waiting:
        path, root = waiting.pop()
        if not path.is_relative_to(root):
            continue
        name = path.relative_to(root).as_posix()
        if name not in found:
            found[name] = Source(path, read_source(path))
            waiting += _imported(found[name], root)
    return found


def digest(files: dict[str, Source]) -> str:
    """A SHA-256 of a plug-in's files. The name of the first is left out, so it may be renamed."""
    first, *others = files
    total = hashlib.sha256(files[first].text)
    for name in sorted(others):
        total.update(b"\0%s\0%s" % (name.encode(), files[name].text))
    return total.hexdigest()


def libraries(files: dict[str, Source]) -> set[str]:
    """The top-level names that these files import, less those that every run has."""
    tops = set()
    for source in files.values():
        absolute, _ = _import_names(source)
        for name in absolute:
            tops.add(name.partition(".")[0])
    return tops - LIBRARIES
