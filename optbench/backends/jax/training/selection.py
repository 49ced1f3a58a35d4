"""A run's best evaluation so far, for `select: best` and `patience`. It sees validation only."""

import math

from optbench.common.metrics import sign_of
from optbench.store.arrays import Arrays
from optbench.store.records import Evaluation
from optbench.store.spec import RunSpec

_PREFIX = "best/"


class Best:
    """Of equal results the earliest counts. `weights` are kept only if the run will need them."""

    def __init__(self, spec: RunSpec) -> None:
        self._task = spec.task
        self.keeps_weights = spec.task.train.select == "best" and spec.phase == "final"
        self.weights: Arrays = {}
        self._step, self._loss, self._since = 0, math.inf, -1

    def improves(self, row: Evaluation) -> bool:
        """Take note of the next evaluation."""
        column, goal = self._task.selection
        value = row.get(column)
        if value is None:
            loss = math.inf
        else:
            loss = value * sign_of(goal)
        if loss < self._loss or self._since < 0:
            self._step, self._loss, self._since = int(row["step"] or 0), loss, 0
        else:
            self._since += 1
        return self._since == 0

    @property
    def selected_step(self) -> int | None:
        if self._task.train.select == "best":
            return self._step
        return None

    @property
    def out_of_patience(self) -> bool:
        return self._since >= (self._task.train.patience or math.inf)

    def added_to(self, checkpoint: Arrays) -> Arrays:
        return checkpoint | {_PREFIX + name: array for name, array in self.weights.items()}


def parted(checkpoint: Arrays) -> tuple[Arrays, Arrays]:
    """The training state, and the best weights."""
    best = {k.removeprefix(_PREFIX): x for k, x in checkpoint.items() if k.startswith(_PREFIX)}
    return {k: x for k, x in checkpoint.items() if not k.startswith(_PREFIX)}, best
