"""How batches reach the step: made on the host, or gathered from data that is on the device.

Axes: N images, H rows, W columns, C channels.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.task import Task
from optbench.data.batches import Batches
from optbench.data.dataset import ArraySplit, Batch, Dataset, TokenSplit, Weighted
from optbench.data.images.augment import decisions

_MAX_STEPS_PER_CALL = 64
_MAX_BYTES_PER_CALL = 2**23
# Each run sends its own copy, which this keeps under a second. It also keeps offsets in 32 bits.
_MAX_RESIDENT_BYTES = 2**31 - 1
_RESIDENT_SHARE = 1 / 8  # of a device's memory


class Feeder:
    """Sends whole batches. `resident` is what stays on each device while a run lasts."""

    resident: Any = ()

    def __init__(self, task: Task, placement: Placement) -> None:
        self._task = task
        self._placement = placement
        one = self._load(self.batches(0), 0, 1)
        fitting = _MAX_BYTES_PER_CALL // sum(array.nbytes for array in jax.tree.leaves(one))
        self.steps_per_call = int(np.clip(fitting, 1, _MAX_STEPS_PER_CALL))
        self.shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.steps_per_call, *x.shape[1:]), x.dtype), one
        )

    def batches(self, seed: int) -> Batches:
        train = self._task.train
        return Batches(
            self._task.dataset, batch_size=train.batch_size, order=train.order, seed=seed
        )

    def feed(self, starts: Sequence[tuple[Batches, int]], count: int) -> Any:
        """Each run's next `count` steps on the devices, padded to the one compiled shape."""

        def padded(array: np.ndarray) -> np.ndarray:
            if count == self.steps_per_call:
                return array
            full = np.zeros((self.steps_per_call, *array.shape[1:]), array.dtype)
            full[:count] = array
            return full

        # A search's trials share their seed, and so their batches.
        loaded = {}
        for batches, step in set(starts):
            loaded[batches, step] = jax.tree.map(padded, self._load(batches, step, count))
        rows = [loaded[start] for start in starts]
        return self._placement.put_batches(self._placement.join(rows))

    def _load(self, batches: Batches, start: int, count: int) -> tuple[Any, ...]:
        return batches.steps(start, count)

    def assemble(self, resident: Any, loaded: Any) -> Batch:
        """On the device: inputs and targets, from one step's part of what `feed` sent."""
        return loaded


class ResidentTokens(Feeder):
    """Sends where each window begins."""

    def __init__(self, task: Task, placement: Placement, split: TokenSplit) -> None:
        self.resident = (np.asarray(split.tokens),)
        self._context = split.context
        super().__init__(task, placement)

    def _load(self, batches: Batches, start: int, count: int) -> tuple[np.ndarray, ...]:
        return (batches.places(start, count).astype(np.int32),)

    def assemble(self, resident: Any, loaded: Any) -> tuple[jax.Array, jax.Array]:
        places = loaded[0][:, None] + jnp.arange(self._context + 1)[None]
        spans = resident[0][places].astype(jnp.int32)
        return spans[:, :-1], spans[:, 1:]


class ResidentRows(Feeder):
    """Sends each example's row, and how it is to be cropped and flipped."""

    def __init__(self, task: Task, placement: Placement, split: ArraySplit) -> None:
        # Flat, because a TPU pads an array's last axes, and would make 128 channels of 3.
        flat = jax.tree.map(lambda x: x.reshape(len(split), -1), split.x)
        targets: Any = split.y
        if split.weights is not None:
            targets = Weighted(split.y, split.weights)
        self.resident = (flat, targets)
        self._inputs = split.x
        self._crop = task.dataset.crop
        self._flip = task.dataset.flip
        super().__init__(task, placement)

    def _load(self, batches: Batches, start: int, count: int) -> tuple[np.ndarray, ...]:
        rows = batches.places(start, count).astype(np.int32)
        if not self._crop and not self._flip:
            return (rows,)
        top, left, flipped = decisions(batches.augmentation(start, count), self._crop)
        return rows, top, left, flipped & self._flip

    def assemble(self, resident: Any, loaded: Any) -> Batch:
        rows, *changes = loaded
        flat, targets = jax.tree.map(lambda x: x[rows], resident)
        inputs = jax.tree.map(lambda x, like: x.reshape(-1, *like.shape[1:]), flat, self._inputs)
        if changes:
            inputs = self._augmented(inputs, *changes)
        return inputs, targets

    def _augmented(
        self, images_NxHxWxC: jax.Array, top_N: jax.Array, left_N: jax.Array, flipped_N: jax.Array
    ) -> jax.Array:
        def cropped(padded: jax.Array, top: jax.Array, left: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice(padded, (top, left, jnp.int32(0)), self._inputs.shape[1:])

        if self._crop:
            margin = (self._crop, self._crop)
            padded = jnp.pad(images_NxHxWxC, ((0, 0), margin, margin, (0, 0)))
            images_NxHxWxC = jax.vmap(cropped)(padded, top_N, left_N)
        return jnp.where(flipped_N[:, None, None, None], images_NxHxWxC[:, :, ::-1], images_NxHxWxC)


def _fits(dataset: Dataset, memory: int | None, *arrays: Any) -> bool:
    # AutoAugment's operations are Pillow's, and only the host can give the same pixels.
    if memory is None or dataset.autoaugment:
        return False
    size = sum(x.nbytes for x in jax.tree.leaves(arrays))
    return size <= min(_RESIDENT_SHARE * memory, _MAX_RESIDENT_BYTES)


def make_feeder(task: Task, placement: Placement) -> Feeder:
    """A feeder that keeps the training data on the device if it fits, or else the plain one."""
    dataset = task.dataset
    split = dataset.train
    memory = placement.traits.memory
    if isinstance(split, TokenSplit) and _fits(dataset, memory, split.tokens):
        return ResidentTokens(task, placement, split)
    if isinstance(split, ArraySplit) and _fits(dataset, memory, split.x, split.y, split.weights):
        return ResidentRows(task, placement, split)
    return Feeder(task, placement)
