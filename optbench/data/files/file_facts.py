"""What a pass over some files found, remembered until one of them is written to or replaced."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from optbench.data.dataset import fingerprint
from optbench.data.files.array_cache import cached_arrays
from optbench.data.files.opening import open_input
from optbench.store.arrays import Arrays


def file_facts(paths: Sequence[Path], question: str, scan: Callable[[], Arrays]) -> Arrays:
    """What `scan` returns. `question` must cover all that it depends on besides the files."""
    stamps: list[str | int] = []
    for path in paths:
        with open_input(path) as file:
            status = os.fstat(file.fileno())
        # Copying can restore the time of modification, but nothing restores that of the change.
        times = status.st_mtime_ns, status.st_ctime_ns
        stamps += [str(path.resolve()), status.st_ino, status.st_size, *times]
        _wait_for_the_next_tick(status)
    return cached_arrays("digests", fingerprint(question, *stamps), scan)


def _wait_for_the_next_tick(status: os.stat_result) -> None:
    """A second write within one tick of the file system's clock would leave the same times."""
    has_whole_seconds = status.st_ctime_ns % 10**9 == 0
    tick = 2 if has_whole_seconds else 0.02
    age = time.time() - status.st_ctime
    if 0 <= age < tick:
        time.sleep(tick - age)
