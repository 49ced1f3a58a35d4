"""Refusing data that cannot fit, since the system would kill the process without a word."""

from contextlib import suppress
from pathlib import Path

from optbench.common.errors import InputError

# A container's limit, under the two versions of Linux's control groups.
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory() -> int:
    """The most bytes that this process could hold."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_fits(needed_bytes: float, remedy: str, origin: str) -> None:
    total = total_memory()
    if needed_bytes > total:
        raise InputError(
            f"does not fit in memory: it needs about {needed_bytes / 1e9:,.1f} GB, and this "
            f"machine has {total / 1e9:,.1f} GB",
            remedy,
            origin,
        )
