"""Learning-rate schedules: a unit curve times a peak that may be traced."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from optbench.recipe.arguments import SettingError
from optbench.recipe.schema import Schedule, in_steps

_WSD_DECAY = "20%"


@dataclass(frozen=True, eq=False)
class LearningRate:
    """An optax schedule: call it with the number of updates made so far."""

    peak: Any
    shape: str = "constant"
    warmup_steps: int = 0
    decay_start: int = 0
    decay_steps: int = 1
    end: Any = 0.0
    _pinned: list[Any] = field(default_factory=list, repr=False)  # shared with its copies

    def __call__(self, count: Any) -> jax.Array:
        count = jnp.asarray(self._pinned[-1] if self._pinned else count, float)
        warmup = max(self.warmup_steps, 1)
        if self.shape == "noam":
            return self.peak * jnp.minimum((count + 1) / warmup, jnp.sqrt(warmup / (count + 1)))
        if self.shape == "warmup_only":
            return self.peak * jnp.minimum((count + 1) / warmup, 1)
        done = jnp.clip((count - self.decay_start) / max(self.decay_steps, 1), 0, 1)
        if self.shape == "cosine":
            left = (1 + jnp.cos(jnp.pi * done)) / 2
        else:
            left = 1 - done
        if self.shape == "constant":
            after = 1.0
        else:
            after = self.end + (1 - self.end) * left
        return self.peak * jnp.where(count < self.warmup_steps, count / warmup, after)

    @property
    def is_flat(self) -> bool:
        return self.shape == "constant" and not self.warmup_steps

    @property
    def starts_at_zero(self) -> bool:
        return self.warmup_steps > 0 and self.shape not in ("noam", "warmup_only")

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


def make_schedule(settings: Schedule, peak: Any, total_steps: int) -> LearningRate:
    """The schedule that a recipe's `schedule` mapping describes."""
    shape, warmup = settings.type, in_steps(settings.warmup, total_steps)
    if warmup > total_steps:
        raise SettingError(
            f"the warm-up of {warmup} steps is longer than the run of {total_steps}",
            "shorten `schedule.warmup`, or give it as a percentage such as 10%",
            "schedule",
        )
    rest, stated = total_steps - warmup, settings.decay_steps
    if shape == "wsd":
        length = min(in_steps(_WSD_DECAY if stated is None else stated, total_steps), rest)
        return LearningRate(peak, shape, warmup, total_steps - length, length, settings.end)
    if stated is None:
        length = rest
    else:
        length = in_steps(stated, total_steps)
    if shape == "linear_from_zero":
        return LearningRate(peak, shape, warmup, 0, warmup + length, settings.end)
    return LearningRate(peak, shape, warmup, warmup, length, settings.end)
