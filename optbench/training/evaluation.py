"""Scoring weights on a whole split, exactly, whatever the batch size."""

import math
from typing import Any

import jax
import numpy as np

from optbench.data.dataset import Split
from optbench.devices.placement import Placement
from optbench.training.task import Task, Variables

# Without a backward pass, this many micro-batches fit where one did.
_WIDENING = 2


class Evaluator:
    """A task's evaluation, compiled once for all its optimizers."""

    def __init__(self, task: Task, placement: Placement) -> None:
        self._task, self._placement = task, placement
        self._validation = min(task.train.eval_examples or math.inf, len(task.dataset.val))
        widest = max(_WIDENING * task.train.batch_size // task.train.accumulate, 32)
        size = math.ceil(self._validation / math.ceil(self._validation / widest))
        self._size = math.ceil(size / placement.replicas) * placement.replicas
        self._score = placement.compile(self._values)

    def _values(self, variables: Variables, batches: Any) -> dict[str, jax.Array]:
        inputs, targets = (x[0] for x in batches)
        outputs = self._task.predict(variables, inputs)
        given = outputs, targets, self._task.losses(outputs, targets)
        scores = {name: metric.values(*given) for name, metric in self._task.metrics.items()}
        axis = self._placement.axis
        return jax.lax.all_gather(scores, axis, tiled=True) if axis else scores

    def _means(self, variables: Variables, split: Split, count: int, name: str) -> dict[str, float]:
        parts = []
        for start in range(0, count, self._size):
            # The last batch repeats an example to keep its shape; the repeats are dropped below.
            indices = np.minimum(np.arange(start, start + self._size), count - 1)
            batches = self._placement.put_batches(split.take(indices[None]))
            parts.append(self._placement.get(self._score(variables, batches)))
        values = {
            key: np.concatenate([p[key] for p in parts])[:count] for key in self._task.metrics
        }
        with np.errstate(invalid="ignore"):
            return {f"{name}_{key}": float(x.mean(dtype=np.float64)) for key, x in values.items()}

    def validate(self, variables: Variables) -> dict[str, float]:
        return self._means(variables, self._task.dataset.val, int(self._validation), "val")

    def test(self, variables: Variables) -> dict[str, float]:
        split = self._task.dataset.test
        return {} if split is None else self._means(variables, split, len(split), "test")
