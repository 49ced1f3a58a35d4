"""One run over several hosts, through `jax.distributed`. The first host decides and writes."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from optbench.backends.jax.devices.placement import Sharded
from optbench.common.errors import OptbenchError
from optbench.store.records import Record


def _slurm_devices() -> dict[str, Any]:
    """JAX gives a SLURM task the GPU of its own number on the node, which is often wrong."""
    visible = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    if "SLURM_LOCALID" not in os.environ or "JAX_LOCAL_DEVICE_IDS" in os.environ or not visible:
        return {}
    tasks = os.environ.get("SLURM_NTASKS")
    nodes = os.environ.get("SLURM_STEP_NUM_NODES")
    # Under --gpus-per-task a task sees only its own, from 0. One task on a node has them all.
    own = len(visible) == 1 or "SLURM_GPUS_PER_TASK" in os.environ or (tasks and tasks == nodes)
    if own:
        return {"local_device_ids": list(range(len(visible)))}
    return {}


def join(coordinator: str, hosts: int | None, host_id: int | None) -> None:
    """Connect to the other hosts. With `auto`, JAX reads the layout from SLURM or a TPU pod."""
    # The hosts reach a collective by different calls. If their programs record those calls, they
    # differ, and on jax 0.12 each host then waits for the others for ever.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    if coordinator == "auto":
        settings = _slurm_devices()
    else:
        settings = {
            "coordinator_address": coordinator,
            "num_processes": hosts,
            "process_id": host_id,
            "cluster_detection_method": "deactivate",
        }
    # JAX would listen on every interface. Other names may not be this machine's to bind.
    if coordinator.startswith(("127.", "localhost:", "[::1]")):
        settings["coordinator_bind_address"] = coordinator
    try:
        jax.distributed.initialize(**settings)
    except (RuntimeError, ValueError) as error:
        hint = "start the same command on every host, each with its own --host-id"
        raise OptbenchError(f"cannot join the other hosts: {error}", hint) from None


def broadcast(value: Any) -> Any:
    """The first host's JSON value."""
    data = json.dumps(value).encode()
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(data))))
    # Each new length compiles again, so lengths are rounded up to a power of two.
    padded = np.frombuffer(data[:size].ljust(1 << max(size, 1024).bit_length()), np.uint8)
    return json.loads(np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8).tobytes())


def least(memory: int | None) -> int | None:
    """The smallest of the hosts' memories, since all must compile the same step."""
    kilobytes = multihost_utils.process_allgather(np.int32(min((memory or 0) // 1024, 2**31 - 1)))
    return 1024 * int(kilobytes.min()) or None


class AcrossHosts(Sharded):
    """A mesh of every host's devices. All hosts must make the same calls in the same order."""

    name = "hosts"

    def get(self, tree: Any) -> Any:
        def whole(array: jax.Array) -> np.ndarray:
            if array.is_fully_replicated:
                return np.array(array.addressable_data(0))
            return np.array(multihost_utils.process_allgather(array, tiled=True))

        return jax.tree.map(whole, jax.block_until_ready(tree))

    def agree(self, count: int, save: bool, stop: bool) -> tuple[int, bool, bool]:
        votes = multihost_utils.process_allgather(np.array([count, save, stop], np.int32))
        return int(votes[0, 0]), bool(votes[0, 1]), bool(votes[:, 2].any())

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.on_every_host(False)
            raise
        if not self.on_every_host(True):
            raise OptbenchError("it failed on another host", "give every host the same files")

    def share(self, checkpoint: Any) -> Any:
        arrays, record = checkpoint or ({}, None)
        layout = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
        layout, record = broadcast([layout, record and record.dump()])
        if record is None:
            return None
        shared = {}
        for name, (shape, dtype) in layout.items():
            array = arrays.get(name, np.zeros(shape, dtype))
            # As bytes, because the broadcast is a sum, which would widen some types.
            data = multihost_utils.broadcast_one_to_all(np.frombuffer(array.tobytes(), np.uint8))
            shared[name] = np.asarray(data, np.uint8).view(dtype).reshape(shape)
        return shared, Record.model_validate(record)
