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
        self._limits: dict[int, float] = {}
        if spec.stop:
            self._limits = dict(spec.stop.limits)
        self._step = 0
        self._loss = math.inf
        self._since = -1  # the evaluations since the best, once there is one

    def improves(self, row: Evaluation) -> bool:
        """Take note of the next evaluation, and return whether it is the best so far."""
        column, goal = self._task.selection
        value = row.get(column)
        if value is None:
            loss = math.inf
        else:
            loss = value * sign_of(goal)
        if loss < self._loss or self._since < 0:
            self._step = int(row["step"] or 0)
            self._loss = loss
            self._since = 0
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

    def is_hopeless_at(self, step: int) -> bool:
        """Whether its best result so far is worse than its search allows at this step."""
        return self._loss > self._limits.get(step, math.inf)

    def added_to(self, checkpoint: Arrays) -> Arrays:
        return checkpoint | {_PREFIX + name: array for name, array in self.weights.items()}


def parted(checkpoint: Arrays) -> tuple[Arrays, Arrays]:
    """The training state and the best weights, of which `Best.added_to` made a checkpoint."""
    state = {}
    best = {}
    for name, array in checkpoint.items():
        if name.startswith(_PREFIX):
            best[name.removeprefix(_PREFIX)] = array
        else:
            state[name] = array
    return state, best
