"""Data in a bucket is copied into the cache, because batches jump about all of it."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, StorageError, logger
from optbench.common.phrases import count, size
from optbench.data.dataset import fingerprint
from optbench.store.bucket_path import BucketPath, Status
from optbench.store.location import download, side_by_side


def local_copies(pattern: BucketPath) -> list[Path]:
    """The objects that a URL or a pattern names, sorted as local files are."""
    objects = _matches(pattern)
    # An object that has been replaced has another version, so no old copy can pass for it.
    copies = {}
    missing = []
    for source, status in objects.items():
        version = fingerprint(str(source), *status)[:16]
        copy = cache_folder("buckets").joinpath(version, *source.url)
        copies[source] = copy
        if not os.path.isfile(copy) or os.path.getsize(copy) != status.size:
            missing.append(source)
    if missing:
        total = size(sum(objects[source].size for source in missing))
        logger.info("Downloading %s (%s, %s), once", pattern, count(len(missing), "file"), total)
    try:
        side_by_side(lambda source: download(source, objects[source], copies[source]), missing)
    except StorageError as error:
        if not str(error.where).startswith(str(cache_folder("buckets"))):
            raise
        hint = "free some space, or set OPTBENCH_CACHE to a folder that has room for the data"
        raise StorageError(error.message, hint, error.where) from None
    return list(copies.values())


def with_urls(text: str) -> str:
    """A message in which each copy is named by its original's URL."""
    return re.sub(rf"{re.escape(str(cache_folder('buckets')))}/\w{{16}}/(\w+)/", r"\1://", text)


def _matches(pattern: BucketPath) -> dict[BucketPath, Status]:
    """The objects that a URL or a pattern names, in order, with their sizes and versions."""
    status = pattern.status()
    if status:
        return {pattern: status}
    if not glob.has_magic(pattern.url.key):
        if pattern.is_dir():
            hint = f"name a file, or a pattern such as {pattern}/*"
            raise InputError("is a folder, not a file", hint, str(pattern))
        raise InputError("no such file", "check the URL", str(pattern))
    root = pattern
    while glob.has_magic(root.url.key):
        root = root.parent
    below = pattern.url.key.removeprefix(f"{root.url.key}/")
    found = {path for path in root.glob(below) if not _is_hidden(path, root, below)}
    ordered = sorted(found, key=lambda path: PurePosixPath(path.url.key).parts)
    statuses = zip(ordered, side_by_side(BucketPath.status, ordered), strict=True)
    files = {path: known for path, known in statuses if known}
    if files:
        return files
    raise InputError("no file matches this pattern", "`**/` looks in every subfolder", str(pattern))


def _is_hidden(path: BucketPath, root: BucketPath, pattern: str) -> bool:
    """As in a folder, `*` does not match what a Mac or an editor has left behind."""
    hidden_patterns = [part for part in pattern.split("/") if part.startswith(".")]
    for part in path.url.key.removeprefix(f"{root.url.key}/").split("/"):
        is_asked_for = any(fnmatchcase(part, hidden) for hidden in hidden_patterns)
        if part.startswith(".") and not is_asked_for:
            return True
    return False
