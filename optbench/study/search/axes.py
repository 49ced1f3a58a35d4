"""The scale on which an adaptive search moves each setting."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from optbench.study.search.trials import Point

RATE = "learning_rate"
# Neighbours in a grid are taken to differ about as much as rates that are this far apart.
_CHOICE_SPACING = 0.5
_DECAY_STRETCH = 0.7


@dataclass(frozen=True)
class Axis:
    """A setting's values as positions, where a distance of 1 matters about as a decade of rate.

    | Scale | Position |
    |---|---|
    | log | The decades of the value |
    | whole | The same, at the start times a power of two, since each value compiles anew |
    | factor | The decades of 1 / (1 - value), which is the length of an average's memory |
    | decay | The decades of 1 + value × rate / unit, since all small decays act alike |
    | linear | value / unit, for a range that holds negative numbers |
    | choice | The place in a grid |
    """

    key: str
    start: Any
    scale: Literal["log", "whole", "factor", "decay", "linear", "choice"] = "log"
    limits: tuple[float, float] = (1e-30, 1e30)  # the lowest and highest values
    unit: float = 1.0
    choices: tuple[Any, ...] = ()

    def position(self, point: Point) -> float:
        """Where a point lies on this axis."""
        value = point[self.key]
        if self.scale == "choice":
            return _CHOICE_SPACING * self.choices.index(value)
        if self.scale == "decay":
            return _DECAY_STRETCH * math.log10(1 + value * (point.get(RATE) or 1) / self.unit)
        value = min(max(value, self.limits[0]), self.limits[1])
        if self.scale == "linear":
            return value / self.unit
        if self.scale == "whole":
            return math.log10(value or 0.4)
        if self.scale == "factor":
            return -math.log10(1 - value)
        return math.log10(value)

    def value(self, position: float, rate: float | None = None) -> Any:
        """The setting's value at a position. A decay's depends on the trial's `rate`."""
        position = min(max(position, self.span[0]), self.span[1])
        if self.scale == "choice":
            return self.choices[round(position / _CHOICE_SPACING)]
        if self.scale == "whole":
            start = self.start or 1
            value = round(start * 2.0 ** round(math.log2(10**position / start)))
            return int(min(max(value, self.limits[0]), self.limits[1]))
        if self.scale == "factor":
            return round(1 - three_digits(10**-position), 12)
        if self.scale == "decay":
            return three_digits((10 ** (position / _DECAY_STRETCH) - 1) * self.unit / (rate or 1))
        if self.scale == "linear":
            return three_digits(position * self.unit)
        return three_digits(10**position)

    def within_limits(self, value: Any) -> Any:
        """The nearest allowed value to one from another workload, which may have more steps."""
        if self.scale == "whole":
            return int(min(max(value, self.limits[0]), self.limits[1]))
        return value

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and highest positions."""
        if self.scale == "choice":
            return 0.0, _CHOICE_SPACING * (len(self.choices) - 1)
        if self.scale == "decay":
            return 0.01, 5.0  # a decay of exactly zero would be another compiled program
        return self.position({self.key: self.limits[0]}), self.position({self.key: self.limits[1]})

    @property
    def rungs(self) -> tuple[float, ...]:
        """The only positions that it can take, if it is not continuous."""
        if self.scale not in ("whole", "choice"):
            return ()
        low, high = self.span
        steps = (low + 0.1 * step for step in range(math.ceil((high - low) / 0.1) + 1))
        return tuple(sorted({self.position({self.key: self.value(step)}) for step in steps}))


def three_digits(value: float) -> float:
    """Three digits read well, and keep differences in libm's last bit out of a trial's id."""
    return float(f"{value:.3g}")
