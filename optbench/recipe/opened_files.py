"""Noting the files that a plug-in's code opens, which Python reports to an audit hook."""

import contextlib
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from optbench.recipe.plugin_sources import LIBRARIES, is_foreign, read_source

# What these modules read is for their own bookkeeping, and no input of the plug-in.
_BOOKKEEPING = ("linecache", "jax._src.compilation_cache", read_source.__module__)
_SYSTEM = ("/proc", "/sys", "/etc", "/usr/share")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# The private function in which importlib loads a module, and its argument for the module's name.
# If a Python has neither, what a library reads as it is imported counts as the plug-in's input.
# A run may then be trained again without need, but is never kept when it should not be.
_LOADING_FUNCTION = "_find_and_load"
_LOADING_ARGUMENT = "name"
_WATCHED = threading.local()

Stamp = tuple[int, ...] | None
Files = dict[Path, Stamp]  # each with its stamp when it was last opened


def stamp_of(path: Path) -> Stamp:
    """Numbers that change when a file is written to or replaced. None if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def note(path: Path, files: Files) -> None:
    """Add a file, unless it is the system's or a library's."""
    path = Path(os.path.abspath(path))
    if path.suffix == ".pyc" and path.parent.name == "__pycache__":
        path = Path(importlib.util.source_from_cache(str(path)))
    is_systems = any(path.is_relative_to(folder) for folder in _SYSTEM)
    if not is_systems and not is_foreign(path) and os.path.isfile(path):
        files[path] = stamp_of(path)


@contextlib.contextmanager
def watching(files: Files | None) -> Iterator[None]:
    """Note in `files` each one that this thread opens for reading. None pauses the watch."""
    _add_hook()
    before = getattr(_WATCHED, "files", None)
    _WATCHED.files = files
    try:
        yield
    finally:
        _WATCHED.files = before


@cache
def _add_hook() -> None:
    """Only once, since an audit hook cannot be removed."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open":
        return
    files = getattr(_WATCHED, "files", None)
    if files is None:
        return
    path, _, flags = arguments
    if not flags & _WRITING and not isinstance(path, int) and _is_for_the_plugin():
        note(Path(os.fsdecode(path)), files)


def _is_for_the_plugin() -> bool:
    """Whether the file being opened is wanted by the plug-in, judged by the calls in between."""
    frame = inspect.currentframe()
    # Only a plug-in's code has a method as its `__import__`.
    while frame and not inspect.ismethod(frame.f_builtins.get("__import__")):
        if frame.f_globals.get("__name__") in _BOOKKEEPING or _imports_a_library(frame):
            return False
        frame = frame.f_back
    return True


def _imports_a_library(frame: FrameType) -> bool:
    if frame.f_code.co_name != _LOADING_FUNCTION:
        return False
    name = frame.f_locals.get(_LOADING_ARGUMENT)
    if not isinstance(name, str):
        return False
    top = name.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return top in LIBRARIES or is_foreign(Path(file))
