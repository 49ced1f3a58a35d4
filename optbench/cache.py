"""Where downloads, digests and compiled programs are kept between commands."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """The path of one part of the cache. It may not exist yet."""
    if override := os.environ.get("OPTBENCH_CACHE"):
        return Path(override).expanduser() / name
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "optbench" / name
