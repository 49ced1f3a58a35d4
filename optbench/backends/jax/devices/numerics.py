"""The settings of JAX, Flax and XLA that change a run's numbers. It imports JAX only if it must."""

import os
import re
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

PREFIX = "the setting"
# The values are written out, so that a library's new default counts as a change too.
_USUAL = {
    "jax_threefry_partitionable": True,
    "jax_default_prng_impl": "threefry2x32",
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "flax_fix_rng_separator": False,
}
_XLA_FLAG = re.compile(r"--xla_\w*(?:fast_math|fast_min_max|ftz|excess_precision|tf32)\S*")


def unusual_settings() -> dict[str, Any]:
    """Those that have another value than usual, by the name that JAX or Flax gives them."""
    if "jax" not in sys.modules and not any(name.upper() in os.environ for name in _USUAL):
        return {}
    # A new thread sees what the training threads do, which is no `with` block of the caller's.
    with ThreadPoolExecutor(1) as pool:
        values = pool.map(lambda name: getattr(_config(name), name, _USUAL[name]), _USUAL)
        return {name: x for name, x in zip(_USUAL, values, strict=True) if x != _USUAL[name]}


def _config(name: str) -> Any:
    import flax
    import jax

    if name.startswith("flax"):
        return flax.config
    return jax.config


def apply(unusual: Mapping[str, Any]) -> None:
    """Take on the settings of another process."""
    for name in {*unusual_settings(), *unusual}:
        _config(name).update(name, unusual.get(name, _USUAL[name]))


def described() -> dict[str, str]:
    """All that is unusual, as a run's record holds it."""
    found = {name.upper(): str(value) for name, value in unusual_settings().items()}
    found["XLA_FLAGS"] = " ".join(sorted(_XLA_FLAG.findall(os.environ.get("XLA_FLAGS", ""))))
    found["NVIDIA_TF32_OVERRIDE"] = os.environ.get("NVIDIA_TF32_OVERRIDE", "")
    return {f"{PREFIX} `{name}`": value for name, value in found.items() if value}
