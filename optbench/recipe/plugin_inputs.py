"""What a plug-in's code depends on beyond the source in its id, found by watching it run."""

import ast
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from optbench.recipe.plugin_sources import LIBRARIES, is_foreign, read_source

# Every run rests on these, so an upgrade is named, where a plug-in's own library is retrained.
FOUNDATIONS = ("jax", "jaxlib", "optax", "flax", "numpy")
# Their readers are native code, whose opening of a file Python does not report.
_NATIVE_FORMATS = (".safetensors", ".h5", ".hdf5", ".parquet", ".arrow", ".feather", ".onnx")
_BOOKKEEPING = ("linecache", "jax._src.compilation_cache", read_source.__module__)
_SYSTEM = ("/proc", "/sys", "/etc", "/usr/share")
_WATCHED = threading.local()

Files = dict[Path, Any]  # each with its stamp when it was last opened


@dataclass(frozen=True)
class Inputs:
    """Each key says what it is, as in ``the model's file `w.npy` ``, and holds no path.

    Attributes:
        contents: Digests of helper modules, opened files and libraries.
        variables: Digests of the environment variables that the source names. They are never
            stored, and only judge runs from before fingerprints.
        versions: The libraries' version numbers.
        files: For `now`, the key that each opened file belongs to, and its digest.
        modules: Each local module's name and source, and whether the first release left it to
            Python to find, which then gave the first module of that name to every plug-in.
    """

    contents: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    files: tuple[tuple[str, Path, str], ...] = ()
    modules: tuple[tuple[str, bytes, bool], ...] = ()

    def __or__(self, other: Self) -> "Inputs":
        return Inputs(
            self.contents | other.contents,
            self.variables | other.variables,
            self.versions | other.versions,
            self.files + other.files,
            self.modules + other.modules,
        )

    def now(self) -> dict[str, str]:
        """The contents. A file that was rewritten since may have been read in either state."""
        rewritten = [key for key, path, digest in self.files if file_digest(path) != digest]
        return self.contents | dict.fromkeys(rewritten, "rewritten during the run")


def gather(
    owner: str,
    helpers: dict[str, bytes],
    sources: Iterable[bytes],
    libraries: Iterable[str],
    files: Files,
) -> Inputs:
    """`helpers` are the modules that are not in the id, and `sources` all of its code."""
    contents = {f"the {owner}'s module `{name}`": _digest(text) for name, text in helpers.items()}
    seen = []
    for path, stamp in files.items():
        key, digest = f"the {owner}'s file `{path.name}`", file_digest(path)
        if key in contents:
            contents[key] = _digest(f"{contents[key]} {digest}".encode())
        else:
            contents[key] = digest
        seen.append((key, path, digest if stamp == _stamp(path) else "rewritten since"))
    versions = {}
    for name in sorted(libraries):
        versions[name], digest = _library(sys.modules[name])
        if name not in FOUNDATIONS:
            contents[f"the {owner}'s library `{name}`"] = f"{versions[name]} {digest}"
    words = {word for text in sources if b"env" in text for word in _variables(text)}
    variables = {
        f"the {owner}'s variable `{word}`": _digest(os.fsencode(os.environ[word]))
        for word in sorted(words & os.environ.keys())
    }
    return Inputs(contents, variables, versions, tuple(seen))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def file_digest(path: Path) -> str:
    return _stamped_digest(path, _stamp(path))


@cache
def _stamped_digest(path: Path, stamp: Any) -> str:
    with watching(None), contextlib.suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    return "unreadable"


@cache
def _library(module: ModuleType) -> tuple[str, str]:
    """Its version, and a digest of its code, since an install from git may keep the number."""
    digest = hashlib.sha256()
    roots = sorted(getattr(module, "__path__", []))
    paths = [path for root in roots for path in sorted(Path(root).rglob("*.py"))]
    own = getattr(module, "__file__", None)
    if own and module.__name__ not in FOUNDATIONS:  # a namespace has no code of its own
        for path in paths or [Path(own)]:
            digest.update(read_source(path))
    version = getattr(module, "__version__", None)
    if version is None:
        packages = importlib.metadata.packages_distributions().get(module.__name__, [])
        version = "+".join(map(importlib.metadata.version, sorted(set(packages)))) or "unknown"
    return "".join(str(version).split()).replace(",", "."), digest.hexdigest()[:12]


def _strings(nodes: Iterable[ast.AST]) -> list[str]:
    return [x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)]


def _variables(text: bytes) -> list[str]:
    nodes = list(ast.walk(ast.parse(text)))
    names = {getattr(node, "attr", getattr(node, "id", None)) for node in nodes}
    if names & {"environ", "getenv"}:
        return _strings(nodes)
    return []


def named_files(sources: Iterable[bytes], arguments: Iterable[Any], folder: Path) -> list[Path]:
    """The files of native formats that the source or the recipe names."""
    words = [word for text in sources for word in _strings(ast.walk(ast.parse(text)))]
    names = [x for x in (*arguments, *words) if isinstance(x, str) and x.endswith(_NATIVE_FORMATS)]
    return [Path(place, name) for name in names for place in (os.getcwd(), folder)]


def _stamp(path: Path) -> Any:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def note(path: Path, files: Files) -> None:
    """Add a file, unless it is the system's or a library's."""
    path = Path(os.path.abspath(path))
    if path.suffix == ".pyc" and path.parent.name == "__pycache__":
        path = Path(importlib.util.source_from_cache(str(path)))
    foreign = is_foreign(path) or any(map(path.is_relative_to, _SYSTEM))
    if not foreign and os.path.isfile(path):
        files[path] = _stamp(path)


@contextlib.contextmanager
def watching(files: Files | None) -> Iterator[None]:
    """Note in `files` each one that this thread opens for reading."""
    _listen()
    before, _WATCHED.files = getattr(_WATCHED, "files", None), files
    try:
        yield
    finally:
        _WATCHED.files = before


@cache
def _listen() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (files := getattr(_WATCHED, "files", None)) is not None:
            path, _, flags = arguments
            reads = not flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
            if reads and not isinstance(path, int) and _deliberate():
                note(Path(os.fsdecode(path)), files)

    sys.addaudithook(hear)


def _deliberate() -> bool:
    """Whether the plug-in wants the file. A library that is being imported reads its own."""
    frame = inspect.currentframe()
    # Only a plug-in's code has a method as its `__import__`.
    while frame and not inspect.ismethod(frame.f_builtins.get("__import__")):
        if frame.f_globals.get("__name__") in _BOOKKEEPING:
            return False
        if frame.f_code.co_name == "_find_and_load":
            top = frame.f_locals["name"].partition(".")[0]
            place = getattr(sys.modules.get(top), "__file__", None) or ""
            if top in LIBRARIES or is_foreign(Path(place)):
                return False
        frame = frame.f_back
    return True
