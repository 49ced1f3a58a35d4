"""Where files are: on this machine or in a bucket. A local path costs no import and no request."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from optbench.common.errors import InputError
from optbench.recipe.urls import is_url, parse_url
from optbench.store.atomic import replacing
from optbench.store.bucket import Bucket
from optbench.store.bucket_path import BucketPath, Location, Status

T = TypeVar("T")
U = TypeVar("U")
_REQUESTS_AT_ONCE = 8
_PIECE_BYTES = 2**25


def named(path: str | Location) -> Location:
    """The place that a path or a URL names. Nothing is asked of a server."""
    if isinstance(path, BucketPath):
        return path
    if str(path).startswith("file://") or not is_url(path):
        return Path(str(path).removeprefix("file://"))
    url = parse_url(str(path))
    return BucketPath(url, Bucket(url.scheme, url.key.partition("/")[0]))


def locate(path: str | Location) -> Location:
    """As `named`, but a bucket that cannot be used raises `InputError`."""
    location = named(path)
    if isinstance(location, BucketPath):
        location.reach()
    return location


def side_by_side(request: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """The answer for each item, from small requests that wait for the server together."""
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "optbench-request")
    try:
        answers = list(pool.map(request, items))
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)  # the others may be waiting out an outage
        raise
    pool.shutdown()
    return answers


def download(source: BucketPath, status: Status, path: Path) -> None:
    """Commit a local copy. A large one comes in pieces, so that an outage costs only one."""
    with replacing(path) as file:
        try:
            if status.size <= _PIECE_BYTES:
                file.write(source.read_bytes())
                return
            for start in range(0, status.size, _PIECE_BYTES):
                file.write(source.read_bytes(start, min(start + _PIECE_BYTES, status.size)))
            if source.status() == status:
                return
        except FileNotFoundError:
            pass
        raise InputError("changed while it was being read", "repeat the command", str(source))


def fetch(location: BucketPath, into: Path, wanted: Callable[[str], bool]) -> Path:
    """Download a file, or the files below a prefix whose paths from it are `wanted`.

    Returns the copy, which is `into / location.name`.
    """
    copy = into / location.name
    status = location.status()
    if status:
        download(location, status, copy)
        return copy
    files = location.files()
    if not files:
        raise InputError("no such file or folder", "check the URL", str(location))
    os.makedirs(copy, exist_ok=True)
    # A bucket may hold both `a` and `a/b`; some tools mark a folder in that way.
    folders = {str(parent) for name in files for parent in Path(name).parents}
    names = [name for name in files if name not in folders and wanted(name)]
    side_by_side(lambda name: download(location / name, files[name], copy / name), names)
    return copy
