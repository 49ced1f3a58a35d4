"""A report's files, and the manifest that says which of a folder's files they are."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path

from optbench.store.atomic import remove, write_bytes
from optbench.store.location import Location

_MANIFEST = ".manifest.json"
# Of a figure's numbers. A plain `curves.csv` may well be the name of a user's own log.
FIGURE_DATA = ".data.csv"
# `optbench score` writes these beside the report.
_SCORES = (
    *(f"profile{x}" for x in (".png", ".pdf", FIGURE_DATA)),
    *(f"scores.{x}" for x in ("json", "csv", "md", "tex")),
)


def update_report(
    folder: Location, fingerprint: str, draw: Callable[[], Mapping[str, bytes]]
) -> None:
    """Write what `draw` returns, unless the files of this fingerprint are there already."""
    before, digests = _manifest(folder)
    intact = _intact(folder, digests)
    if before != fingerprint or len(intact) < len(digests):
        files = draw()
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        # A figure left from other results would pass for one of these.
        for name in intact:
            remove(folder / name)
        # First, so that whatever an interruption leaves is known to be ours.
        manifest = {"fingerprint": fingerprint, "files": digests}
        write_bytes(folder / _MANIFEST, json.dumps(manifest).encode())
        for name, data in files.items():
            write_bytes(folder / name, data)


def discard_report(folder: Location) -> None:
    """Remove what describes results that are about to change. The user's own files stay."""
    if folder.is_dir():
        for name in (*_intact(folder, _manifest(folder)[1]), *_SCORES, _MANIFEST):
            remove(folder / name)


def _intact(folder: Location, digests: Mapping[str, str]) -> list[str]:
    return [name for name, digest in digests.items() if _digest_of(folder / name) == digest]


def _manifest(folder: Location) -> tuple[str | None, dict[str, str]]:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        # The folder may be someone else's, so only plain names inside it are believed.
        files = {name: d for name, d in manifest["files"].items() if Path(name).name == name}
        return manifest["fingerprint"] if files else None, files
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None, {}


def _digest_of(path: Location) -> str | None:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except (OSError, ValueError):
        return None
