"""Results that mislead a t test: losses that blew up, and gaps that rounding alone could make."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.tables import once_per_run_set
from optbench.common.metrics import guess_goal, is_share

BLOW_UP = 10  # times
_BLOW_UP_BESIDE = 1000
# float32 keeps seven digits, and a run's errors add up.
_COMPUTED = 1e-5
_SOLVED = 1e-12  # of the untrained loss: the square of an error in the sixth digit
_FEWEST_EXAMPLES = 100
_MOST_EXAMPLES = 100_000


def is_loss(question: Question) -> bool:
    return question.goal == "min" and guess_goal(question.metric) == "min"


def with_undefined_diverged(run_set: RunSet, question: Question) -> RunSet:
    """Count as diverged each of a study's final runs whose metric is NaN or infinite.

    Its loss is finite, so it has finished. But leaving it out unnoticed would flatter the mean.
    """
    if not run_set.design:
        return run_set
    metric = question.metric
    # Every run has these. Another column may be one that only some optimizers log.
    is_evaluated = metric.startswith(("val_", "test_"))
    is_own_metric = metric == run_set.design.metric and not metric.startswith("train_")
    if not is_evaluated and not is_own_metric:
        return run_set
    runs = run_set.runs
    finished = (runs.status == "finished") & (runs.phase == "final") & ~run_set.from_logs
    undefined = finished & run_set.last(metric).isna()
    if not undefined.any():
        return run_set
    status = runs.status.mask(undefined, "diverged")
    return replace(run_set, runs=runs.assign(undefined=undefined, status=status))


def with_blow_ups_diverged(run_set: RunSet, question: Question) -> RunSet:
    """Count as diverged each final run that ends at a finite but wild loss.

    One such seed would swamp a test's variance, and so hide every verdict. Or, under another
    metric, it would count with what it had reached before. The loss is kept in `blew_up`, and its
    name in `blew_up_in`.
    """
    runs = run_set.runs
    found = []
    compared = []
    if is_loss(question):
        compared = [question.metric]
    for column in dict.fromkeys([*compared, *run_set.losses]):
        values = _final_losses(run_set, column)
        if column in compared:
            blown = _is_wild(run_set, column, values)
        else:
            blown = _is_wild_beside(run_set, column, values, question.metric)
        if blown.any():
            found.append(pd.DataFrame({"blew_up": values[blown], "blew_up_in": column}))
    if not found:
        return run_set
    first = pd.concat(found).groupby(level=0).first()
    status = runs.status.mask(runs.index.isin(first.index), "diverged")
    # What was said of the logs that stop early no longer holds for these.
    explained = set(runs.optimizer[(runs.status == "unfinished") & (status == "diverged")])
    warnings = []
    for warning in run_set.warnings:
        if warning.code != "unfinished" or warning.optimizer not in explained:
            warnings.append(warning)
    return replace(run_set, runs=runs.join(first).assign(status=status), warnings=tuple(warnings))


def _final_losses(run_set: RunSet, column: str) -> pd.Series:
    """Each final run's loss. A log that stops early has one too, as it may have stopped for it."""
    runs = run_set.runs
    is_final = runs.phase == "final"
    values = run_set.last(column)[is_final]
    stopped = runs.index[is_final & runs.status.isin(["unfinished", "failed"]) & run_set.from_logs]
    if len(stopped) and column in run_set.curves:
        curves = run_set.curves[run_set.curves.run.isin(stopped)]
        values = values.fillna(curves.groupby("run")[column].last())
    return values.dropna()


def _is_wild(run_set: RunSet, column: str, values: pd.Series) -> pd.Series:
    """Which runs blew up, judged by the loss that is compared.

    A loss must end above the untrained model's, as a ratio alone says nothing near zero.
    """
    own_best = values.groupby(run_set.runs.optimizer[values.index]).transform("min")
    start = _start(run_set, column)
    if start is None:
        return values > BLOW_UP * own_best.clip(lower=1)
    blown = (values > start) & (values > BLOW_UP * own_best.clip(upper=start)) & (own_best > 0)
    if column.endswith("_loss"):  # a model that overfits has not diverged
        blown &= ~(run_set.last("train_loss")[values.index] < start)
    return blown


