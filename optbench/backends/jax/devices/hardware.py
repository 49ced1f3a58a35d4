"""What this machine's devices are called, and how many cores and bytes they have."""

import contextlib
import math
import os
import platform
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from optbench.common.errors import InputError


def cpu_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def cpu_facts() -> dict[str, str]:
    """The first processor's entries in /proc/cpuinfo, where there is one."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first_processor, _, _ = file.read(16384).partition("\n\n")
        facts = {}
        for line in first_processor.splitlines():
            key, _, value = line.partition(":")
            facts[key.strip()] = value.strip()
        return facts
    return {}


def device_name(device: Any) -> str:
    if device.platform != "cpu":
        return str(device.device_kind)
    return f"{cpu_facts().get('model name') or platform.machine()} CPU, {cpu_cores()} cores"


def stated_memory() -> int | None:
    """The bytes that `OPTBENCH_DEVICE_MEMORY` allows on each device."""
    stated = os.environ.get("OPTBENCH_DEVICE_MEMORY", "").strip()
    if not stated:
        return None
    with contextlib.suppress(ValueError):
        size = float(stated.lower().removesuffix("gb")) * 1e9
        if 1 <= size < math.inf:
            return int(size)
    message = f"OPTBENCH_DEVICE_MEMORY cannot be `{stated}`"
    raise InputError(message, "give the gigabytes of one device, such as 16")


def device_memory(devices: Sequence[Any]) -> int | None:
    """The bytes that JAX may use on the smallest of these. A CPU has no memory of its own."""
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in devices]
    return stated_memory() or min(filter(None, limits), default=None)


def gpu_file() -> Path | None:
    return next(Path("/dev").glob("nvidia[0-9]*"), None)


def has_tpu() -> bool:
    """Whether an accelerator's device file is there, on a machine with Google's hardware."""
    files = [*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("[0-9]*")]
    vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
    return bool(files) and any(vendor.read_text().strip() == "0x1ae0" for vendor in vendors)
