"""TPUs that are not there, which the real compiler can compile for all the same."""

import importlib.util
import math
import os
import re
from dataclasses import replace

import jax

from optbench.backends.jax.devices.hardware import has_tpu, stated_memory
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.options import Options
from optbench.common.errors import InputError, describe_crash

# In GiB, less a little for the runtime. The compiler itself refuses a program that is too large.
_CHIP_MEMORY = {"v4": 31.75, "v5e": 15.75, "v5p": 95.0, "v6e": 31.75}
_CHIPS_ON_A_HOST = {"v4": 4, "v5e": 8, "v5p": 4, "v6e": 8}
_OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_LOG_DIR": "disabled",
}


def keep_libtpu_offline(even_on_a_tpu: bool = False) -> None:
    """libtpu asks a cloud's metadata server about the machine, unless it is told all this."""
    if even_on_a_tpu or not has_tpu():
        os.environ.update(_OFFLINE)


def _has_compiler() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def _start_without_accelerators() -> None:
    jax.config.update("jax_platforms", "cpu")
    # A program for absent devices cannot be read back.
    jax.config.update("jax_enable_compilation_cache", False)


def _described_devices(name: str) -> list[jax.Device]:
    """The compiler's stand-ins for a topology's chips. JAX has no other way to get them."""
    try:
        from jax.experimental.topologies import get_topology_desc
    except ImportError:
        message = f"--topology does not work with JAX {jax.__version__}"
        raise InputError(message, "leave it out on a machine that has the TPUs") from None
    try:
        return list(get_topology_desc(name, "tpu").devices)
    except Exception as error:
        message = f"the TPU compiler does not take `{name}`: {describe_crash(error)}"
        raise InputError(message, "name a layout that exists, such as v5e:2x4") from None


def absent_tpus(topology: str, options: Options) -> Devices:
    """Devices that can be compiled for, but run nothing. Call this before JAX has started."""
    name = topology.strip().lower().replace("×", "x")
    found = re.fullmatch(r"(\w+):([1-9]\d{0,2}(?:x[1-9]\d{0,2}){1,2})", name)
    if not found or found[1] not in _CHIP_MEMORY:
        hint = f"give a kind of TPU ({', '.join(_CHIP_MEMORY)}) and its layout, such as v5e:2x4"
        raise InputError(f"--topology cannot be `{topology}`", hint)
    if not _has_compiler():
        hint = "install optbench's `tpu` extra, which needs no TPU: pip install '.[tpu]'"
        raise InputError("--topology needs the TPU compiler", hint)
    keep_libtpu_offline(even_on_a_tpu=True)
    _start_without_accelerators()
    kind, layout = found.groups()
    chips = math.prod(map(int, layout.split("x")))
    devices = _described_devices(name)
    if chips > _CHIPS_ON_A_HOST[kind]:
        options = replace(options, coordinator="auto")
    elif options.devices and options.devices > len(devices):
        message = f"{options.devices} devices were asked for, and {name} has {len(devices)}"
        raise InputError(message, "lower --devices")
    else:
        devices = devices[: options.devices]
    return Devices(options, devices, stated_memory() or int(_CHIP_MEMORY[kind] * 2**30))
