"""How far a run's first steps move the weights, from which a search finds the scale of the rate."""

import jax
import numpy as np

from optbench.backends.jax.optim.groups import named_arrays
from optbench.backends.jax.optim.modifiers import HIDDEN
from optbench.backends.jax.optim.schedules import make_schedule
from optbench.backends.jax.training.stack import Stack
from optbench.common.metrics import finite


class UpdateSize:
    """Make it before the first step of a lone run, and measure after `steps` of them."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        (self._run,) = stack.runs
        (self._first_weights,) = stack.weights()
        self.steps = min(max(self._run.spec.task.steps // 25, 4), 16)

    def measure(self) -> float | None:
        """A typical hidden matrix's movement per step and weight, as if at the schedule's peak."""
        (weights,) = self._stack.weights()
        roles = named_arrays({"params": self._stack.compiled.task.roles})
        movements: dict[bool, list[float]] = {True: [], False: []}
        for path, role in roles.items():
            change = weights[path].astype(np.float64) - self._first_weights[path]
            if change.any():  # it may be frozen
                movements[role in HIDDEN].append(float(np.sqrt(np.mean(change**2))))
        moved = movements[True] or movements[False]

        spec = self._run.spec
        shape = spec.optimizer.schedule or spec.task.train.schedule
        schedule = make_schedule(shape, 1.0, spec.task.steps)
        steps_at_peak = float(np.sum(np.asarray(jax.jit(schedule)(np.arange(self.steps)))))
        if not moved or not steps_at_peak:
            return None
        return finite(float(np.median(moved)) / steps_at_peak)
