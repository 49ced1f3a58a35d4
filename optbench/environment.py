"""What environment variables decide: where the cache is, and what is switched off."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Where downloads, digests or compiled programs are kept. It may not exist yet."""
    if override := os.environ.get("OPTBENCH_CACHE"):
        return Path(override).expanduser() / name
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "optbench" / name


def switch(variable: str, default: bool = False) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    return value not in ("0", "false", "no") if value else default
