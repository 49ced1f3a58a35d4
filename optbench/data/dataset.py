"""What every source returns: splits that are read by index, and facts about them."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# The inputs are an array or a dictionary of arrays, and the targets an array or `Weighted`.
Batch = tuple[Any, Any]


class Weighted(NamedTuple):
    """Targets with their weights, whose axes are the first of the targets' axes."""

    values: Any
    weights: Any


def values_of(targets: Any) -> Any:
    if isinstance(targets, Weighted):
        return targets.values
    return targets


class Split(Protocol):
    """Examples that can be read in any order, by several threads at once."""

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> Batch:
        """Copies of the inputs and targets at `indices`, whose axes lead in both."""
        ...


@dataclass(frozen=True, eq=False)
class ArraySplit:
    """Examples held in memory, one a row."""

    x: Any  # an array, or a dictionary of them
    y: np.ndarray
    weights: Any = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def input_arrays(self) -> list[np.ndarray]:
        if isinstance(self.x, dict):
            return list(self.x.values())
        return [self.x]

    def take(self, indices: np.ndarray) -> Batch:
        if isinstance(self.x, dict):
            inputs = {key: array[indices] for key, array in self.x.items()}
        else:
            inputs = self.x[indices]
        if self.weights is None:
            return inputs, self.y[indices]
        return inputs, Weighted(self.y[indices], self.weights[indices])


@dataclass(frozen=True, eq=False)
class TokenSplit:
    """A stream of tokens, read as adjacent windows with next-token targets.

    Example i is window i of the stream, or window `order[i]` where there is an `order`.
    """

    tokens: np.ndarray
    context: int
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return (len(self.tokens) - 1) // self.context

    @property
    def num_offsets(self) -> int:
        """How many tokens can begin a window."""
        return len(self.tokens) - self.context

    def offsets(self, indices: np.ndarray) -> np.ndarray:
        """The tokens at which these examples begin."""
        if self.order is None:
            windows = indices
        else:
            windows = self.order[indices]
        # 64 bits, since a file may hold more than 2^31 tokens.
        return np.asarray(windows, np.int64) * self.context

    def take(self, indices: np.ndarray) -> Batch:
        return self.take_at(self.offsets(indices))

    def take_at(self, offsets: np.ndarray) -> Batch:
        """The windows that begin at the given tokens."""
        spans = self._spans(offsets)
        return spans[..., :-1].astype(np.int32), spans[..., 1:].astype(np.int32)

    def _spans(self, offsets: np.ndarray) -> np.ndarray:
        return sliding_window_view(self.tokens, self.context + 1)[offsets]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set, checked and ready to train on.

    Attributes:
        num_classes: The number of labels, or the vocabulary's size. None for float targets.
        fingerprint: A SHA-256 of all that shapes the examples, and of no path.
        tokens_per_example: The length of a window of text.
        mean, std: Per channel, over the training images, in their raw units. The training step
            applies `(x - mean) / std`, so that images cross to the device as bytes.
        crop: Pixels of padding for a random crop of training images.
        flip: Whether half of the training images are mirrored left to right.
        autoaugment: Whether training images then go through AutoAugment's CIFAR-10 policy.
        input_tokens: One more than the largest integer among arrays of inputs, or 0.
    """

    train: Split
    val: Split
    test: Split | None
    num_classes: int | None
    fingerprint: str
    tokens_per_example: int | None = None
    mean: np.ndarray | None = None
    std: np.ndarray | None = None
    crop: int = 0
    flip: bool = False
    autoaugment: bool = False
    input_tokens: int = 0


def fingerprint(*parts: np.ndarray | str | int | None) -> str:
    """A SHA-256 of arrays and plain values, each framed so that none can run into the next."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"[{part.dtype.str}{part.shape}]".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(f"({part!r})".encode())
    return digest.hexdigest()
