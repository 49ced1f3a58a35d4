"""Logs in a bucket. The formats' libraries read local files, so the logs are copied first."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from optbench.errors import reworded
from optbench.store.location import Location, fetch

# Checkpoints lie beside the logs, and are far larger.
_MAY_BE_A_LOG = re.compile(
    r"\.(csv|tsv|parquet|pq|jsonl?|ndjson|ya?ml|txt|log|out|db|sqlite3?)$"
    r"|tfevents[^/]*$|[0-9a-f]{32}/(metrics|params|tags)/",
    re.IGNORECASE,
)


@contextlib.contextmanager
def local_copies() -> Iterator[Callable[[Location], Path]]:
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
            return fetch(location, into, lambda name: bool(_MAY_BE_A_LOG.search(name)))

        def original(text: str) -> str:
            for scheme, root in roots.items():
                text = text.replace(f"{root}/", f"{scheme}://")
            return text

        with reworded(original):
            yield local
