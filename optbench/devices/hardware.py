"""What this machine's devices are called, and how many cores it may use."""

import contextlib
import os
import platform
from functools import cache
from pathlib import Path
from typing import Any


def cpu_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def cpu_facts() -> dict[str, str]:
    """The first processor's entries in /proc/cpuinfo, where there is one."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        pairs = [line.partition(":") for line in file.read(16384).partition("\n\n")[0].splitlines()]
        return {key.strip(): value.strip() for key, _, value in pairs}
    return {}


def device_name(device: Any) -> str:
    if device.platform != "cpu":
        return str(device.device_kind)
    return f"{cpu_facts().get('model name') or platform.machine()} CPU, {cpu_cores()} cores"
