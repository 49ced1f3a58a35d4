"""Writes that either happen whole or not at all, and reads that notice damage."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from optbench.common.errors import StorageError, logger
from optbench.store.bucket_path import BucketPath, Location

_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.tmp")


class DamagedFileError(Exception):
    """A stored file is not what was written."""


def write_failure(path: Location, error: OSError) -> StorageError:
    """The one message for a full disk, a read-only folder and the like."""
    return StorageError(
        f"cannot write: {error.strerror or error}",
        hint="free some space or choose a writable folder, then repeat the command; "
        "what was stored so far is intact",
        where=str(path),
    )


@contextlib.contextmanager
def replacing(path: Location) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete and on disk."""
    if isinstance(path, BucketPath):  # it has no rename, and needs none
        buffer = io.BytesIO()
        yield buffer
        path.write_bytes(buffer.getvalue())
        return
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def is_temporary(name: str) -> bool:
    """Whether `replacing` gave a file this name."""
    return bool(_TEMPORARY.fullmatch(name))


def reading(path: Location) -> IO[bytes]:
    """A stored file, all of one version even if it is replaced meanwhile."""
    if isinstance(path, BucketPath):
        return io.BytesIO(path.read_bytes())
    return path.open("rb")


def is_file(path: Location) -> bool:
    """Unlike `Path.is_file`, it does not raise for a folder that may not be entered."""
    if isinstance(path, BucketPath):
        return path.is_file()
    return os.path.isfile(path)


def plain_bytes(path: Location) -> bytes | None:
    """A file's content, or None for a link, a folder, a missing file or an unreadable one."""
    if not isinstance(path, BucketPath) and (os.path.islink(path) or not os.path.isfile(path)):
        return None
    try:
        return path.read_bytes()
    except OSError:
        return None


def is_taken(path: Location) -> bool:
    """Whether anything has this name, even a link that leads nowhere."""
    if isinstance(path, BucketPath):
        return path.is_file()
    return os.path.lexists(path)


def write_bytes(path: Location, data: bytes) -> None:
    """Commit `data`. An identical file is left alone."""
    with contextlib.suppress(OSError):
        may_be_same = isinstance(path, BucketPath) or path.stat().st_size == len(data)
        if may_be_same and path.read_bytes() == data:
            return
    with replacing(path) as file:
        file.write(data)


def copy(source: Location, path: Location) -> None:
    """Commit a copy of a file, if there is one."""
    if is_file(source):
        with replacing(path) as file, reading(source) as original:
            shutil.copyfileobj(original, file)


def keep_edited(path: Location, data: bytes) -> None:
    """Save a file that is about to be rebuilt, since damage cannot be told from a user's edit."""
    name = PurePosixPath(path.name)
    kept = path.parent / f"{name.stem}.kept-{hashlib.sha256(data).hexdigest()[:8]}{name.suffix}"
    if not is_taken(kept):
        write_bytes(kept, data)
    elif plain_bytes(kept) != data:
        keep_edited(kept, data)
        return
    logger.info("Keeping a copy of %s as %s", path, kept.name)


def remove(path: Location) -> None:
    """Delete a file if it is there."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(path, error) from error


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_sealed(path: Location, content: dict[str, Any], indent: int | None = None) -> None:
    """Write JSON with a checksum, since a changed digit would still parse."""
    sealed = {**content, "checksum": _checksum(content)}
    data = json.dumps(sealed, indent=indent).encode()
    before = plain_bytes(path)
    if before == data:
        return
    if before and unsealed(before) is None:
        keep_edited(path, before)
    with replacing(path) as file:
        file.write(data)


def unsealed(data: bytes) -> dict[str, Any] | None:
    """The content, if these bytes are still what `write_sealed` wrote."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not isinstance(content, dict) or content.pop("checksum", None) != _checksum(content):
        return None
    return content


def read_sealed(path: Location) -> dict[str, Any] | None:
    """What `write_sealed` wrote, or None if there is no such file."""
    try:
        content = unsealed(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise DamagedFileError(path) from error
    if content is None:
        raise DamagedFileError(path)
    return content
