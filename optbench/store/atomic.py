"""Writes that either happen whole or not at all, and reads that notice damage."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from optbench.errors import StorageError

TEMPORARY_SUFFIX = ".tmp"


class DamagedFileError(Exception):
    """A stored file is not what was written."""


def write_failure(path: Path, error: OSError) -> StorageError:
    """The one message for a full disk, a read-only folder and the like."""
    return StorageError(
        f"cannot write: {error.strerror or error}",
        hint="free some space or choose a writable folder, then repeat the command; "
        "what was stored so far is intact",
        where=str(path),
    )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete and on disk."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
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


def write_bytes(path: Path, data: bytes) -> None:
    """Commit `data` by rename. An identical file is left alone."""
    with contextlib.suppress(OSError):
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
    with replacing(path) as file:
        file.write(data)


def copy(source: Path, path: Path) -> None:
    """Commit a copy of a file, if there is one."""
    if os.path.isfile(source):
        with replacing(path) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)


def remove(path: Path) -> None:
    """Delete a file if it is there."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(path, error) from error


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_sealed(path: Path, content: dict[str, Any], indent: int | None = None) -> None:
    """Write JSON with a checksum, since a changed digit would still parse."""
    sealed = {**content, "checksum": _checksum(content)}
    write_bytes(path, json.dumps(sealed, indent=indent).encode())


def read_sealed(path: Path) -> dict[str, Any] | None:
    """What `write_sealed` wrote, or None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedFileError(path) from error
    if not isinstance(content, dict) or content.pop("checksum", None) != _checksum(content):
        raise DamagedFileError(path)
    return content
