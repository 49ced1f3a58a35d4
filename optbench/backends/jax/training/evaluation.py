"""Scoring weights on a whole split, exactly, whatever the batch size."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.models.kernels import Kernels, using
from optbench.backends.jax.training.task import Task, Variables
from optbench.data.dataset import Split, Weighted

# Without a backward pass, this many micro-batches fit where one did.
_WIDENING = 2
# Small micro-batches are widened further, unless their outputs are what keeps them small.
_USUAL_SIZE = 32
_MOST_OUTPUTS = 2**24
_WEIGHT = ""  # no metric's name

Scores = dict[str, float]


class Evaluator:
    """A task's evaluation, compiled once for all its optimizers. Each run gets its own scores."""

    def __init__(self, task: Task, placement: Placement, kernels: Kernels) -> None:
        self._task = task
        self._placement = placement
        self._kernels = kernels
        self._validation = int(min(task.train.eval_examples or math.inf, len(task.dataset.val)))
        usual = min(_USUAL_SIZE, _MOST_OUTPUTS // max(task.outputs_per_example, 1))
        widest = max(_WIDENING * task.train.batch_size // task.train.accumulate, usual)
        batches = math.ceil(self._validation / widest)
        size = math.ceil(self._validation / batches)
        self._size = math.ceil(size / placement.replicas) * placement.replicas
        self.score = placement.compile(self._values, common=(1,))

    def outline(self) -> tuple[Variables, Any]:
        """The arguments of `score` for a run alone, as shapes on the devices."""
        batches = self._task.dataset.val.take(np.zeros((1, self._size), np.int64))
        placement = self._placement
        return placement.outline(self._task.variables), placement.outline_batches(batches)

    def _values(self, variables: Variables, batches: Any) -> dict[str, jax.Array]:
        """Each metric's value for each example of one batch."""
        inputs, targets = jax.tree.map(lambda x: x[0], batches)
        with using(self._kernels):
            outputs = self._task.predict(variables, inputs)
        scores = self._task.scores(outputs, targets)
        axis = self._placement.axis
        if isinstance(targets, Weighted):
            scores[_WEIGHT] = targets.weights.reshape(len(outputs), -1).sum(1)
        if axis:
            return jax.lax.all_gather(scores, axis, tiled=True)
        return scores

    def _means(self, variables: Variables, split: Split, count: int, name: str) -> list[Scores]:
        """Each run's scores on the split's first `count` examples, with keys such as `val_loss`."""
        placement = self._placement
        by_batch = []
        running = None
        for start in range(0, count, self._size):
            # The last batch repeats an example to keep its shape; the repeats are dropped later.
            indices = np.minimum(np.arange(start, start + self._size), count - 1)
            batches = placement.put_batches(split.take(indices[None]))  # while the last is scored
            if running:
                by_batch.append(placement.split(placement.get(running)))
            running = self.score(variables, batches)
        by_batch.append(placement.split(placement.get(running)))
        by_run = zip(*by_batch, strict=True)
        with np.errstate(invalid="ignore"):
            return [self._scores_of_run(batches, count, name) for batches in by_run]

    def _scores_of_run(self, batches: Sequence[dict[str, Any]], count: int, name: str) -> Scores:
        def mean(key: str) -> float:
            values = np.concatenate([batch[key] for batch in batches])
            return float(values[:count].mean(dtype=np.float64))

        weight = 1.0
        if _WEIGHT in batches[0]:
            weight = mean(_WEIGHT)
        scores = {}
        for key, metric in self._task.metrics.items():
            scores[f"{name}_{key}"] = metric.of_mean(mean(key) / weight)
        return scores

    def validate(self, variables: Variables) -> list[Scores]:
        return self._means(variables, self._task.dataset.val, self._validation, "val")

    def test(self, variables: Variables) -> list[Scores]:
        split = self._task.dataset.test
        if split is None:
            return [{}] * self._placement.width
        return self._means(variables, split, len(split), "test")
