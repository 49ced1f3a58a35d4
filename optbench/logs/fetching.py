"""Logs in a bucket. The formats' libraries read local files, so the logs are copied first."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from optbench.common.errors import reworded
from optbench.logs.settings_files import settings_files
from optbench.store.atomic import write_bytes
from optbench.store.location import BucketPath, Location, fetch

# Checkpoints lie beside the logs, and are far larger.
_MAY_BE_A_LOG = re.compile(
    r"\.(csv|tsv|parquet|pq|jsonl?|ndjson|ya?ml|txt|log|out|dat|db|sqlite3?)$"
    r"|tfevents[^/]*$|[0-9a-f]{32}/(metrics|params|tags)/",
    re.IGNORECASE,
)
# These are only ever named as unreadable, for which an empty file of the same name will do.
_NAMED_ONLY = (".wandb", ".gz", ".bz2", ".xz", ".zst", ".zip")


@contextlib.contextmanager
def fetching() -> Iterator[Callable[[Location], Path]]:
    """Gives a local path for a file or folder. Messages name the original, and not the copy."""
    with contextlib.ExitStack() as stack:
        roots: dict[str, str] = {}

        def local(location: Location) -> Path:
            if isinstance(location, Path):
                return location
            scheme, key = location.url
            if scheme not in roots:
                roots[scheme] = stack.enter_context(tempfile.TemporaryDirectory(prefix="optbench-"))
            # Under its whole key, since the folders above a log may name its run.
            into = Path(roots[scheme], key).parent
            return _copy(location, into)

        def original(text: str) -> str:
            for scheme, root in roots.items():
                text = text.replace(f"{root}/", f"{scheme}://")
            return text

        with reworded(original):
            yield local


def _copy(location: BucketPath, into: Path) -> Path:
    names = []

    def wanted(name: str) -> bool:
        names.append(name)
        return bool(_MAY_BE_A_LOG.search(f"{location}/{name}"))

    copy = fetch(location, into, wanted)
    for name in names:
        if name.endswith(_NAMED_ONLY):
            write_bytes(copy / name, b"")
    if copy.is_file():  # its settings lie beside it
        for name in settings_files(location.parent):
            settings = location.parent / name
            if settings.is_file():
                fetch(settings, (into / name).parent, wanted)
    return copy
