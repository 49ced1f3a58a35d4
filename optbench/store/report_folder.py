"""A report's files, and the manifests that say which of a folder's files they are.

A file is optbench's only while it has the digest that a manifest gives for it. No other is ever
replaced or removed.
"""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from optbench.common.phrases import some
from optbench.store.atomic import is_taken, plain_bytes, remove, write_bytes
from optbench.store.location import Location
from optbench.store.ownership import ForeignFileError

# `compare` and `score` may write into one folder, and each replaces only its own files.
_REPORT, _SCORES = ".manifest.json", ".scores.manifest.json"
# Of a figure's numbers. A plain `curves.csv` may well be the name of a user's own log.
FIGURE_DATA = ".data.csv"


class _Manifest(NamedTuple):
    fingerprint: str
    files: dict[str, str]  # their digests, by name


def update_report(
    folder: Location, fingerprint: str, draw: Callable[[], Mapping[str, bytes]]
) -> None:
    """Write what `draw` returns, unless the files of this fingerprint are there already."""
    before = _read(folder / _REPORT)
    if before and before.fingerprint == fingerprint:
        intact = _own_files(folder, _REPORT)
        if len(intact) == len(before.files):
            return
    _replace(folder, _REPORT, fingerprint, draw())


def update_scores(folder: Location, files: Mapping[str, bytes]) -> None:
    _replace(folder, _SCORES, "", files)


def discard_report(folder: Location) -> None:
    """Remove what describes results that are about to change. The user's own files stay."""
    if folder.is_dir():
        with _one_at_a_time(folder):
            for name in (*_own_files(folder, _REPORT), *_own_files(folder, _SCORES)):
                remove(folder / name)
            for manifest in (folder / _REPORT, folder / _SCORES):
                if _read(manifest):
                    remove(manifest)


def _replace(folder: Location, manifest: str, fingerprint: str, files: Mapping[str, bytes]) -> None:
    with _one_at_a_time(folder):
        own = _own_files(folder, manifest)
        foreign = [x for x in files if x not in own and _holds_another(folder / x, files[x])]
        if is_taken(folder / manifest) and not _read(folder / manifest):
            foreign.append(manifest)
        if foreign:
            raise ForeignFileError(
                f"no report was written, since it would replace {some(sorted(foreign))}, which "
                "optbench did not write or which you have edited",
                "move or rename what is in the way, or give `--out` another folder",
                str(folder),
            )
        # A figure left from other results would pass for one of these.
        for name in own:
            remove(folder / name)
        # First, so that whatever an interruption leaves is known to be ours.
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        content = _Manifest(fingerprint, digests)._asdict()
        write_bytes(folder / manifest, json.dumps(content).encode())
        for name, data in files.items():
            write_bytes(folder / name, data)


def _holds_another(path: Location, data: bytes) -> bool:
    return is_taken(path) and plain_bytes(path) != data


def _own_files(folder: Location, manifest: str) -> list[str]:
    listed = _read(folder / manifest)
    if listed is None:
        return []
    return [name for name, digest in listed.files.items() if _digest_of(folder / name) == digest]


def _read(path: Location) -> _Manifest | None:
    try:
        manifest = _Manifest(**json.loads(plain_bytes(path) or b""))
        # The folder may be someone else's, so only plain names inside it are believed.
        files = {name: d for name, d in manifest.files.items() if Path(name).name == name}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    if not files:
        return None
    return manifest._replace(files=files)


def _digest_of(path: Location) -> str | None:
    data = plain_bytes(path)
    if data is None:
        return None
    return hashlib.sha256(data).hexdigest()


@contextlib.contextmanager
def _one_at_a_time(folder: Location) -> Iterator[None]:
    """One command's files under another's manifest would pass for edited ones.

    The folder itself is locked, where its file system allows that, so no file is added to it.
    """
    with contextlib.ExitStack() as held:
        if isinstance(folder, Path):
            with contextlib.suppress(OSError):  # a write will report what matters
                folder.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
