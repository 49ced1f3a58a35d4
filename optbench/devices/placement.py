"""Where a run's arrays live. A placement wraps the step and never changes it."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from optbench.devices.cpu_lowering import cpu_rewrites
from optbench.devices.hardware import device_name

# Optimising an initialiser's code takes seconds to save milliseconds.
_CPU_QUICK_COMPILE = {"xla_backend_optimization_level": 0}


class Compiled:
    """A function compiled at its first call, once, however many threads make that call."""

    def __init__(self, build: Callable[..., Any]) -> None:
        self._build = build
        self._lock = threading.Lock()
        self._executable: Any = None

    def prepare(self, *args: Any) -> Any:
        with self._lock:
            if self._executable is None:
                with cpu_rewrites():
                    self._executable = self._build(*args)
        return self._executable

    def __call__(self, *args: Any) -> Any:
        return self.prepare(*args)(*args)

    @functools.cached_property
    def peak_bytes(self) -> int | None:
        """The compiler's account of the memory that one call holds on one device."""
        usage = self._executable.memory_analysis()
        if usage is None:
            return None
        held = usage.argument_size_in_bytes + usage.output_size_in_bytes + usage.temp_size_in_bytes
        return int(held - usage.alias_size_in_bytes)


class Placement:
    """A run on one device. Batches are `[steps, examples, ...]`."""

    name = "single"
    axis: str | None = None

    def __init__(self, devices: Sequence[Any]) -> None:
        self.devices = tuple(devices)
        self.replicas = 1  # the number of parts into which a batch is split

    @property
    def key(self) -> tuple[Any, ...]:
        return (self.name, self.replicas, *(device.id for device in self.devices))

    @property
    def hardware(self) -> str:
        name, count = device_name(self.devices[0]), len(self.devices)
        return name if count == 1 else f"{count} devices ({name})"

    def put(self, tree: Any) -> Any:
        return jax.device_put(tree, self.devices[0])

    def put_batches(self, batches: Any) -> Any:
        return self.put(batches)

    def get(self, tree: Any) -> Any:
        # A copy: on a CPU a view would keep the buffer from being donated.
        return jax.tree.map(np.array, tree)

    def compile(
        self, function: Callable[..., Any], donate: tuple[int, ...] = (), rarely_run: bool = False
    ) -> Compiled:
        options = _CPU_QUICK_COMPILE if rarely_run and self.devices[0].platform == "cpu" else None
        return Compiled(
            lambda *args: self._jit(function, donate, args).lower(*args).compile(options)
        )

    def _jit(self, function: Callable[..., Any], donate: tuple[int, ...], args: Any) -> Any:
        sharding = self.put(np.int32(0)).sharding
        return jax.jit(function, donate_argnums=donate, out_shardings=sharding)

    def agree(self, count: int, save: bool, stop: bool) -> tuple[int, bool, bool]:
        """Decisions that depend on a clock or a signal, made the same on every host."""
        return count, save, stop

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Around work that may fail on one host, while the others would wait for it for ever."""
        return contextlib.nullcontext()

    def share(self, checkpoint: Any) -> Any:
        """The first host's checkpoint, on every host."""
        return checkpoint


class DataParallel(Placement):
    """`jax.pmap`: each device holds a copy of the state and takes a share of the batch."""

    name = "data"
    axis = "batch"

    def __init__(self, devices: Sequence[Any]) -> None:
        super().__init__(devices)
        self.replicas = len(devices)
        self._stacked = NamedSharding(Mesh(np.array(devices), self.axis), PartitionSpec(self.axis))

    def put(self, tree: Any) -> Any:
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (self.replicas, *np.shape(x))), tree)
        return jax.device_put(copies, self._stacked)

    def put_batches(self, batches: Any) -> Any:
        def split(x: np.ndarray) -> np.ndarray:
            return x.reshape(len(x), self.replicas, -1, *x.shape[2:]).swapaxes(0, 1)

        return jax.device_put(jax.tree.map(split, batches), self._stacked)

    def get(self, tree: Any) -> Any:
        # Every device, not just the one that is read: calls queued unawaited can deadlock a CPU.
        jax.block_until_ready(tree)
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)

    def _jit(self, function: Callable[..., Any], donate: tuple[int, ...], args: Any) -> Any:
        return jax.pmap(function, self.axis, devices=self.devices, donate_argnums=donate)


class Sharded(Placement):
    """`jit` on a replicas × shards mesh: the batch is split one way and each tensor the other.

    The step sees whole arrays, so its norms and batch statistics are global.
    """

    name = "mesh"

    def __init__(self, devices: Sequence[Any], shards: int) -> None:
        super().__init__(devices)
        self.replicas, self._shards = len(devices) // shards, shards
        # `Mesh` gives automatic axes; `jax.make_mesh` gives explicit ones, which refuse `Embed`.
        self._mesh = Mesh(np.array(devices).reshape(-1, shards), ("replicas", "shards"))

    def _sharding(self, leaf: Any) -> NamedSharding:
        """Split a matrix's longest divisible axis. Vectors are small, and are copied."""
        shape = np.shape(leaf)
        axes = [axis for axis, size in enumerate(shape) if size % self._shards == 0]
        if len(shape) < 2 or not axes or self._shards == 1 or not math.prod(shape):
            return NamedSharding(self._mesh, PartitionSpec())
        longest = max(axes, key=shape.__getitem__)
        return NamedSharding(self._mesh, PartitionSpec(*[None] * longest, "shards"))

    @staticmethod
    def _place(array: Any, sharding: NamedSharding) -> jax.Array:
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def put(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: self._place(x, self._sharding(x)), tree)

    def put_batches(self, batches: Any) -> Any:
        sharding = NamedSharding(self._mesh, PartitionSpec(None, "replicas"))
        return jax.tree.map(functools.partial(self._place, sharding=sharding), batches)

    def get(self, tree: Any) -> Any:
        return super().get(jax.block_until_ready(tree))

    def _jit(self, function: Callable[..., Any], donate: tuple[int, ...], args: Any) -> Any:
        shardings = jax.tree.map(self._sharding, jax.eval_shape(function, *args))
        return jax.jit(function, donate_argnums=donate, out_shardings=shardings)
