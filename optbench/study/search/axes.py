"""The scale on which an adaptive search moves each setting."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from optbench.recipe.setting_kinds import RATE
from optbench.study.search.trials import Point

# Neighbours in a grid are taken to differ about as much as rates that are this far apart.
_CHOICE_SPACING = 0.5
_DECAY_STRETCH = 0.7
_LEAST_DECAY = 1e-4  # as a position; exactly zero would be another compiled program


@dataclass(frozen=True)
class Axis:
    """A setting's values as positions, where a distance of 1 matters about as a decade of rate.

    | Scale | Position |
    |---|---|
    | log | The decades of value + offset |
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
    offset: float = 0.0  # values well below it act alike
    choices: tuple[Any, ...] = ()
    start_is_known: bool = False  # to work, so that its scale need not be found
    usual: tuple[float, float] | None = None  # the range that the optimizer declares
    follows_rate: bool = True  # for a decay; one with bounds cannot

    def position(self, point: Point) -> float:
        """Where a point lies on this axis."""
        value = point[self.key]
        if self.scale == "choice":
            return _CHOICE_SPACING * self.choices.index(value)
        if self.scale == "decay":
            return _DECAY_STRETCH * math.log10(1 + value * self._rate(point) / self.unit)
        value = min(max(value, self.limits[0]), self.limits[1])
        if self.scale == "linear":
            return value / self.unit
        if self.scale == "whole":
            return math.log10(value or 0.4)
        if self.scale == "factor":
            return -math.log10(1 - value)
        return math.log10(value + self.offset)

    def value(self, position: float, point: Point | None = None) -> Any:
        """The setting's value at a position. A decay's depends on the rate in `point`."""
        position = min(max(position, self.span[0]), self.span[1])
        if self.scale == "choice":
            return self.choices[round(position / _CHOICE_SPACING)]
        if self.scale == "decay":
            return self.decay_of(10 ** (position / _DECAY_STRETCH) - 1, point or {})
        if self.scale == "whole":
            start = self.start or 1
            value = round(start * 2.0 ** round(math.log2(10**position / start)))
        elif self.scale == "factor":
            value = round(1 - three_digits(10**-position), 12)
        elif self.scale == "linear":
            value = three_digits(position * self.unit)
        else:
            value = three_digits(10**position - self.offset)
        return self.within_limits(value)

    def decay_of(self, units: float, point: Point) -> float:
        """The decay that is so many of its units, at the point's rate."""
        return float(self.within_limits(three_digits(units * self.unit / self._rate(point))))

    def _rate(self, point: Point) -> float:
        if not self.follows_rate:
            return 1.0
        return float(point.get(RATE) or 1)

    def within_limits(self, value: Any) -> Any:
        """The nearest value that is allowed."""
        if self.scale == "choice":
            return value
        value = min(max(value, self.limits[0]), self.limits[1])
        if self.scale == "whole":
            return int(value)
        return float(value)

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and highest positions."""
        if self.scale == "choice":
            return 0.0, _CHOICE_SPACING * (len(self.choices) - 1)
        low, high = (self.position({self.key: limit}) for limit in self.limits)
        if self.scale != "decay":
            return low, high
        if self.follows_rate:
            return _LEAST_DECAY, 5.0
        return max(low, min(_LEAST_DECAY, high / 2)), high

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
