"""From a recipe's path, URL, glob or list of those to the files that they name."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from optbench.common.errors import InputError
from optbench.common.phrases import count
from optbench.data.files.bucket_files import local_copies
from optbench.store.location import BucketPath, locate

Paths = Path | list[Path]


def find_files(paths: Paths, key: str) -> list[Path]:
    """The files in the order of the list, and those of one pattern sorted."""
    if isinstance(paths, list):
        listed = paths
    else:
        listed = [paths]
    if not listed:
        raise InputError(f"`{key}` is an empty list", "name at least one file")
    files: dict[str, Path] = {}  # by real path
    for path in listed:
        for file in _matches(Path(path)):
            # Part of a text that is read twice could be both trained on and held out.
            real = os.path.realpath(file)
            if real in files:
                message = f"is named twice by `{key}`"
                if files[real] != file:
                    message += f", also as {files[real]}"
                raise InputError(message, "name each file once", str(file))
            files[real] = file
    return list(files.values())


def name_of(files: Sequence[Path]) -> str:
    """What messages call some files that are read as one."""
    if len(files) == 1:
        return str(files[0])
    return f"{files[0]} and {count(len(files) - 1, 'more file')}"


def _matches(path: Path) -> list[Path]:
    """The local files that one path, URL or pattern names."""
    location = locate(path)
    if isinstance(location, BucketPath):
        return local_copies(location)
    if os.path.isdir(path):
        hint = f"name a file, or a pattern such as {path.name}/*"
        raise InputError("is a folder, not a file", hint, str(path))
    if os.path.lexists(path):
        return [path]
    # The recipe's own folder may have `[` or `*` in its name.
    root = next((parent for parent in path.parents if os.path.isdir(parent)), Path())
    pattern = str(path.relative_to(root))
    if glob.escape(pattern) == pattern:
        return [path]
    found = {root / name for name in glob.iglob(pattern, root_dir=root, recursive=True)}
    files = [file for file in found if not os.path.isdir(file)]
    # By parts, since paths compare without case on Windows.
    files.sort(key=lambda file: file.parts)
    if not files:
        hint = "a pattern is relative to the recipe's folder, and `**/` looks in every subfolder"
        raise InputError("no file matches this pattern", hint, str(path))
    return files
