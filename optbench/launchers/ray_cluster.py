"""Connecting to a Ray cluster, or starting one on this machine that talks to no other."""

import contextlib
import functools
import logging
import os
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, OptbenchError, logger

Variables = Mapping[str, str | None]  # None for one that is not set
Machine = dict[str, float]  # its resources

_CREDENTIALS = (".aws", ".config/gcloud", ".config/fsspec")
# Unless it is 0, Ray finds this machine's address by routing toward a public one.
_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextlib.contextmanager
def environment(variables: Variables) -> Iterator[dict[str, str | None]]:
    """Set these variables meanwhile, and yield the values that they had."""
    before = {name: os.environ.get(name) for name in variables}
    _set_variables(variables)
    try:
        yield before
    finally:
        _set_variables(before)


def _set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def private_settings(home: Path) -> dict[str, str]:
    """The environment in which Ray, imported afterwards, stays on loopback."""
    # Without this file Ray probes the clouds' metadata addresses, statistics on or off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for name in _CREDENTIALS:  # a bucket's client looks for them in the home folder
        real = os.path.expanduser(f"~/{name}")
        if os.path.isdir(real):
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).symlink_to(real)
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    hugging_face = os.environ.get("HF_HOME") or f"{caches}/huggingface"
    data_folders = {}
    for name in ("OPTBENCH_DATA", "TFDS_DATA_DIR"):
        if name in os.environ:
            data_folders[name] = os.path.expanduser(os.environ[name])
    return {
        "HOME": str(home),
        # What the workers would otherwise look for in the real home folder.
        "OPTBENCH_CACHE": str(cache_folder("").absolute()),
        "HF_HOME": os.path.expanduser(hugging_face),
        **data_folders,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        _CLUSTER_SWITCH: "0",
    }


def machines_up() -> list[Machine]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def machines_planned() -> list[Machine]:
    """The kinds of machine that the autoscaler may add, or none if Ray will not say."""
    import ray

    try:
        # Ray has no public way to ask. Without it, `--ray-resource` says what to wait for.
        config: Any = ray._private.state.state.get_cluster_config()
        return [dict(group.resources) for group in config.node_group_configs if group.max_count]
    except Exception:
        logger.debug("Ray did not name the autoscaler's machines", exc_info=True)
        return []


@contextlib.contextmanager
def connect(address: str | None, users_own: Variables) -> Iterator[None]:
    """Be connected meanwhile. With no address, start a cluster on this machine.

    `users_own` are the variables that were changed for the driver alone, as they were before.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    with contextlib.ExitStack() as held:
        may_start = bool(address) or _can_stay_on_loopback()
        if not address:
            home = Path(held.enter_context(tempfile.TemporaryDirectory()))
            held.enter_context(environment(private_settings(home)))
        try:
            import ray
        except ImportError:
            hint = "install optbench's `ray` extra: pip install '.[ray]'"
            raise InputError("--executor ray needs Ray", hint) from None
        if not ray.is_initialized():
            if not may_start:
                hint = "call `ray.init` yourself first, or do not import Ray before `run`"
                raise InputError("Ray was imported too early to be kept on loopback", hint)
            with environment(users_own):  # the workers of a new cluster inherit them
                _initialise(address)
            held.callback(ray.shutdown)
        yield


@functools.cache
def _can_stay_on_loopback() -> bool:
    """Ray reads its switch only when it is imported, so the first answer holds for good."""
    return "ray" not in sys.modules or os.environ.get(_CLUSTER_SWITCH) == "0"


def _initialise(address: str | None) -> None:
    import ray

    settings: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if not address:
        settings |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address or "local", **settings)
    except (ConnectionError, ValueError, RuntimeError) as error:
        hint = "check the address, and that Ray and Python match the cluster's versions"
        raise OptbenchError(f"cannot reach Ray: {error}", hint) from None
    finally:
        # Ray puts a handler in place that exits at once.
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
