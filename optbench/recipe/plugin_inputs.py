"""What a plug-in's code depends on beyond the source in its id, found by watching it run."""

import ast
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from optbench.recipe.opened_files import Files, Stamp, stamp_of, watching
from optbench.recipe.plugin_sources import read_source

# Every run rests on these, so an upgrade is named, where a plug-in's own library is retrained.
FOUNDATIONS = ("jax", "jaxlib", "optax", "flax", "numpy")
# Their readers are native code, whose opening of a file Python does not report.
_NATIVE_FORMATS = (".safetensors", ".h5", ".hdf5", ".parquet", ".arrow", ".feather", ".onnx")


@dataclass(frozen=True)
class Inputs:
    """Each key says what it is, as in ``the model's file `w.npy` ``, and holds no path.

    Attributes:
        contents: Digests of helper modules, opened files and libraries.
        variables: Digests of the environment variables that the source names. They are never
            stored, and only judge runs from before fingerprints.
        versions: The libraries' version numbers.
        files: For `now`, the key that each opened file belongs to, and its digest.
    """

    contents: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    files: tuple[tuple[str, Path, str], ...] = ()

    def __or__(self, other: Self) -> "Inputs":
        return Inputs(
            self.contents | other.contents,
            self.variables | other.variables,
            self.versions | other.versions,
            self.files + other.files,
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
    """The inputs of one plug-in, which `owner` names, as in "model".

    `helpers` are its modules that are not in the id, and `sources` all of its code.
    """
    contents = {f"the {owner}'s module `{name}`": _digest(text) for name, text in helpers.items()}

    opened = []
    for path, stamp in files.items():
        key = f"the {owner}'s file `{path.name}`"
        digest = file_digest(path)
        if key in contents:  # files in two folders have one name
            contents[key] = _digest(f"{contents[key]} {digest}".encode())
        else:
            contents[key] = digest
        if stamp != stamp_of(path):
            digest = "rewritten since"
        opened.append((key, path, digest))

    versions = {}
    for name in sorted(libraries):
        version, digest = _library(sys.modules[name])
        versions[name] = version
        if name not in FOUNDATIONS:
            contents[f"the {owner}'s library `{name}`"] = f"{version} {digest}"

    variables = {}
    for name in _named_variables(sources):
        variables[f"the {owner}'s variable `{name}`"] = _digest(os.fsencode(os.environ[name]))
    return Inputs(contents, variables, versions, tuple(opened))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def file_digest(path: Path) -> str:
    return _stamped_digest(path, stamp_of(path))


@cache
def _stamped_digest(path: Path, stamp: Stamp) -> str:
    """A file is read again only when its stamp has changed."""
    try:
        with watching(None), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError:
        return "unreadable"


@cache
def _library(module: ModuleType) -> tuple[str, str]:
    """Its version, and a digest of its code, since an install from git may keep the number."""
    digest = hashlib.sha256()
    own_file = getattr(module, "__file__", None)  # a namespace has no code of its own
    if own_file and module.__name__ not in FOUNDATIONS:
        paths = []
        for folder in sorted(getattr(module, "__path__", [])):
            paths += sorted(Path(folder).rglob("*.py"))
        for path in paths or [Path(own_file)]:
            digest.update(read_source(path))

    version = getattr(module, "__version__", None)
    if version is None:
        packages = importlib.metadata.packages_distributions().get(module.__name__, [])
        versions = [importlib.metadata.version(package) for package in sorted(set(packages))]
        version = "+".join(versions) or "unknown"
    one_word = "".join(str(version).split()).replace(",", ".")
    return one_word, digest.hexdigest()[:12]


def _strings(tree: ast.AST) -> list[str]:
    """The string constants in some source."""
    strings = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.append(node.value)
    return strings


def _named_variables(sources: Iterable[bytes]) -> list[str]:
    """The environment variables that are set, and are named in a file that reads any."""
    words: set[str] = set()
    for text in sources:
        if b"env" not in text:
            continue
        tree = ast.parse(text)
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        names |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        if names & {"environ", "getenv"}:
            words.update(_strings(tree))
    return sorted(words & os.environ.keys())


def named_files(sources: Iterable[bytes], arguments: Iterable[Any], folder: Path) -> list[Path]:
    """Where the files of native formats may be that the source or the recipe names."""
    values = list(arguments)
    for text in sources:
        values += _strings(ast.parse(text))
    paths = []
    for value in values:
        if isinstance(value, str) and value.endswith(_NATIVE_FORMATS):
            paths += [Path(os.getcwd(), value), Path(folder, value)]
    return paths