def _is_wild_beside(run_set: RunSet, column: str, values: pd.Series, metric: str) -> pd.Series:
    """Which runs blew up, judged by a loss that is not the metric compared.

    Such a loss may be noisy, or grow by design, as a critic's does with rewards.
    Where the metric was measured on the same weights, it has its own say, so more is asked there.
    """
    if values.empty or values.min() <= 0:
        return pd.Series(False, values.index)
    start = _start(run_set, column) or 1
    usual = max(start, values.quantile(0.25, interpolation="lower"))
    blown = values > BLOW_UP * usual
    if not blown.any():
        return blown
    curves = run_set.curves[run_set.curves.run.isin(values.index[blown])]
    logged = curves.reindex(columns=[column, metric]).notna()
    last_loss_step = curves.step[logged[column]].groupby(curves.run).max()
    last_metric_step = curves.step[logged[metric]].groupby(curves.run).max()
    measured = last_metric_step.reindex(values.index) >= last_loss_step.reindex(values.index)
    blown &= ~measured | (values > _BLOW_UP_BESIDE * usual)
    if column != "train_loss":  # a model that overfits has not diverged
        blown &= ~(run_set.last("train_loss")[values.index] < start)
    return blown


@once_per_run_set
def _start(run_set: RunSet, column: str) -> float | None:
    """The final runs' typical first evaluation, if they have more than one."""
    metric = run_set.curve_metric(column)
    if not run_set.has_curve(metric):
        return None
    curves = run_set.final_curves[["run", metric]].dropna()
    with_several = curves[curves.run.duplicated(keep=False)]
    start = with_several.drop_duplicates("run")[metric].median()
    if 0 < start < np.inf:
        return float(start)
    return None


def far_above(worse: pd.Series, better: pd.Series) -> bool:
    """Whether every value is ten times the other's. Near zero, that other's must agree too."""
    if 0 < better.max() <= 2 * better.min():
        ceiling = better.max()
    else:
        ceiling = max(better.max(), 1)
    return bool(len(better) > 1 and better.min() > 0 and worse.min() >= BLOW_UP * ceiling)


def solved(run_set: RunSet, question: Question) -> float:
    """The loss below which float32 cannot tell a squared error from zero, if that is known."""
    if is_loss(question):
        return _SOLVED * (_start(run_set, question.metric) or 0)
    return 0.0


def resolution(values: NDArray[np.float64], metric: str) -> float:
    """The largest gap that the arithmetic, the printed digits or one example could explain."""
    size = float(np.abs(values).max())
    if size > 1e9:
        return _COMPUTED * size
    last_digit = 0.0
    for decimals in range(9):
        if (np.abs(values.round(decimals) - values) <= 1e-12 * np.abs(values)).all():
            last_digit = 10.0**-decimals
            break
    # Figures as round as 1 and 2 are taken to be meant exactly.
    printed = min(last_digit, size / 10)
    example = 0.0
    if is_share(metric):
        example = _one_example(values, printed)
    return max(_COMPUTED * size, printed + example) * (1 + 1e-6)


def _one_example(values: NDArray[np.float64], printed: float) -> float:
    """1/n for the smallest number of examples of which every value could be a share."""
    whole = 1
    if values.max() > 1:  # in per cent
        whole = 100
    error = max(printed / whole / 2, 2e-7)
    counts = np.arange(_FEWEST_EXAMPLES, min(int(1 / (4 * error)), _MOST_EXAMPLES) + 1)
    for share in np.unique(values) / whole:
        counts = counts[np.abs((share * counts).round() / counts - share) <= error]
    if len(counts):
        return whole / counts[0]
    return 0.0
