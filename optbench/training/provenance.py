"""The hardware, libraries and commit that a run was made with."""

import contextlib
import os
import platform
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import flax
import jax
import optax

import optbench
from optbench.training.placement import Placement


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


@cache
def _commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5)
        return done.stdout.strip() or None
    return None


def provenance(placement: Placement, earlier: dict[str, Any]) -> dict[str, Any]:
    """`earlier` is a resumed run's record, whose hardware and libraries had a part in it too."""

    def with_earlier(key: str, names: list[str], separator: str) -> str:
        before = earlier[key].split(separator) if earlier else []
        return separator.join(dict.fromkeys([*before, *names]))

    libraries = [f"{x.__name__} {x.__version__}" for x in (optbench, jax, optax, flax)]
    return {
        "device": with_earlier("device", [device_name(placement.devices[0])], " then "),
        "devices": len(placement.devices),
        "placement": placement.name,
        "versions": with_earlier("versions", libraries, ", "),
        "commit": _commit(Path.cwd()),
    }
