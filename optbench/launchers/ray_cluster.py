"""Connecting to a Ray cluster, or starting one on this machine that talks to no other."""

import contextlib
import logging
import os
import signal
import site
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, OptbenchError

_CREDENTIALS = (".aws", ".config/gcloud", ".config/fsspec")


class Board:
    """An actor through which workers report progress and learn that the study is stopping."""

    def __init__(self) -> None:
        self._news: list[tuple[str, Any]] = []
        self._stopping = False

    def post(self, kind: str, item: Any) -> bool:
        self._news.append((kind, item))
        return self._stopping

    def collect(self, stopping: bool) -> list[tuple[str, Any]]:
        news, self._news, self._stopping = self._news, [], stopping
        return news


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _sigterm_kept() -> Iterator[None]:
    """Ray puts a handler in place that exits at once."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def private_settings(home: Path) -> dict[str, str]:
    """The environment in which Ray, imported afterwards, stays on loopback."""
    # Without this file Ray probes the clouds' metadata addresses, statistics on or off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for name in _CREDENTIALS:  # a bucket's client looks for them in the home folder
        if os.path.isdir(real := os.path.expanduser(f"~/{name}")):
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).symlink_to(real)
    return {
        "HOME": str(home),
        # What the workers would otherwise look for in the real home folder.
        "OPTBENCH_CACHE": str(cache_folder("").absolute()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        # Otherwise Ray finds this machine's address by routing toward a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def machines() -> tuple[list[dict[str, float]], list[dict[str, float]]]:
    """The resources of the machines that are up, and of the kinds that the autoscaler may add."""
    import ray

    planned = []
    # Ray has no public way to ask. Without it, `--ray-resource` says what to wait for.
    with contextlib.suppress(AttributeError):
        config: Any = ray._private.state.state.get_cluster_config()
        planned = [dict(group.resources) for group in config.node_group_configs if group.max_count]
    return [node["Resources"] for node in ray.nodes() if node["Alive"]], planned


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[None]:
    address = address or os.environ.get("RAY_ADDRESS")
    with contextlib.ExitStack() as stack:
        if not address:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.enter_context(_environment(private_settings(home)))
        try:
            import ray
        except ImportError:
            hint = "install optbench's `ray` extra: pip install '.[ray]'"
            raise InputError("--executor ray needs Ray", hint) from None
        if not ray.is_initialized():
            if not address and ray._private.ray_constants.ENABLE_RAY_CLUSTER:
                hint = "call `ray.init` yourself first, or do not import Ray before `run`"
                raise InputError("Ray was imported too early to be kept on loopback", hint)
            local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
            try:
                with _sigterm_kept():
                    ray.init(
                        address or "local",
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                        **({} if address else local),  # type: ignore[arg-type]
                    )
            except (ConnectionError, ValueError, RuntimeError) as error:
                hint = "check the address, and that Ray and Python match the cluster's versions"
                raise OptbenchError(f"cannot reach Ray: {error}", hint) from None
            stack.callback(ray.shutdown)
        # The driver only traces shapes, and must leave the GPUs' memory to the workers.
        stack.enter_context(_environment({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}))
        yield
