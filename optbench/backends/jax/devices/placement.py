"""Where a run's arrays live. A placement wraps the step and never changes it."""

import contextlib
import copy
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from optbench.backends.jax.devices.cpu_lowering import cpu_options, cpu_rewrites
from optbench.backends.jax.devices.hardware import device_name
from optbench.store.device_names import FULL_FLOAT32

# Optimising an initialiser's code takes seconds to save milliseconds.
_CPU_QUICK_COMPILE = {"xla_backend_optimization_level": 0}
_DETERMINISTIC = {"xla_gpu_deterministic_ops": True}


class Traits(NamedTuple):
    """What a placement is asked for, besides its layout."""

    memory: int | None = None  # of each device, where it has a memory of its own
    deterministic: bool = False
    full_float32: bool = False  # whether an accelerator must multiply as precisely as a CPU


class Compiled:
    """A function compiled at its first call, once, however many threads make that call."""

    def __init__(self, build: Callable[..., Any]) -> None:
        self._build = build
        self._lock = threading.Lock()
        self._executable: Any = None

    def prepare(self, *args: Any) -> Any:
        """Compile for these arguments, which may be outlines."""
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


def _compile_quickly(lowered: Any) -> Any:
    """Compile without optimising, or in the usual way if this XLA has no option for that."""
    try:
        return lowered.compile(_CPU_QUICK_COMPILE)
    except jax.errors.JaxRuntimeError as error:
        if not any(option in str(error) for option in _CPU_QUICK_COMPILE):
            raise
    return lowered.compile()


def _outline(leaf: Any, sharding: Any, shape: tuple[int, ...] | None = None) -> Any:
    """The shape and dtype that an array would have on the devices, with its sharding."""
    if shape is None:
        shape = leaf.shape
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def bytes_on_a_device(tree: Any) -> int:
    """One device's share of arrays that have been placed, or outlined."""
    total = 0
    for array in jax.tree.leaves(tree):
        shard_shape = array.sharding.shard_shape(array.shape)
        total += math.prod(shard_shape) * array.dtype.itemsize
    return total


class Placement:
    """A run on one device. Batches are `[steps, examples, ...]`.

    Each `outline` is the shapes and shardings that the matching `put` would give. They are all
    that compiling needs, so a step's memory is known before any is taken.
    """

    name = "single"
    axis: str | None = None
    width = 1  # the number of runs

    def __init__(self, devices: Sequence[Any], traits: Traits | None = None) -> None:
        self.devices = tuple(devices)
        self.traits = traits or Traits()
        self.replicas = 1  # the number of parts into which a batch is split

    @property
    def key(self) -> tuple[Any, ...]:
        ids = tuple(device.id for device in self.devices)
        return self.name, self.replicas, self.width, self.platform, ids, self.traits

    @property
    def platform(self) -> str:
        return str(self.devices[0].platform)

    @property
    def hardware(self) -> str:
        name = device_name(self.devices[0])
        count = len(self.devices)
        if count == 1:
            return name
        return f"{count} devices ({name})"

    @property
    def device_name(self) -> str:
        """As a run's record has it."""
        name = device_name(self.devices[0])
        if self.traits.full_float32:
            return name + FULL_FLOAT32
        return name

    def in_full_float32(self) -> Self:
        """The same placement, for programs whose products are not rounded. A CPU's never are."""
        if self.platform == "cpu":
            return self
        precise = copy.copy(self)
        precise.traits = self.traits._replace(full_float32=True)
        return precise

    def join(self, trees: Sequence[Any]) -> Any:
        """What is to be put on the devices, from a tree on the host for each run."""
        (tree,) = trees
        return tree

    def split(self, tree: Any) -> list[Any]:
        """The inverse of `join`."""
        return [tree]

    def put(self, tree: Any) -> Any:
        return jax.device_put(tree, self.devices[0])

    def outline(self, tree: Any) -> Any:
        sharding = make_single_device_sharding(self.devices[0])
        return jax.tree.map(lambda leaf: _outline(leaf, sharding), tree)

    def put_batches(self, batches: Any) -> Any:
        return self.put(batches)

    def outline_batches(self, batches: Any) -> Any:
        return self.outline(batches)

    def put_whole(self, tree: Any) -> Any:
        """All of it on every device."""
        return self.put(tree)

    def outline_whole(self, tree: Any) -> Any:
        return self.outline(tree)

    def get(self, tree: Any) -> Any:
        if self.platform != "cpu":
            return jax.device_get(tree)  # which starts all the transfers before it waits for one
        # A copy, since a view would keep the buffer from being donated.
        return jax.tree.map(np.array, tree)

    def first(self, array: jax.Array) -> jax.Array:
        """The first device's copy, which stays on that device."""
        return array

    def spread(self, array: jax.Array) -> jax.Array:
        """The inverse of `first`."""
        return array

    def compile(
        self,
        function: Callable[..., Any],
        donate: tuple[int, ...] = (),
        common: tuple[int, ...] = (),
        rarely_run: bool = False,
    ) -> Compiled:
        """The function for these devices, which is compiled at its first call.

        `common` are the arguments that are the same for all the runs of a stack.
        """

        def build(*args: Any) -> Any:
            with self._precision():
                jitted = self._jit(self._over_runs(function, common), donate, args)
                lowered = jitted.lower(*args)
            if self.platform == "cpu" and rarely_run:
                return _compile_quickly(lowered)
            if self.platform == "cpu":
                return lowered.compile(cpu_options(lowered))
            if self.platform == "gpu" and self.traits.deterministic:
                return lowered.compile(_DETERMINISTIC)
            return lowered.compile({})

        return Compiled(build)

    def _precision(self) -> contextlib.AbstractContextManager[Any]:
        if self.traits.full_float32:
            return jax.default_matmul_precision("highest")
        return contextlib.nullcontext()

    def _over_runs(self, function: Callable[..., Any], common: Sequence[int]) -> Callable[..., Any]:
        return function

    def _jit(self, function: Callable[..., Any], donate: tuple[int, ...], args: Any) -> Any:
        sharding = make_single_device_sharding(self.devices[0])
        return jax.jit(function, donate_argnums=donate, out_shardings=sharding)

    def agree(self, count: int, save: bool, stop: bool) -> tuple[int, bool, bool]:
        """Decisions that depend on a clock or a signal, made the same on every host."""
        return count, save, stop

    def on_every_host(self, holds: bool) -> bool:
        """Whether something that each host finds out for itself holds on all of them."""
        _, _, fails_somewhere = self.agree(0, False, not holds)
        return not fails_somewhere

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

    def __init__(self, devices: Sequence[Any], traits: Traits | None = None) -> None:
        super().__init__(devices, traits)
        self.replicas = len(devices)
        self._stacked = NamedSharding(Mesh(np.array(devices), self.axis), PartitionSpec(self.axis))

    def put(self, tree: Any) -> Any:
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (self.replicas, *np.shape(x))), tree)
        return jax.device_put(copies, self._stacked)

    def outline(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: _outline(x, self._stacked, (self.replicas, *x.shape)), tree)

    def put_batches(self, batches: Any) -> Any:
        def split(x: np.ndarray) -> np.ndarray:
            return x.reshape(len(x), self.replicas, -1, *x.shape[2:]).swapaxes(0, 1)

        return jax.device_put(jax.tree.map(split, batches), self._stacked)

    def outline_batches(self, batches: Any) -> Any:
        def split(x: Any) -> Any:
            shape = (self.replicas, x.shape[0], x.shape[1] // self.replicas, *x.shape[2:])
            return _outline(x, self._stacked, shape)

        return jax.tree.map(split, batches)

    def get(self, tree: Any) -> Any:
        # Every device, not just the one that is read: calls queued unawaited can deadlock a CPU.
        jax.block_until_ready(tree)
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)

    def first(self, array: jax.Array) -> jax.Array:
        return jax.block_until_ready(array).addressable_data(0).reshape(array.shape[1:])

    def spread(self, array: jax.Array) -> jax.Array:
        copies = jax.device_put([array[None]] * self.replicas, list(self.devices))
        shape = (self.replicas, *array.shape)
        return jax.make_array_from_single_device_arrays(shape, self._stacked, copies)

    def _jit(self, function: Callable[..., Any], donate: tuple[int, ...], args: Any) -> Any:
        return jax.pmap(function, self.axis, devices=self.devices, donate_argnums=donate)


