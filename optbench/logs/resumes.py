"""What counts where a run was resumed, or was evaluated again after its training."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optbench.logs.logged_run import Array

COARSE = "has several values at each step, and the last counts"
_RESUMED = "repeats steps, as after a resume, and the later rows count"
_STARTED_OVER = "starts over, and only its last attempt counts"
_AFTER_TRAINING = (
    "has an evaluation after its training, which may be another model's and is left out"
)
_DIVERGED = (
    "diverges and then goes back to an earlier step. The divergence counts; delete its rows if "
    "the optimizer was not the cause"
)
_BLOW_UP = 10  # times


class Kept(NamedTuple):
    kept: NDArray[np.bool_]
    note: str | None  # what was left out, if that could matter


def _not_rewritten(steps: Array) -> NDArray[np.bool_]:
    """Going back to a step abandons all that was written from that step on."""
    ahead = np.minimum.accumulate(steps[::-1])[::-1]
    return steps < np.append(ahead[1:], np.inf)


def diverges_unlike(losses: Array, sound: Array) -> bool:
    """Whether one attempt ends as NaN or far above the start, and the other has no such value."""
    if not np.isfinite(sound).all():
        return False
    return bool(losses[-1] > _BLOW_UP * max(np.abs(sound).max(), 1))


def kept_entries(steps: Array, values: Array, trained: float = -1, loss: bool = False) -> Kept:
    """Which entries of one metric, in the order of writing, belong to the run as it ended.

    The run is known to have been training at the step `trained`. `loss` says that the values are
    a loss, by which an abandoned attempt shows that it diverged.
    """
    kept = np.ones(len(steps), bool)
    gaps = np.diff(steps)
    end = len(steps) - _after_training(steps, gaps, trained)
    if end == len(steps) and (gaps > 0).all():
        return Kept(kept, None)
    kept[:end] = _not_rewritten(steps[:end])
    kept[end:] = False
    attempt_ends = np.flatnonzero(gaps[: end - 1] <= 0)
    if loss and not _is_coarse(gaps):
        for last in attempt_ends:
            # A NaN before any value, and then a value at the same step, is a placeholder.
            abandoned = gaps[last] < 0 or np.isfinite(values[0])
            if abandoned and diverges_unlike(values[: last + 1], values[kept]):
                kept[: last + 1] = _not_rewritten(steps[: last + 1])
                kept[last + 1 :] = False
                return Kept(kept, _DIVERGED)
    if end < len(steps) and (values[end:] != values[end - 1]).any():
        return Kept(kept, _AFTER_TRAINING)
    # A row that was only written twice changes nothing.
    nearest = np.searchsorted(steps[kept], steps).clip(max=kept.sum() - 1)
    replaced = (steps[kept][nearest] != steps) | (values[kept][nearest] != values)
    if not replaced[:end].any():
        return Kept(kept, None)
    if _is_coarse(gaps) and (gaps >= 0).all():
        return Kept(kept, COARSE)
    if steps[attempt_ends + 1].min() <= steps[0]:
        return Kept(kept, _STARTED_OVER)
    return Kept(kept, _RESUMED)


def _is_coarse(gaps: Array) -> bool:
    """Whether most steps have several entries, as where the step is an epoch."""
    return bool((gaps == 0).sum() > max((gaps > 0).sum(), 2))


def _after_training(steps: Array, gaps: Array, trained: float) -> int:
    """How many of the last entries were written once training had ended.

    They repeat the last step, or go back to a best checkpoint's or to the default of 0, or, under
    Lightning, come one step after the last. A resume would go on to a later step.
    """
    if _is_coarse(gaps):
        return 0
    rose = np.append(gaps[::-1] > 0, True)  # from the last entry backwards
    count = int(np.argmax(rose))
    last = len(gaps) - count
    if last >= 1 and gaps[last - 1] == 1 and steps[last] > trained:
        earlier_gaps = gaps[: last - 1][gaps[: last - 1] > 0]
        if len(earlier_gaps):
            usual_gap = np.median(earlier_gaps)
        else:
            usual_gap = steps[0]
        if usual_gap > 2:
            count += 1
    return count
