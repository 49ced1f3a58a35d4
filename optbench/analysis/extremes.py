"""Results that mislead a t test: losses that blew up, and gaps that rounding alone could make."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optbench.metrics import guess_goal, is_share
from optbench.sources.run_set import Question, RunSet

BLOW_UP = 10  # times
# float32 keeps seven digits, and a run's errors add up.
_COMPUTED = 1e-5
_SOLVED = 1e-12  # of the untrained loss: the square of an error in the sixth digit
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 100, 100_000


def is_loss(question: Question) -> bool:
    return question.goal == "min" and guess_goal(question.metric) == "min"


def with_undefined_diverged(run_set: RunSet, question: Question) -> RunSet:
    """Count as diverged each of a study's final runs whose metric is NaN or infinite.

    Its loss is finite, so it has finished. But leaving it out unnoticed would flatter the mean.
    """
    if not run_set.design or not question.metric.startswith(("val_", "test_")):
        return run_set
    runs = run_set.runs
    finished = (runs.status == "finished") & (runs.phase == "final") & ~run_set.from_logs
    if not (undefined := finished & run_set.last(question.metric).isna()).any():
        return run_set
    changes = {"undefined": undefined, "status": runs.status.mask(undefined, "diverged")}
    return replace(run_set, runs=runs.assign(**changes))


def with_blow_ups_diverged(run_set: RunSet, question: Question) -> RunSet:
    """Count as diverged each final run that ends at a finite but wild loss, kept in `blew_up`.

    One such seed would swamp a test's variance, and so hide every verdict. It must end above the
    untrained model, because a ratio alone says nothing where losses approach zero.
    """
    if not is_loss(question):
        return run_set
    finals = run_set.finals
    values = run_set.last(question.metric).reindex(finals.index)
    own_best, start = values.groupby(finals.optimizer).transform("min"), _start(run_set, question)
    if start is None:
        blown = values > BLOW_UP * own_best.clip(lower=1)
    else:
        blown = (values > start) & (values > BLOW_UP * own_best.clip(upper=start)) & (own_best > 0)
        if question.metric.endswith("_loss"):  # a model that overfits has not diverged
            blown &= ~(run_set.last("train_loss").reindex(finals.index) < start)
    if not blown.any():
        return run_set
    runs = run_set.runs.assign(blew_up=values[blown])
    return replace(run_set, runs=runs.assign(status=runs.status.mask(runs.blew_up > 0, "diverged")))


def _start(run_set: RunSet, question: Question) -> float | None:
    """The final runs' typical first evaluation, if they have more than one."""
    metric = run_set.curve_metric(question.metric)
    if not run_set.has_curve(metric):
        return None
    curves = run_set.final_curves[["run", metric]].dropna()
    start = curves[curves.run.duplicated(keep=False)].drop_duplicates("run")[metric].median()
    return float(start) if 0 < start < np.inf else None


def far_above(worse: pd.Series, better: pd.Series) -> bool:
    """Whether every value is ten times the other's. Near zero, that other's must agree too."""
    ceiling = better.max() if 0 < better.max() <= 2 * better.min() else max(better.max(), 1)
    return bool(len(better) > 1 and better.min() > 0 and worse.min() >= BLOW_UP * ceiling)


def solved(run_set: RunSet, question: Question) -> float:
    """The loss below which float32 cannot tell a squared error from zero, if that is known."""
    return _SOLVED * (_start(run_set, question) or 0) if is_loss(question) else 0.0


def resolution(values: NDArray[np.float64], metric: str) -> float:
    """The largest gap that the arithmetic, the printed digits or one example could explain."""
    size = float(np.abs(values).max())
    if size > 1e9:
        return _COMPUTED * size
    exact = (10.0**-d for d in range(9) if np.allclose(values.round(d), values, 1e-12, 0))
    # Figures as round as 1 and 2 are taken to be meant exactly.
    printed = min(next(exact, 0.0), size / 10)
    example = _one_example(values, printed) if is_share(metric) else 0.0
    return max(_COMPUTED * size, printed + example) * (1 + 1e-6)


def _one_example(values: NDArray[np.float64], printed: float) -> float:
    """1/n for the smallest number of examples of which every value could be a share."""
    whole = 100 if values.max() > 1 else 1
    error = max(printed / whole / 2, 2e-7)
    counts = np.arange(_FEWEST_EXAMPLES, min(int(1 / (4 * error)), _MOST_EXAMPLES) + 1)
    for share in np.unique(values) / whole:
        counts = counts[np.abs((share * counts).round() / counts - share) <= error]
    return whole / counts[0] if len(counts) else 0.0
