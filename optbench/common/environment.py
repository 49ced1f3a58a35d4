"""What environment variables decide: where the cache is, what is switched off, how long to wait."""

import contextlib
import os
from pathlib import Path

from optbench.common.errors import InputError


def cache_folder(name: str) -> Path:
    """Where downloads, digests or compiled programs are kept. It may not exist yet."""
    override = os.environ.get("OPTBENCH_CACHE")
    if override:
        return Path(override).expanduser() / name
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "optbench" / name


def seconds(variable: str, default: float) -> float:
    """The length of time that an environment variable gives."""
    value = os.environ.get(variable, "").strip()
    with contextlib.suppress(ValueError):
        number = float(value or default)
        if 0 < number <= 1e6:
            return number
    hint = f"give a number of seconds above 0 and up to a million, such as {default:g}"
    raise InputError(f"{variable} is `{value}`", hint)


def switch(variable: str, default: bool = False) -> bool:
    """Whether an environment variable turns something on."""
    value = os.environ.get(variable, "").strip().lower()
    if value:
        return value not in ("0", "false", "no")
    return default
