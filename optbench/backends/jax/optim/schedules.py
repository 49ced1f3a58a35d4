"""Learning-rate schedules: a unit curve times a peak that may be traced."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from optbench.backends.jax.optim.interface import is_zero
from optbench.recipe.arguments import SettingError
from optbench.recipe.schema import Schedule, in_steps

_WSD_DECAY = "20%"


@dataclass(frozen=True, eq=False)
class LearningRate:
    """An optax schedule: call it with the number of updates made so far."""

    peak: Any  # the recipe's `learning_rate`
    shape: str = "constant"
    # Numbers of steps. They are traced if the recipe gives shares of the run, as a search does.
    warmup_steps: Any = 0
    decay_start: Any = 0
    decay_steps: Any = 1
    end: Any = 0.0  # the last rate, as a share of the peak
    _pinned: list[Any] = field(default_factory=list, repr=False)  # shared with its copies

    def __call__(self, count: Any) -> jax.Array:
        if self._pinned:
            count = self._pinned[-1]
        count = jnp.asarray(count, float)
        warmup = _at_least_one(self.warmup_steps)
        if self.shape == "noam":
            return self.peak * jnp.minimum((count + 1) / warmup, jnp.sqrt(warmup / (count + 1)))
        if self.shape == "warmup_only":
            return self.peak * jnp.minimum((count + 1) / warmup, 1)
        decay_done = jnp.clip((count - self.decay_start) / _at_least_one(self.decay_steps), 0, 1)
        if self.shape == "cosine":
            decay_left = (1 + jnp.cos(jnp.pi * decay_done)) / 2
        else:
            decay_left = 1 - decay_done
        if self.shape == "constant":
            after_warmup = 1.0
        else:
            after_warmup = self.end + (1 - self.end) * decay_left
        return self.peak * jnp.where(count < self.warmup_steps, count / warmup, after_warmup)

    @property
    def is_flat(self) -> bool:
        return self.shape == "constant" and is_zero(self.warmup_steps)

    @property
    def starts_at_zero(self) -> bool:
        return not is_zero(self.warmup_steps) and self.shape not in ("noam", "warmup_only")

    @contextlib.contextmanager
    def pinned(self, count: Any) -> Iterator[None]:
        """Meanwhile it gives the rate at `count`, whatever count it is called with."""
        self._pinned.append(count)
        try:
            yield
        finally:
            self._pinned.pop()

    def with_peak(self, peak: Any) -> "LearningRate":
        """The same curve at another height."""
        return replace(self, peak=peak)

    def without_decay(self) -> "LearningRate":
        """The schedule-free family's rate: t/W for update t of the warm-up, then flat."""
        return replace(self, shape="warmup_only")


def _at_least_one(steps: Any) -> Any:
    if isinstance(steps, int):
        return max(steps, 1)
    return jnp.maximum(steps, 1)


def _steps(length: Any, total_steps: int) -> Any:
    """`in_steps`, for a length that may be a traced share of the run."""
    if isinstance(length, int | str | float):
        return in_steps(length, total_steps)
    return _at_least_one(jnp.round(length * total_steps))


def make_schedule(settings: Schedule, peak: Any, total_steps: int) -> LearningRate:
    """The schedule that a recipe's `schedule` mapping describes."""
    shape = settings.type
    if shape == "auto":
        shape = "wsd"
    warmup = _steps(settings.warmup, total_steps)
    if isinstance(warmup, int) and warmup > total_steps:
        raise SettingError(
            f"the warm-up of {warmup} steps is longer than the run of {total_steps}",
            "shorten `schedule.warmup`, or give it as a percentage such as 10%",
            "schedule",
        )
    if settings.decay_steps is not None:
        decay_steps = _steps(settings.decay_steps, total_steps)
    elif shape == "wsd":
        decay_steps = in_steps(_WSD_DECAY, total_steps)
    else:
        decay_steps = total_steps - warmup
    decay_start = warmup
    if shape == "wsd":  # it decays at the end of the run
        if isinstance(decay_steps + warmup, int):
            decay_steps = min(decay_steps, total_steps - warmup)
        else:
            decay_steps = jnp.minimum(decay_steps, total_steps - warmup)
        decay_start = total_steps - decay_steps
    elif shape == "linear_from_zero":  # its line begins at step 0, under the warm-up
        decay_steps = decay_steps + warmup
        decay_start = 0
    return LearningRate(peak, shape, warmup, decay_start, decay_steps, settings.end)
