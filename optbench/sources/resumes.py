"""What counts where a run was resumed, or was evaluated again after its training."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
COARSE = "has several values at each step, and the last counts"
_RESUMED = "repeats steps, as after a resume, and the later rows count"


class Standing(NamedTuple):
    kept: NDArray[np.bool_]
    note: str | None  # what was left out, if that could matter


def _not_rewritten(steps: Array) -> NDArray[np.bool_]:
    """Going back to a step abandons all that was written from that step on."""
    ahead = np.minimum.accumulate(steps[::-1])[::-1]
    return steps < np.append(ahead[1:], np.inf)


def standing(steps: Array, values: Array) -> Standing:
    """Which entries of one metric, in the order of writing, belong to the run as it ended."""
    kept, gaps = np.ones(len(steps), bool), np.diff(steps)
    end = len(steps) - _after_training(steps, gaps)
    if end == len(steps) and (gaps > 0).all():
        return Standing(kept, None)
    kept[:end], kept[end:] = _not_rewritten(steps[:end]), False
    # A row that was only written twice changes nothing.
    same = np.searchsorted(steps[kept], steps).clip(max=kept.sum() - 1)
    lost = (steps[kept][same] != steps) | (values[kept][same] != values)
    note = None
    if lost[:end].any() and _is_coarse(gaps) and (gaps >= 0).all():
        note = COARSE
    elif lost[:end].any():
        again = steps[1:end][gaps[: end - 1] <= 0].min()
        note = "starts over, and only its last attempt counts" if again <= steps[0] else _RESUMED
    if end < len(steps) and (values[end:] != values[end - 1]).any():
        note = "has an evaluation after its training, which may be another model's and is left out"
    return Standing(kept, note)


def _is_coarse(gaps: Array) -> bool:
    """Whether most steps have several entries, as where the step is an epoch."""
    return bool((gaps == 0).sum() > max((gaps > 0).sum(), 2))


def _after_training(steps: Array, gaps: Array) -> int:
    """How many of the last entries were written once training had ended.

    They repeat the last step, or go back to a best checkpoint's or to the default of 0, or, under
    Lightning, come one step after the last. A resume would go on to a later step.
    """
    if _is_coarse(gaps):
        return 0
    count = int(np.argmax(np.append(gaps[::-1] > 0, True)))
    last = len(gaps) - count
    if last >= 1 and gaps[last - 1] == 1:
        before = gaps[: last - 1][gaps[: last - 1] > 0]
        count += bool(np.median(before) > 2 if len(before) else steps[0] > 2)
    return count
