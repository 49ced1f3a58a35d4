"""The files below a folder, found without following any link, and sorted into parts."""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from optbench.store.atomic import is_temporary, remove
from optbench.store.location import Location

# Where no lock is held, a temporary file that is younger may still be being written.
_ABANDONED_SECONDS = 3600


class File(NamedTuple):
    name: str  # its path from the folder
    size: int
    modified: float = 0.0
    regular: bool = True  # optbench writes no links

    @property
    def is_temporary(self) -> bool:
        return is_temporary(self.name.rpartition("/")[2])

    @property
    def is_abandoned(self) -> bool:
        return self.is_temporary and time.time() - self.modified > _ABANDONED_SECONDS


@dataclass(frozen=True)
class Inventory:
    path: Location
    parts: dict[str, list[File]]

    def remove(self, parts: Iterable[str], keep_folders: int) -> None:
        """Delete these parts' files, and the folders that this empties below a depth."""
        files = [file for part in parts for file in self.parts.get(part, ())]
        # A record promises its run's weights, so an interruption must not leave it alone.
        for file in sorted(files, key=lambda file: file.name.endswith("/params.npz")):
            remove(self.path / file.name)
        if not isinstance(self.path, Path):
            return
        folders: set[Path] = set()
        for file in files:
            folders.update(Path(file.name).parents)
        for folder in sorted(folders, key=lambda folder: len(folder.parts), reverse=True):
            if len(folder.parts) > keep_folders:
                with contextlib.suppress(OSError):  # it holds something else
                    (self.path / folder).rmdir()


def sort_files(path: Location, files: Iterable[File], part_of: Callable[[File], str]) -> Inventory:
    parts: dict[str, list[File]] = {}
    for file in files:
        part = "other"
        if file.regular:
            part = part_of(file)
        parts.setdefault(part, []).append(file)
    return Inventory(path, parts)


def files_in(folder: Location) -> Iterable[File]:
    if not isinstance(folder, Path):
        return [File(name, status.size) for name, status in folder.files().items()]
    return [file for name in _names(folder) for file in files_at(folder, name)]


def files_at(folder: Path, name: str) -> Iterator[File]:
    """One entry of a folder, or all that is below it."""
    waiting = [name]
    while waiting:
        name = waiting.pop()
        try:
            status = os.lstat(folder / name)
        except OSError:  # a writer has just moved it
            continue
        if stat.S_ISDIR(status.st_mode):
            waiting += (f"{name}/{below}" for below in _names(folder / name))
        else:
            yield File(name, status.st_size, status.st_mtime, stat.S_ISREG(status.st_mode))


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