class Sharded(Placement):
    """`jit` on a replicas × shards mesh: the batch is split one way and each tensor the other.

    The step sees whole arrays, so its norms and batch statistics are global.
    """

    name = "mesh"

    def __init__(self, devices: Sequence[Any], shards: int, traits: Traits | None = None) -> None:
        super().__init__(devices, traits)
        self.replicas = len(devices) // shards
        self._shards = shards
        # `Mesh` gives automatic axes; `jax.make_mesh` gives explicit ones, which refuse `Embed`.
        self._mesh = Mesh(np.array(devices).reshape(-1, shards), ("replicas", "shards"))
        self._whole = NamedSharding(self._mesh, PartitionSpec())
        self._by_example = NamedSharding(self._mesh, PartitionSpec(None, "replicas"))

    def _sharding(self, leaf: Any) -> NamedSharding:
        """Split a matrix's longest divisible axis. Vectors are small, and are copied."""
        shape = np.shape(leaf)
        axes = [axis for axis, size in enumerate(shape) if size % self._shards == 0]
        if len(shape) < 2 or not axes or self._shards == 1 or not math.prod(shape):
            return self._whole
        longest = max(axes, key=shape.__getitem__)
        return NamedSharding(self._mesh, PartitionSpec(*[None] * longest, "shards"))

    @staticmethod
    def _place(array: Any, sharding: NamedSharding) -> jax.Array:
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def put(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: self._place(x, self._sharding(x)), tree)

    def outline(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: _outline(x, self._sharding(x)), tree)

    def put_batches(self, batches: Any) -> Any:
        return jax.tree.map(lambda x: self._place(x, self._by_example), batches)

    def outline_batches(self, batches: Any) -> Any:
        return jax.tree.map(lambda x: _outline(x, self._by_example), batches)

    def put_whole(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: self._place(x, self._whole), tree)

    def outline_whole(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: _outline(x, self._whole), tree)

    def get(self, tree: Any) -> Any:
        return super().get(jax.block_until_ready(tree))

    def _jit(self, function: Callable[..., Any], donate: tuple[int, ...], args: Any) -> Any:
        shardings = jax.tree.map(self._sharding, jax.eval_shape(function, *args))
        return jax.jit(function, donate_argnums=donate, out_shardings=shardings)
