"""Training batches as a pure function of seed and step, so that a resume is exact."""

from typing import get_args

import numpy as np

from optbench.common.errors import InputError, suggest
from optbench.data.dataset import Batch, Dataset, TokenSplit
from optbench.data.images.augment import augment
from optbench.data.images.autoaugment import autoaugment
from optbench.data.randomness import Permutation, Stream, raw_draws
from optbench.recipe.schema import Train

ORDERS = get_args(Train.model_fields["order"].annotation)


class Batches:
    """The batches of one run. Threads may share a data set, but each needs its own `Batches`."""

    def __init__(self, dataset: Dataset, *, batch_size: int, order: str, seed: int) -> None:
        examples = len(dataset.train)
        if order not in ORDERS:
            raise InputError(f"unknown order `{order}`", suggest(order, ORDERS))
        if batch_size > examples and order != "random":
            raise InputError(
                f"`batch_size` is {batch_size:,}, but the training split has only "
                f"{examples:,} examples",
                "lower `train.batch_size`, add data, or set `train.order: random` to draw "
                "with replacement",
            )
        self._dataset = dataset
        self._batch_size = batch_size
        self._order = order
        self._seed = seed
        self._permutations: dict[int, Permutation] = {}  # by epoch, and only the latest

    def steps(self, start: int, count: int) -> Batch:
        """Inputs and targets, `[count, batch_size, ...]`, of `count` updates from `start` on."""
        data = self._dataset
        places = self.places(start, count)
        if isinstance(data.train, TokenSplit):
            x, y = data.train.take_at(places)
        else:
            x, y = data.train.take(places)
        if data.crop or data.flip or data.autoaugment:
            draws = self.augmentation(start, count).ravel()
            images = augment(x.reshape(-1, *x.shape[2:]), draws, data.crop, data.flip)
            if data.autoaugment:
                images = autoaugment(images, draws)
            x = images.reshape(x.shape)
        return x, y

    def places(self, start: int, count: int) -> np.ndarray:
        """Where those updates' examples are: their rows, or the tokens at which they begin."""
        train = self._dataset.train
        if self._order == "random":
            if isinstance(train, TokenSplit):
                limit = train.num_offsets
            else:
                limit = len(train)
            return self._uniform(start, count, limit)
        indices = self._epoch_indices(start, count)
        if isinstance(train, TokenSplit):
            return train.offsets(indices)
        return indices

    def augmentation(self, start: int, count: int) -> np.ndarray:
        """The 64-bit draw that decides how each of those examples is changed."""
        return self._draws(Stream.AUGMENTATION, start, count)

    def _draws(self, stream: Stream, start: int, count: int) -> np.ndarray:
        size = self._batch_size
        return raw_draws(self._seed, stream, start * size, count * size).reshape(count, size)

    def _uniform(self, start: int, count: int, limit: int) -> np.ndarray:
        # The bias of the remainder is below limit / 2^64.
        return (self._draws(Stream.SAMPLING, start, count) % limit).astype(np.int64)

    def _epoch_indices(self, start: int, count: int) -> np.ndarray:
        """The examples of those updates, in an order that visits each once an epoch."""
        steps_per_epoch = len(self._dataset.train) // self._batch_size
        epochs, slots = np.divmod(np.arange(start, start + count, dtype=np.int64), steps_per_epoch)
        indices = slots[:, None] * self._batch_size + np.arange(self._batch_size)
        if self._order == "shuffle_once":
            return self._permutation(0)[indices]
        if self._order == "shuffle":
            for epoch in np.unique(epochs):
                within = epochs == epoch
                indices[within] = self._permutation(int(epoch))[indices[within]]
        return indices

    def _permutation(self, epoch: int) -> Permutation:
        if epoch not in self._permutations:
            self._permutations = {epoch: Permutation(len(self._dataset.train), self._seed, epoch)}
        return self._permutations[epoch]
