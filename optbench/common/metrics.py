"""The metrics that are built in, and what other tools' names for theirs say. Needs no JAX."""

import math
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Goal = Literal["min", "max"]


class Metric(NamedTuple):
    """`values` maps outputs, targets and losses to an array whose mean over a split is reported."""

    values: Callable[[Any, Any, Any], Any]
    goal: Goal | None = None
    needs_classes: bool = False
    of_mean: Callable[[float], float] = float  # what is reported in place of that mean


# Each gives the columns `val_NAME` and `test_NAME`.
METRICS = {
    "loss": Metric(lambda outputs, targets, losses: losses, "min"),
    "accuracy": Metric(lambda outputs, targets, losses: outputs.argmax(-1) == targets, "max", True),
}
PERPLEXITIES = {"val_perplexity": "val_loss", "test_perplexity": "test_loss"}
_LARGEST_EXPONENT = 709
_LOWER = {
    *("loss", "error", "err", "perplexity", "ppl", "nll", "bpc"),
    *("wer", "cer", "mse", "rmse", "mae", "mape", "bpb", "fid", "xent", "crossentropy"),
    *("losses", "errors", "errrate", "errorrate"),
}
_HIGHER = {
    *("accuracy", "acc", "precision", "recall", "f1", "fscore", "reward"),
    *("auc", "auroc", "auprc", "iou", "miou", "ssim", "psnr", "ndcg", "mrr"),
    *("bleu", "sacrebleu", "chrf", "rouge", "rougel", "rougelsum", "r2"),
    *("pearson", "spearman", "spearmanr", "matthews"),
}
_UNBOUNDED = {
    *("reward", "psnr", "neg", "squared", "absolute", "abs", "relative", "rel"),
    *("mse", "mae", "rms", "l", "norm", "reconstruction"),
}
# These mean other things in `top_eigenvalue` and `dice_ce`, so no further word may follow.
_SHORT = re.compile(
    r"(?<![a-z])((top|prec)[-_@]?(\d|k)|(m?ap|dice)(?![a-z])(?![-_][a-z]{2})|dice_(score|coef))"
)
_AT_START = r"^((val|test|eval)[_/])?"
_NEGATED = re.compile(_AT_START + r"neg_(?!loss)")  # scikit-learn's `neg_mean_absolute_error`
_COMPLEMENT = re.compile(_AT_START + r"\(?(1|100)[-_](minus_)?(acc|top|f1|au|m?iou|dice|prec|rec)")
_SPLIT = re.compile(r"(val|valid|test|train|eval)(?=loss|acc|err)")


def finite(value: Any) -> float | None:
    """What cannot be computed is stored and reported as None."""
    if math.isfinite(value):
        return float(value)
    return None


def sign_of(goal: str) -> int:
    """The factor that turns a metric into something to minimise."""
    if goal == "min":
        return 1
    return -1


def perplexity(loss: float) -> float:
    if loss > _LARGEST_EXPONENT:
        return math.inf
    return math.exp(loss)


def is_plain_cross_entropy(loss: dict[str, Any]) -> bool:
    """Whether a recipe's loss is the logarithm of the perplexity."""
    return loss.get("type") == "cross_entropy" and not loss.get("label_smoothing")


def goal_of(column: str) -> Goal | None:
    """Which way a column such as `val_accuracy` is better, if it holds one of these."""
    metric = METRICS.get(column.partition("_")[2])
    if not metric:
        return None
    return metric.goal


def guess_goal(column: str) -> Goal | None:
    """Which way another tool's column is better, if its name says."""
    name = _SPLIT.sub(r"\1_", column.lower())
    words = {*re.split(r"[^a-z0-9]+", name), *_words(name)}  # with digits, for `f1`, and without
    if words & _LOWER:
        if _NEGATED.search(name):
            return "max"
        return "min"
    if words & _HIGHER or _SHORT.search(name):
        if _COMPLEMENT.search(name):
            return "min"
        return "max"
    return None


def goal_of_own(name: str) -> Goal | None:
    """One word of a longer name is too little to go by: a higher `neg_mae` is better."""
    if name.isalnum():
        return guess_goal(name)
    return None


def is_accuracy(metric: str) -> bool:
    return bool({"acc", "accuracy"} & _words(metric) or re.search(r"top[-_]?\d", metric.lower()))


def is_share(metric: str) -> bool:
    """Whether a metric counts examples, as an accuracy or an error rate does."""
    return is_accuracy(metric) or bool({"err", "error"} & _words(metric))


def may_be_per_cent(metric: str) -> bool:
    """Whether some programs log a metric from 0 to 1, and others from 0 to 100."""
    words = _words(metric)
    if words & _UNBOUNDED:
        return False
    return is_share(metric) or bool({"wer", "cer"} & words) or guess_goal(metric) == "max"


def _words(metric: str) -> set[str]:
    return set(re.split(r"[\W_\d]+", metric.lower()))
